"""`refexp report`: labelled analysis folders, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from modeling_reg.analysis.breakdown import check_view, resolve_column, resolve_pair
from modeling_reg.analysis.folder import REFERENTS, SIDES, ReportView, Run, open_run, report_files
from modeling_reg.analysis.run_info import portable_path
from modeling_reg.core.errors import InputError
from modeling_reg.core.outputs import output_folder, refuse_existing, refuse_inputs
from modeling_reg.report.gallery import GalleryChoice
from modeling_reg.report.outcome import log_outcome, outcome_lines
from modeling_reg.report.sweeps import check_curves
from modeling_reg.report.write import write_report


def join_runs(
    folders: Mapping[str, Sequence[Path]],
    output: Path,
    *,
    layers: tuple[int, ...] | None = None,
    end_token: bool | None = None,
    word_classes: dict[str, list[str]] | None = None,
    by: Sequence[str] = (),
    pair: str | None = None,
    curves: Sequence[str] = (),
    gallery: GalleryChoice | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the report and return its summary. None keeps what each run was analysed with."""
    if (output.resolve() / REFERENTS).exists():
        raise InputError(f"{output} holds an analysis, which would be lost. Choose another output.")
    refuse_existing(output, overwrite, report_files)
    refuse_inputs(output, [folder for seeds in folders.values() for folder in seeds])

    def load(folder: Path) -> Run:
        run = open_run(folder)
        if layers is not None:
            _check_layers(run, layers)
        columns = [resolve_column(name, run.info.columns) for name in by]
        view = ReportView(
            layers=layers,
            end_token=run.view.end_token if end_token is None else end_token,
            word_classes=run.view.word_classes | (word_classes or {}),
            by=tuple(dict.fromkeys([*run.view.by, *columns])),
            pair=resolve_pair(pair, run.info.columns) or run.view.pair,
            curves=tuple(curves) or run.view.curves,
        )
        check_view(view, run.info, lambda title: run.referents[run.info.columns[title]])
        return replace(run, info=run.info.with_short_names(), view=view)

    groups = {label: [load(folder) for folder in seeds] for label, seeds in folders.items()}
    loaded = [run for seeds in groups.values() for run in seeds]
    _check_partitions(loaded)
    partitions = [*dict.fromkeys(name for run in loaded for name in run.partitions)]
    check_curves(curves, [run.info for run in loaded], partitions)
    runs = [
        {"label": label, "folder": portable_path(output, run.folder), "layers": run.layers}
        | {"end_token": run.view.end_token, "word_classes": run.view.word_classes}
        | {"pair": run.view.pair}
        | {"run": {key: value for key, value in run.info.to_json().items() if key != "source"}}
        for label, seeds in groups.items()
        for run in seeds
    ]
    with output_folder(output, overwrite, report_files) as scratch:
        summary = write_report(groups, scratch, {"runs": runs}, gallery)
    log_outcome(outcome_lines(groups, summary), summary["warnings"], output)
    return summary


def _check_partitions(runs: Sequence[Run]) -> None:
    by_kind = {run.info.has_paper_partitions: run.folder for run in runs}
    if len(by_kind) > 1:
        raise InputError(
            f"{by_kind[True]} has the partitions of a box, and {by_kind[False]} has its items' "
            "own, so their shares are of different things. Make a report of each."
        )


def _check_layers(run: Run, layers: tuple[int, ...]) -> None:
    count = max(run.layer_count(side, method) for side in SIDES for method in run.methods)
    if not count:
        raise InputError(f"--layers: no method of {run.folder} has layers. Leave the option out.")
    if wrong := [layer for layer in layers if not 0 <= layer < count]:
        raise InputError(f"--layers {wrong[0]}: {run.folder} has layers 0 to {count - 1}.")
    for method in run.methods:
        for layer in set(layers).intersection(range(run.layer_count("decoder", method))):
            if np.isnan(run.layer_shares("decoder", method, layer)).all():
                raise InputError(f"--layers {layer}: that layer of {run.folder} has no attention.")
