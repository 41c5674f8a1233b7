"""`refexp preview`: see the boxes as they were read."""

from pathlib import Path
from typing import Annotated

import typer

from dataset_scripts.spec import DataSpec
from modeling_reg.cli.checks import check_data
from modeling_reg.jobs.options import Overwrite


def command(
    data: DataSpec,
    output: Annotated[Path, typer.Option("--output", help="The page to write.")] = Path(
        "preview.html"
    ),
    overwrite: Overwrite = False,
) -> None:
    """Draw the first boxes on their pictures, with the format that was read. Loads no model."""
    check_data(data)

    from modeling_reg.report.preview import write_preview

    write_preview(data, output, overwrite)
