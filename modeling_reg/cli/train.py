"""`refexp train` and `refexp convert`, which both write a checkpoint."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from dataset_scripts.spec import DataSpec
from modeling_reg.checkpoints.names import checked_model
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import check_file
from modeling_reg.core.limits import load_yaml
from modeling_reg.core.options import Option, OptionGroup, Overwrite, check_device
from modeling_reg.speakers.options import plugin_files
from modeling_reg.training.options import MODEL, ShapeOptions, TrainOptions, read_options


def train_command(
    flags: Annotated[dict[str, Any], OptionGroup(TrainOptions, defaults=False)],
    shape: Annotated[dict[str, Any], OptionGroup(ShapeOptions, defaults=False)],
    config: Annotated[Path | None, Option("YAML file of options; flags win.")] = None,
    fields: Annotated[
        tuple[str, ...],
        Option("Any field of RegConfig, as NAME=VALUE. Repeatable.", "--set", MODEL),
    ] = (),
) -> None:
    """Train a model. Options that are not given take the preset's values."""
    options = read_options(config, flags | shape | {"model": _parse_pairs(fields)})

    from modeling_reg.training.folder import RunFolder

    RunFolder(options.output).check(options.resume, options.overwrite)
    if options.start_from:
        checked_model(options.start_from)
    check_device(options.device)
    plugin_files(options.plugin)
    for source in options.data:
        DataSpec(source, images=options.images, box_format=options.box_format).check_places()

    from modeling_reg.publishing.pushing import Pusher
    from modeling_reg.training.run import train

    best = train(options, Pusher(options) if options.push_to_hub else None).best or {}
    logging.getLogger(__name__).info(f"{options.output} holds epoch {best['epoch']}, the best.")


def _parse_pairs(pairs: tuple[str, ...]) -> dict[str, Any]:
    changes = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set {pair}: write NAME=VALUE, e.g. hidden_size=128.")
        changes[name] = load_yaml(value, f"--set {name}")
    return changes


def convert_command(
    file: Annotated[Path, typer.Argument(help="A .pth file of the authors' code.")],
    output: Annotated[Path, typer.Option("--output", help="The checkpoint folder to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Turn a checkpoint of the paper authors' code into one of ours."""
    check_file(file)

    from modeling_reg.checkpoints.original import convert

    convert(file, output, overwrite)
    logging.getLogger(__name__).info("Wrote %s", output)
