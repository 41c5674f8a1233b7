"""`refexp train`"""

import logging
from pathlib import Path
from typing import Annotated, Any

from dataset_scripts.spec import DataSpec
from modeling_reg.cli.checks import check_data, check_models
from modeling_reg.cli.options import Flags
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import load_yaml
from modeling_reg.core.options import Option, check_device
from modeling_reg.speakers.options import plugin_files
from modeling_reg.training.options import MODEL, ShapeOptions, TrainOptions, read_options


def command(
    flags: Annotated[dict[str, Any], Flags(TrainOptions, defaults=False)],
    shape: Annotated[dict[str, Any], Flags(ShapeOptions, defaults=False)],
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
    check_models(options.start_from)
    check_device(options.device)
    plugin_files(options.plugin)
    for source in options.data:
        check_data(DataSpec(source, images=options.images, box_format=options.box_format))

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
