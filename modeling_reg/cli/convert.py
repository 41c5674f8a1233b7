import logging
from pathlib import Path
from typing import Annotated

import typer

from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.jobs.options import Overwrite


def command(
    file: Annotated[Path, typer.Argument(help="A .pth file of the authors' code.")],
    output: Annotated[Path, typer.Option("--output", help="The checkpoint folder to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Turn a checkpoint of the paper authors' code into one of ours."""
    if not as_stored(file).exists():
        raise InputError(f"There is no file {file}. Check the path.")

    from modeling_reg.checkpoints.original import convert

    convert(file, output, overwrite)
    logging.getLogger(__name__).info("Wrote %s", output)
