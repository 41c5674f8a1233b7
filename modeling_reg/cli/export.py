"""`refexp export`: the rows of `generate`, as a trainer reads them."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from modeling_reg.core.options import Option
from modeling_reg.jobs.options import Overwrite
from modeling_reg.labelling.review.formats import (
    ABOUT,
    FORMATS,
    Coordinates,
    Export,
    MovedImages,
    ReviewedOnly,
    Splits,
)


def command(
    rows: Annotated[Path, typer.Argument(help="The JSON Lines that `refexp generate` wrote.")],
    form: Annotated[str, Option(f"{ABOUT}.", "--format", choices=FORMATS)],
    output: Annotated[Path, typer.Option("--output", help="The file or folder to write.")],
    coordinates: Coordinates = None,
    reviewed_only: ReviewedOnly = False,
    splits: Splits = None,
    images: MovedImages = None,
    overwrite: Overwrite = False,
) -> None:
    """Write generated expressions for a trainer, with the decisions of any review."""
    from modeling_reg.labelling.review.decisions import Decisions
    from modeling_reg.labelling.review.export import Exporter
    from modeling_reg.labelling.review.pictures import PictureFinder
    from modeling_reg.labelling.review.rows import Rows

    export, read = Export(form, output, coordinates, reviewed_only, splits or ()), Rows(rows)
    decisions = Decisions(read, PictureFinder(read.path, images))
    logging.getLogger(__name__).info(Exporter(export, overwrite).write(decisions))
