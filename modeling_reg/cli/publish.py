"""`refexp publish`: a model, a dataset or a Space to the Hugging Face Hub."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from modeling_reg.checkpoints.names import checked_model
from modeling_reg.core.errors import InputError
from modeling_reg.speakers.options import PLUGIN


def publish_command(
    kind: Annotated[Literal["model", "dataset", "space"], typer.Argument(help="What to publish.")],
    source: Annotated[
        str | None,
        typer.Argument(
            help="A folder from `refexp prepare`, or the model. Default: the bundled model."
        ),
    ] = None,
    repo: Annotated[
        str | None, typer.Option("--repo", metavar="USER/NAME", help="Where to publish.")
    ] = None,
    private: Annotated[
        bool, typer.Option("--private", help="Create it as private, as a dataset is by default.")
    ] = False,
    public: Annotated[
        bool, typer.Option("--public", help="Let anyone download it, photographs included.")
    ] = False,
    licence: Annotated[
        str | None, typer.Option("--license", help="The card's licence, e.g. cc-by-4.0.")
    ] = None,
    plugins: Annotated[tuple[Path, ...], PLUGIN] = (),
    output: Annotated[
        Path | None, typer.Option("--output", help="Also save the files in this new folder.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the files and upload nothing.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the files of an existing repository.")
    ] = False,
) -> None:
    """Put a model, a prepared dataset or the demo on the Hugging Face Hub, with its card."""
    if private and public:
        raise InputError("Pass --private or --public, not both.")
    if source and kind != "dataset":
        checked_model(source)

    from modeling_reg.publishing.publish import publish

    sizes = publish(
        kind,
        source,
        repo,
        private=private if private or public else None,
        licence=licence,
        plugins=plugins,
        output=output,
        dry_run=dry_run,
        overwrite=overwrite,
    )
    if dry_run:
        for name, size in sizes.items():
            print(f"{size:>14,}  {name}")
        logging.getLogger(__name__).info(
            "%d files, %.1f MB. Nothing was uploaded.", len(sizes), sum(sizes.values()) / 1e6
        )
