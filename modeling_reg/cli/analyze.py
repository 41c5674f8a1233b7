"""`refexp analyze`, and `refexp report`, which needs no model."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from dataset_scripts.spec import DataSpec
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.options import Option, OptionGroup, Overwrite
from modeling_reg.inference.settings import parse_layers
from modeling_reg.jobs.options import (
    REPORT,
    AnalyzeOptions,
    By,
    Curves,
    Pair,
    WordClasses,
    listed_names,
)


def analyze_command(options: AnalyzeOptions) -> None:
    """Generate, score and attribute a dataset, and write the report. Rerun it to continue."""
    options.check_output()

    from modeling_reg.jobs.analyze import run_analysis

    run_analysis(options)


def report_command(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="Analysis folders, as DIR or LABEL=DIR. Runs with one label are its seeds.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", help="The folder to write.")],
    data: Annotated[
        dict[str, Any], OptionGroup(DataSpec, without=("splits", "limit", "streaming"))
    ],
    layers: Annotated[
        tuple[int, ...] | None,
        Option(
            "Layers to average, counted from 0, e.g. 0,1. Default: as analysed.",
            panel=REPORT,
            parse=parse_layers,
        ),
    ] = None,
    end_token: Annotated[
        bool | None,
        typer.Option(
            "--end-token/--no-end-token",
            help="Count the end token as a word, but for a prompted model's. Default: as analysed.",
            rich_help_panel=REPORT,
        ),
    ] = None,
    word_classes: WordClasses = None,
    by: By = (),
    pair: Pair = None,
    curve: Curves = (),
    gallery: Annotated[
        tuple[str, ...],
        Option("The ref_ids to draw, e.g. 25,31. Default: as analysed.", panel=REPORT),
    ] = (),
    overwrite: Overwrite = False,
) -> None:
    """Set runs side by side, or redraw one, from their saved tables.

    The data options say where the photographs of --gallery are, if they have moved.
    """
    ref_ids = listed_names(gallery)
    if data and not ref_ids:
        raise InputError("The data is read only for --gallery. Add that, or leave the data out.")

    from modeling_reg.analysis.folder import read_summary

    labelled = labelled_folders(runs)
    for folders in labelled.values():
        for folder in folders:
            read_summary(folder)

    from modeling_reg.report.gallery import GalleryChoice
    from modeling_reg.report.join import join_runs
    from modeling_reg.text.word_lists import read_word_classes

    join_runs(
        labelled,
        output,
        layers=layers,
        end_token=end_token,
        word_classes=read_word_classes(word_classes) if word_classes else None,
        by=by,
        pair=pair,
        curves=curve,
        gallery=GalleryChoice(ref_ids, data),
        overwrite=overwrite,
    )


def labelled_folders(arguments: Sequence[str]) -> dict[str, list[Path]]:
    """`LABEL=DIR` or `DIR`, where DIR may be a pattern. Only a repeated LABEL makes seeds."""
    given: list[tuple[str | None, Path]] = []
    for argument in arguments:
        label, equals, place = argument.partition("=")
        if not equals or Path(argument).exists():  # a folder may be named lr=0.1
            label, place = "", argument
        # The shell expands neither ~ nor * after LABEL=.
        path = as_stored(place)
        matches = [] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207
        folders = [Path(match) for match in matches if Path(match).is_dir()] or [path]
        given += [(label.strip() or None, folder) for folder in folders]

    places = [folder.resolve() for _, folder in given]
    names = [label or folder.name for (label, _), folder in zip(given, places, strict=True)]
    labelled: dict[str, list[Path]] = {}
    for (given_label, folder), resolved in zip(given, places, strict=True):
        if places.count(resolved) > 1:
            raise InputError(f"{folder} is given twice. Give each run once.")
        labelled.setdefault(given_label or _label(resolved, places, names), []).append(folder)
    return labelled


def _label(place: Path, places: Sequence[Path], names: Sequence[str]) -> str:
    """The folder's name, with as many of the folders above it as tell it from the others."""
    if names.count(place.name) == 1:
        return place.name
    depth = 2
    while sum(other.parts[-depth:] == place.parts[-depth:] for other in places) > 1:
        depth += 1
    return str(Path(*place.parts[1:][-depth:]))
