"""`refexp generate`, `review` and `export`: from a dataset's boxes to what a trainer reads."""

import logging
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dataset_scripts.spec import ASKING, DataSpec
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import check_file
from modeling_reg.core.options import Option, OptionGroup, Overwrite
from modeling_reg.jobs.options import GenerateOptions
from modeling_reg.labelling.options import (
    FORMATS,
    FORMATS_HELP,
    ExportedSplits,
    ExportOptions,
    MovedImages,
    ReviewedOnly,
    StudyOptions,
    TrainerOptions,
)


def generate_command(options: GenerateOptions) -> None:
    """Describe every box of a dataset. Run it again to continue after an interruption."""
    from modeling_reg.jobs.generate_output import GenerateOutput

    GenerateOutput(options).check()

    from modeling_reg.jobs.generate import generate_file

    generate_file(options)


def review_command(
    rows: Annotated[
        Path,
        typer.Argument(
            help="The JSON Lines that `refexp generate` wrote. With --blind, anyone's predictions."
        ),
    ],
    others: Annotated[
        list[Path] | None, typer.Argument(help="With --blind: other systems' predictions.")
    ] = None,
    *,
    study: StudyOptions,
    data: Annotated[
        dict[str, Any], OptionGroup(DataSpec, without=("splits", "images", "streaming", *ASKING))
    ],
    form: Annotated[
        Literal["odvg", "mdetr", "refcoco", "dataset", "chat"] | None,
        typer.Option("--format", help=f"Also export from the page, as {FORMATS_HELP}."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", help="Where to export.")] = None,
    trainer: TrainerOptions,
    reviewed_only: ReviewedOnly = False,
    splits: Annotated[
        list[str] | None,
        Option(
            "Repeatable: the splits to export (default: train, or all for a folder), or with "
            "--blind to show (default: the test splits, else val).",
            "--split",
        ),
    ] = None,
    images: Annotated[
        str | None, Option("Folder, zip or dataset that holds the images, if they have moved.")
    ] = None,
    overwrite: Overwrite = False,
    port: Annotated[
        int,
        typer.Option(
            "--port", min=0, max=65535, help="The port on this machine. 0 takes a free one."
        ),
    ] = 0,
    browser: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Go through generated expressions on their pictures, the least sure first.

    With --blind, participants see an expression and its picture, and click the object.
    """
    paths = [rows, *(others or ())]
    if study.blind:
        if form or output or trainer.flags() or reviewed_only or overwrite:
            raise InputError(
                "--blind exports and replaces nothing. Leave out those options, and name the "
                "file of clicks with --clicks."
            )
        if "source" not in data:
            raise InputError("--blind needs the pictures and their boxes. Give --data.")
        spec = DataSpec(**data, splits=tuple(splits or ()), images=Path(images) if images else None)
        spec.check_exists()
        for path in paths:
            check_file(path)

        from modeling_reg.labelling.review.server import serve_study

        return serve_study(paths, spec, study, port, browser)
    if others or data.keys() - {"source"}:
        raise InputError("Several files, and the options that read data, are for --blind. Add it.")

    from modeling_reg.labelling.review.decisions import Decisions
    from modeling_reg.labelling.review.export import Exporter
    from modeling_reg.labelling.review.pictures import PictureFinder
    from modeling_reg.labelling.review.server import serve
    from modeling_reg.labelling.rows import RowsFile

    if (form or output or trainer.flags() or reviewed_only or splits) and not (form and output):
        raise InputError("To export from the review, give both --format and --output.")
    read, exporter = RowsFile(rows), None
    if form and output:
        export = ExportOptions(form, output, trainer, reviewed_only, splits or ())
        exporter = Exporter(export, overwrite)
        exporter.check()
    pictures = PictureFinder(read.path, images or data.get("source"))
    serve(Decisions(read, pictures), exporter, port, browser)


def export_command(
    rows: Annotated[Path, typer.Argument(help="The JSON Lines that `refexp generate` wrote.")],
    form: Annotated[str, Option(f"{FORMATS_HELP}.", "--format", choices=FORMATS)],
    output: Annotated[Path, typer.Option("--output", help="The file or folder to write.")],
    trainer: TrainerOptions,
    reviewed_only: ReviewedOnly = False,
    splits: ExportedSplits = None,
    images: MovedImages = None,
    overwrite: Overwrite = False,
) -> None:
    """Write generated expressions for a trainer, with the decisions of any review."""
    from modeling_reg.labelling.review.decisions import Decisions
    from modeling_reg.labelling.review.export import Exporter
    from modeling_reg.labelling.review.pictures import PictureFinder
    from modeling_reg.labelling.rows import RowsFile

    export = ExportOptions(form, output, trainer, reviewed_only, splits or ())
    read = RowsFile(rows)
    decisions = Decisions(read, PictureFinder(read.path, images))
    logging.getLogger(__name__).info(Exporter(export, overwrite).write(decisions))
