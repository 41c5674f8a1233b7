"""`refexp analyze`: generate, score, attribute, and write the report."""

from pathlib import Path
from typing import Annotated

import typer

from modeling_reg.cli.checks import check_job
from modeling_reg.cli.options import Flags
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.analyze_options import AnalyzeOptions, run_analysis
from modeling_reg.jobs.options import JobOptions


def command(
    output: Annotated[Path, typer.Option("--output", help="The folder to write.")],
    options: JobOptions,
    settings: Annotated[Settings, Flags(Settings, without=("hide", "noise"))],
    own: AnalyzeOptions,
) -> None:
    """Generate, score and attribute a dataset, and write the report. Rerun it to continue."""
    check_job(options)
    run_analysis(options, output, settings, own)
