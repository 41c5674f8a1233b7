"""`refexp report`: labelled analysis folders, side by side."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dataset_scripts.store.outputs import output_folder, refuse_existing, refuse_inputs
from modeling_reg.analysis.divisions import resolved
from modeling_reg.analysis.folder import REFERENTS, SIDES, Run, open_run
from modeling_reg.model.errors import InputError
from modeling_reg.model.files import as_stored
from modeling_reg.report.gallery import Choice
from modeling_reg.report.ownership import report_files
from modeling_reg.report.write import log_outcome, write_report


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
    for (own, folder), name in zip(given, names, strict=True):
        if places.count(folder.resolve()) > 1:
            raise InputError(f"{folder} is given twice. Give each run once.")
        labelled.setdefault(own or (name if names.count(name) == 1 else str(folder)), []).append(
            folder
        )
    return labelled


def join_runs(
    arguments: Sequence[str],
    output: Path,
    *,
    layers: tuple[int, ...] | None = None,
    end_token: bool | None = None,
    word_classes: dict[str, list[str]] | None = None,
    by: Sequence[str] = (),
    gallery: Choice | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the report and return its summary. None keeps what each run was analysed with."""
    folders = labelled_folders(arguments)
    if (output.resolve() / REFERENTS).exists():
        raise InputError(f"{output} holds an analysis, which would be lost. Choose another output.")
    refuse_existing(output, overwrite, report_files)
    refuse_inputs(output, [folder for own in folders.values() for folder in own])

    def load(folder: Path) -> Run:
        run = open_run(folder)
        if layers is not None:
            _check_layers(run, layers)
        view = replace(
            run.view,
            layers=layers,
            end_token=run.view.end_token if end_token is None else end_token,
            word_classes=run.view.word_classes | (word_classes or {}),
            by=(
                *dict.fromkeys(
                    [*run.view.by, *(resolved(n, run.info.get("columns", ())) for n in by)]
                ),
            ),
        )
        return replace(run, view=view)

    groups = {label: [load(folder) for folder in own] for label, own in folders.items()}
    runs = [
        {"label": label, "folder": str(run.folder), "layers": run.layers}
        | {"end_token": run.view.end_token, "word_classes": run.view.word_classes, "run": run.info}
        for label, seeds in groups.items()
        for run in seeds
    ]
    with output_folder(output, overwrite, report_files) as scratch:
        summary = write_report(groups, scratch, {"runs": runs}, gallery)
    log_outcome(summary, output)
    return summary


def _check_layers(run: Run, layers: tuple[int, ...]) -> None:
    count = max(run.layer_count(side, method) for side in SIDES for method in run.methods)
    if not count:
        raise InputError(f"--layers: no method of {run.folder} has layers. Leave the option out.")
    if wrong := [layer for layer in layers if not 0 <= layer < count]:
        raise InputError(f"--layers {wrong[0]}: {run.folder} has layers 0 to {count - 1}.")
