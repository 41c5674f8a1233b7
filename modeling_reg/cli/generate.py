"""`refexp generate`: an expression for every box of a dataset."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from modeling_reg.cli.options import Flags
from modeling_reg.runs.options import JobOptions
from modeling_reg.settings import Settings


def command(
    output: Annotated[Path, typer.Option("--output", help="The file to write.")],
    options: JobOptions,
    settings: Annotated[
        Settings, Flags(Settings, only=("style", "max_new_tokens", "decoding", "seed"))
    ],
    output_format: Annotated[
        Literal["jsonl", "refer"],
        typer.Option("--format", help="A JSON row a line, or the prediction JSON of refer."),
    ] = "jsonl",
) -> None:
    """Describe every box of a dataset. Run it again to continue after an interruption."""
    from modeling_reg.runs.generate import generate_file

    generate_file(options, output, settings, output_format)
