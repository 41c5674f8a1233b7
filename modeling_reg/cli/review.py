"""`refexp review`: keep, edit or drop each expression in a browser."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from modeling_reg.core.errors import InputError
from modeling_reg.jobs.options import Overwrite
from modeling_reg.labelling.review.formats import (
    ABOUT,
    Coordinates,
    Export,
    MovedImages,
    ReviewedOnly,
    Splits,
)


def command(
    rows: Annotated[Path, typer.Argument(help="The JSON Lines that `refexp generate` wrote.")],
    form: Annotated[
        Literal["odvg", "mdetr", "refcoco", "dataset", "chat"] | None,
        typer.Option("--format", help=f"Also export from the page, as {ABOUT}."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", help="Where to export.")] = None,
    coordinates: Coordinates = None,
    reviewed_only: ReviewedOnly = False,
    splits: Splits = None,
    images: MovedImages = None,
    overwrite: Overwrite = False,
    port: Annotated[
        int, typer.Option("--port", min=0, max=65535, help="On this machine. 0 takes a free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Go through generated expressions on their pictures, the least sure first."""
    from modeling_reg.labelling.review.decisions import Decisions
    from modeling_reg.labelling.review.export import Exporter
    from modeling_reg.labelling.review.pictures import PictureFinder
    from modeling_reg.labelling.review.rows import Rows
    from modeling_reg.labelling.review.server import serve

    if (form or output or coordinates or reviewed_only or splits) and not (form and output):
        raise InputError("To export from the review, give both --format and --output.")
    read, exporter = Rows(rows), None
    if form and output:
        export = Export(form, output, coordinates, reviewed_only, splits or ())
        exporter = Exporter(export, overwrite)
        exporter.check()
    serve(Decisions(read, PictureFinder(read.path, images)), exporter, port, browser)
