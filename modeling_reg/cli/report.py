"""`refexp report`: analysis folders side by side, or one redrawn. Needs no model."""

from pathlib import Path
from typing import Annotated

import typer

from dataset_scripts.options import Option
from modeling_reg.runs.analyze_options import REPORT, By, WordClasses
from modeling_reg.runs.options import Overwrite
from modeling_reg.settings import parse_layers


def command(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="Analysis folders, as DIR or LABEL=DIR. Runs with one label are its seeds.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", help="The folder to write.")],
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
            help="Count the end token as a word. Default: as analysed.",
            rich_help_panel=REPORT,
        ),
    ] = None,
    word_classes: WordClasses = None,
    by: By = (),
    overwrite: Overwrite = False,
) -> None:
    """Set runs side by side, or redraw one, from their saved tables."""
    from modeling_reg.analysis.word_classes import read_word_classes
    from modeling_reg.report.join import join_runs

    join_runs(
        runs,
        output,
        layers=layers,
        end_token=end_token,
        word_classes=read_word_classes(word_classes) if word_classes else None,
        by=by,
        overwrite=overwrite,
    )
