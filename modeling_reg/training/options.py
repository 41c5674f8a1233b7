"""Every option of a training run: flags over a YAML file over the preset's values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from dataset_scripts.limits import load_yaml
from modeling_reg.model.errors import InputError
from modeling_reg.model.files import as_stored

Preset = Literal["paper", "small", "tiny"]
Objective = Literal["ce", "mmi", "scst"]
Precision = Literal["auto", "no", "bf16", "fp16"]

PRESET_VALUES: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": {
        "epochs": 12,
        "batch_size": 128,
        "learning_rate": 1e-3,
        "weight_decay": 0.05,
        "warmup_epochs": 1.0,
        "max_grad_norm": 1.0,
        "label_smoothing": 0.1,
        "token_dropout": 0.3,
        "colour_jitter": False,
        "average_decay": 0.995,
        "min_word_count": 3,
        "mixed_precision": "bf16",
    },
    "tiny": {
        "epochs": 2,
        "batch_size": 64,
        "learning_rate": 2e-3,
        "backbone_learning_rate": 2e-3,
        "warmup_epochs": 0.1,
        "lr_drop_epoch": 2,
        "max_grad_norm": 1.0,
        "partition_dropout": 0.3,
        "colour_jitter": False,
    },
}
FINE_TUNING = {"batch_size": 32, "lr_drop_epoch": 20}  # little data: more steps, at the full rate
FINE_TUNING_RATE = {"ce": 0.5, "mmi": 0.3, "scst": 0.1}  # times the preset's learning rates

MODEL_OPTIONS = (
    "backbone", "freeze_backbone", "image_size", "grid_size", "partitions", "layerwise_connections",
)  # fmt: skip
DROPOUTS = ("dropout", "attention_dropout", "feature_dropout")
FREE_ON_RESUME = {
    "epochs", "max_steps", "patience", "device", "workers", "gradient_accumulation", "compile",
    "cache_dir", "save_every", "output", "resume", "overwrite", "plugin",
    # These say where things lie. What lies there is compared instead.
    "data", "images", "start_from",
}  # fmt: skip


class TrainOptions(BaseModel):
    """The defaults are the paper's. docs/training.md explains each."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=())

    data: list[str] = Field(min_length=1)
    name: list[str] = []
    split: list[str] = []
    images: Path | None = None
    split_by: str | None = None
    box_format: str | None = None
    skip_bad: bool = False
    limit: int | None = Field(None, ge=1)

    output: Path
    overwrite: bool = False
    resume: bool = False
    save_every: float = Field(600, ge=0)

    preset: Preset | None = None
    start_from: str | None = None
    model: dict[str, Any] = {}
    pretrained: bool = True
    min_word_count: int = Field(1, ge=1)
    plugin: list[Path] = []

    protocol: Literal["default", "original"] = "default"
    objective: Objective = "ce"
    ce_weight: float = Field(1.0, ge=0)
    margin: float = Field(1.0, ge=0)
    mmi_weight: float = Field(1.0, ge=0)
    samples: int = Field(4, ge=2)
    scst_baseline: Literal["greedy", "samples"] = "greedy"

    epochs: int = Field(30, ge=1)
    max_steps: int | None = Field(None, ge=1)
    patience: int = Field(5, ge=0)
    batch_size: int = Field(32, ge=1)
    gradient_accumulation: int = Field(1, ge=1)
    learning_rate: float = Field(1e-4, gt=0)
    backbone_learning_rate: float = Field(1e-5, ge=0)
    weight_decay: float = Field(1e-4, ge=0)
    warmup_epochs: float = Field(0, ge=0)
    lr_drop_epoch: int = Field(20, ge=1)
    max_grad_norm: float = Field(0.1, gt=0)
    average_decay: float = Field(0, ge=0, lt=1)

    label_smoothing: float = Field(0, ge=0, lt=1)
    partition_dropout: float = Field(0, ge=0, le=1)
    token_dropout: float = Field(0, ge=0, lt=1)
    colour_jitter: bool = True
    seed: int = Field(0, ge=0)

    device: str | None = None
    mixed_precision: Precision = "auto"
    compile: bool = False
    workers: int | None = Field(None, ge=0)
    cache_features: bool = True
    cache_dir: Path | None = None

    @field_validator("data", "name", "split", "plugin", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("mixed_precision", mode="before")
    @classmethod
    def _yaml_no(cls, value: Any) -> Any:
        return "no" if value is False else value  # YAML reads a bare `no` as false

    @field_validator("output", "images", "cache_dir", "start_from", "data", "plugin")
    @classmethod
    def _home(cls, value: Any) -> Any:
        """No shell has expanded the paths of a YAML file."""
        if isinstance(value, list):
            return [cls._home(item) for item in value]
        return type(value)(Path(value).expanduser()) if str(value).startswith("~") else value

    def with_preset(self, preset: str) -> "TrainOptions":
        """The preset's values for every option that was not given."""
        values = dict(PRESET_VALUES[preset])
        if self.start_from:
            for rate in ("learning_rate", "backbone_learning_rate"):
                values[rate] = (
                    values.get(rate, getattr(self, rate)) * FINE_TUNING_RATE[self.objective]
                )
        if self.start_from and self.objective == "ce":
            values |= FINE_TUNING
        if self.objective == "scst":
            values |= {"ce_weight": 0.0, "token_dropout": 0.0}
        return self.model_validate(
            values | self.model_dump(exclude_unset=True) | {"preset": preset}
        )

    def settings(self) -> dict[str, Any]:
        """What shapes the result, as plain values."""
        return self.model_dump(mode="json", exclude=FREE_ON_RESUME)


def read_options(file: Path | None, flags: Mapping[str, Any]) -> TrainOptions:
    values, flags = (
        _with_model_gathered(_read_yaml(file) if file else {}),
        _with_model_gathered(flags),
    )
    try:
        options = TrainOptions(**{**values, **flags, "model": values["model"] | flags["model"]})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        flag = "--" + name.replace("_", "-")
        if first["type"] == "missing":
            raise InputError(f"Missing option {flag}. Give it as a flag or in --config.") from None
        where = flag if name in flags else f"'{name}' in {file}"
        raise InputError(f"{where}: {first['msg']}. See `refexp train --help`.") from None
    if options.objective != "ce" and not options.start_from:
        raise InputError(f"--objective {options.objective} refines a trained model. Pass --from.")
    if options.objective != "ce" and options.protocol == "original":
        raise InputError("--protocol original trains by cross-entropy. Leave out --objective.")
    return options


def _with_model_gathered(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that shape the model move under `model`."""
    rest, own = dict(given), given.get("model") or {}
    if not isinstance(own, dict):
        raise InputError("`model` holds the model's fields. To start from a checkpoint use `from`.")
    model = {name: rest.pop(name) for name in MODEL_OPTIONS if name in rest}
    if "dropout" in rest:
        model |= dict.fromkeys(DROPOUTS, rest.pop("dropout"))
    return rest | {"model": model | own}


def _read_yaml(file: Path) -> dict[str, Any]:
    try:
        values = load_yaml(as_stored(file).read_bytes(), f"--config {file}")
    except OSError as error:
        raise InputError(f"Cannot read --config {file}: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"{file} must hold lines of the form `option: value`.")
    renamed = {str(name).replace("-", "_"): value for name, value in values.items()}
    return {"start_from" if name == "from" else name: value for name, value in renamed.items()}
