"""The command that draws any referent, as the page prints it: to be run in the report's folder, so
that it names no other folder of its author's machine.
"""

import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from modeling_reg.analysis.comparison import NamedRun
from modeling_reg.analysis.run_info import portable_path

OUTPUT = "../chosen-gallery"


class GalleryCommand(NamedTuple):
    text: str
    ref_id: str  # the example that it draws
    blanks: dict[str, str]  # what the reader must fill in, by the word that stands for it


def gallery_command(
    named_runs: Sequence[NamedRun], folder: Path, pictured: Collection[int]
) -> GalleryCommand:
    """For the report in `folder`, and a referent that is not among its `pictured` objects."""
    named_runs = [named_run for named_run in named_runs if not named_run.run.info.is_other_order]
    arguments, blanks = [], {}
    for number, named_run in enumerate(named_runs, 1):
        is_here = named_run.run.folder.resolve() == folder.resolve()
        if not (place := "." if is_here else portable_path(folder, named_run.run.folder)):
            place = f"FOLDER{number}"
            blanks[place] = f"the full path of the run {named_run.name}"
        is_labelled = len(named_runs) > 1 and "=" not in named_run.label
        arguments.append(f"{named_run.label}=" * is_labelled + place)

    first, run = named_runs[0], named_runs[0].run
    ref_ids = run.referents["ref_id"].astype(str)
    ref_id = [*ref_ids[~first.objects.isin(pictured)], *ref_ids][0]
    arguments += ["--gallery", ref_id]
    if run.view.layers:
        arguments += ["--layers", ",".join(map(str, run.view.layers))]
    arguments += ["--no-end-token"] * (not run.view.end_token)
    if not run.info.source.get("source"):
        arguments += ["--data", "DATA"]
        blanks["DATA"] = "the full path of the data that was analysed"
    words = ["refexp", "report", *arguments, "--output", OUTPUT, "--overwrite"]
    return GalleryCommand(shlex.join(words), ref_id, blanks)
