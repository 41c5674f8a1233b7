"""`refexp analyze`, and `refexp report`, which needs no model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dataset_scripts.spec import DataSpec
from modeling_reg.core.errors import InputError
from modeling_reg.core.options import Option, OptionGroup, Overwrite
from modeling_reg.inference.settings import parse_layers
from modeling_reg.jobs.options import REPORT, AnalyzeOptions, By, WordClasses, listed_names
from modeling_reg.report.labels import labelled_folders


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

    for folders in labelled_folders(runs).values():
        for folder in folders:
            read_summary(folder)

    from modeling_reg.analysis.word_classes import read_word_classes
    from modeling_reg.report.gallery import Choice
    from modeling_reg.report.join import join_runs

    join_runs(
        runs,
        output,
        layers=layers,
        end_token=end_token,
        word_classes=read_word_classes(word_classes) if word_classes else None,
        by=by,
        gallery=Choice(ref_ids, data),
        overwrite=overwrite,
    )
