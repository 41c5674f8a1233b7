"""`refexp generate`: an expression for every box of a dataset."""

from pathlib import Path
from typing import Annotated

import typer

from modeling_reg.cli.checks import check_detector, check_job, check_models
from modeling_reg.cli.options import Flags
from modeling_reg.core.options import Option
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.options import JobOptions
from modeling_reg.labelling.detect.options import DetectOptions
from modeling_reg.labelling.review.formats import ABOUT, FORMATS, Coordinates
from modeling_reg.labelling.verify.options import VerifyOptions


def command(
    output: Annotated[Path, typer.Option("--output", help="The file or folder to write.")],
    options: JobOptions,
    settings: Annotated[
        Settings, Flags(Settings, only=("style", "max_new_tokens", "decoding", "seed"))
    ],
    verifying: VerifyOptions,
    detecting: DetectOptions,
    output_format: Annotated[
        str,
        Option(
            f"jsonl (a row a line), refer (its prediction JSON), or for a trainer: {ABOUT}. "
            "For a trainer, the default split is train.",
            "--format",
            choices=("jsonl", "refer", *FORMATS),
        ),
    ] = "jsonl",
    coordinates: Coordinates = None,
) -> None:
    """Describe every box of a dataset. Run it again to continue after an interruption."""
    check_job(options)
    check_detector(detecting)
    check_models(verifying.listener)

    from modeling_reg.jobs.generate_output import Output

    Output(output, output_format, coordinates, options).check(options.inputs())

    from modeling_reg.jobs.generate import generate_file

    generate_file(options, output, settings, output_format, coordinates, verifying, detecting)
