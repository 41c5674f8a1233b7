"""A run's options from a YAML recipe and from the flags, which win. Needs no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError

from dataset_scripts.spec import DataSpec
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.limits import load_yaml
from modeling_reg.core.options import Option, hints_of, options_of
from modeling_reg.training.options import MODEL, READING_NAMES, TrainOptions

DROPOUTS = ("dropout", "attention_dropout", "feature_dropout")


class ShapeOptions:
    """Short ways to set fields of the model's configuration, which go under `model`."""

    backbone: Annotated[str, Option("timm/NAME, a DINOv2 or SigLIP Hub id, or conv.", panel=MODEL)]
    freeze_backbone: Annotated[
        bool,
        Option(
            "A frozen backbone's features are cached.", "--freeze-backbone/--train-backbone", MODEL
        ),
    ]
    image_size: Annotated[int, Option("Side of each view, in pixels.", panel=MODEL)]
    grid_size: Annotated[int, Option("Side of each view, in tokens.", panel=MODEL)]
    partitions: Annotated[
        str,
        Option(
            "Default: target,location,context. Also: visual_comparison, location_comparison.",
            panel=MODEL,
        ),
    ]
    layerwise_connections: Annotated[
        bool, Option("Decoder layer i reads encoder layer i.", "--layerwise-connections", MODEL)
    ]
    dropout: Annotated[
        float, Option("The dropout of states, attention weights and features alike.", panel=MODEL)
    ]


def read_options(file: Path | None, flags: Mapping[str, Any]) -> TrainOptions:
    values = _with_model_gathered(_read_yaml(file) if file else {})
    flags = _with_model_gathered(flags)
    try:
        return TrainOptions(**{**values, **flags, "model": values["model"] | flags["model"]})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        flag = "--" + name.replace("_", "-")
        if first["type"] == "missing":
            raise InputError(f"Missing option {flag}. Give it as a flag or in --config.") from None
        where = flag if name in flags else f"'{name}' in {file}"
        raise InputError(f"{where}: {first['msg']}. See `refexp train --help`.") from None


def _with_model_gathered(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that shape the model move under `model`."""
    rest, fields = dict(given), given.get("model") or {}
    if not isinstance(fields, dict):
        raise InputError("`model` holds the model's fields. To start from a checkpoint use `from`.")
    model = {name: rest.pop(name) for name in options_of(ShapeOptions) if name in rest}
    if "dropout" in model:
        model |= dict.fromkeys(DROPOUTS, model["dropout"])
    return rest | {"model": model | fields}


def _read_yaml(file: Path) -> dict[str, Any]:
    try:
        values = load_yaml(as_stored(file).read_bytes(), f"--config {file}")
    except OSError as error:
        raise InputError(f"Cannot read --config {file}: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"{file} must hold lines of the form `option: value`.")
    renamed = {str(name).replace("-", "_"): value for name, value in values.items()}
    for name in renamed.keys() & READING_NAMES:  # converted here, where the file can be named
        try:
            renamed[name] = TypeAdapter(hints_of(DataSpec)[name]).validate_python(renamed[name])
        except ValidationError as error:
            fault = error.errors()[0]["msg"]
            raise InputError(f"'{name}' in {file}: {fault}. See `refexp train --help`.") from None
    return {"start_from" if name == "from" else name: value for name, value in renamed.items()}
