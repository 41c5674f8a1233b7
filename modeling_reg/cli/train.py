"""`refexp train` and `refexp convert`, which both write a checkpoint."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from modeling_reg.core.files import check_file
from modeling_reg.core.options import Option, OptionGroup, Overwrite
from modeling_reg.training.options import READING, TrainOptions
from modeling_reg.training.recipes import ShapeOptions, read_options


def train_command(
    flags: Annotated[dict[str, Any], OptionGroup(TrainOptions, defaults=False)],
    reading: Annotated[dict[str, Any], READING],
    shape: Annotated[dict[str, Any], OptionGroup(ShapeOptions, defaults=False)],
    config: Annotated[Path | None, Option("YAML file of options; flags win.")] = None,
) -> None:
    """Train a model. Options that are not given take the preset's values."""
    options = read_options(config, flags | reading | shape)
    options.check_output()

    from modeling_reg.publishing.training_push import Pusher
    from modeling_reg.training.run import train

    best = train(options, Pusher(options) if options.push_to_hub else None).best or {}
    logging.getLogger(__name__).info(f"{options.output} holds epoch {best['epoch']}, the best.")


def convert_command(
    file: Annotated[Path, typer.Argument(help="A .pth file of the authors' code.")],
    output: Annotated[Path, typer.Option("--output", help="The checkpoint folder to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Turn a checkpoint of the paper authors' code into one of ours."""
    check_file(file)

    from modeling_reg.checkpoints.convert import convert

    convert(file, output, overwrite)
    logging.getLogger(__name__).info("Wrote %s", output)
