"""Every option of a training run: its flag, its limits and the paper's value. Needs no torch.

The options are one object, which refuses a mistake when it is made. Unlike the other commands' it
is a pydantic model, which remembers what was given: a preset fills in only the rest.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from dataset_scripts.spec import ASKING, DATA, DataSpec
from modeling_reg.checkpoints.names import checked_model
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import PANEL as HUB
from modeling_reg.core.limits import load_yaml
from modeling_reg.core.options import (
    Option,
    OptionGroup,
    check_device,
    flat_options,
    options_of,
)
from modeling_reg.inference.settings import Protocol
from modeling_reg.speakers.options import PANEL as VLM
from modeling_reg.speakers.options import PLUGIN, Device, SpeakerOptions, plugin_files
from modeling_reg.training.defaults import (
    FINE_TUNING,
    FINE_TUNING_RATE,
    OBJECTIVE_VALUES,
    PRESET_VALUES,
)
from modeling_reg.training.folder import UNRECORDED, RunFolder

MODEL, OPTIMISER, OBJECTIVE, MACHINE = "Model", "Optimiser", "Objective", "Machine"  # in --help

Preset = Literal["paper", "small", "open", "tiny"]
Objective = Literal["ce", "mmi", "scst", "slr", "consensus"]
MixedPrecision = Literal["auto", "no", "bf16", "fp16"]

# How the data is read. A run may have several sources and names, which share these.
READING = OptionGroup(
    DataSpec, without=("source", "name", "splits", "streaming", *ASKING), defaults=False
)
READING_NAMES = [name for (name,) in flat_options(READING)]
_SPEAKER = options_of(SpeakerOptions)

ADAPTER_OPTIONS = ("prompt", "processor_options", "trust_remote_code", "lora_rank")
REG_OPTIONS = (  # of the paper's model alone
    "preset", "model", "pretrained", "min_word_count", "plain_people", "protocol", "objective",
    "ce_weight", "backbone_learning_rate", "label_smoothing", "token_dropout", "compile",
    "unpictured", "optimiser", "token_dropout_epochs",
)  # fmt: skip
FREE_ON_RESUME = {
    "epochs", "max_steps", "patience", "device", "workers", "gradient_accumulation", "compile",
    "cache_dir", "save_every", "output", "resume", "overwrite", "plugin", "report_to",
    "push_to_hub", "hub_model_id", "hub_private_repo",
    # These say where things lie. What lies there is compared instead.
    "data", "images", "encoding", "start_from", "revision", "trust_remote_code", "prompt",
    "unpictured", "columns",
}  # fmt: skip


def _parse_fields(pairs: Iterable[str]) -> dict[str, Any]:
    changes = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set {pair}: write NAME=VALUE, e.g. hidden_size=128.")
        changes[name] = load_yaml(value, f"--set {name}")
    return changes


def _expanded(path: Any) -> Any:
    """No shell has expanded the paths of a YAML file."""
    return type(path)(Path(path).expanduser()) if str(path).startswith("~") else path


class TrainOptions(BaseModel):
    """The defaults are the paper's. Those of `READING` are keywords too, and go to `specs`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=()
    )
    _specs: list[DataSpec]

    data: Annotated[
        list[str],
        Option("A folder, table, zip, Hub id or 'scenes'. Repeatable.", panel=DATA),
        Field(min_length=1),
    ]
    name: Annotated[
        list[str], Option("Dataset within the source, e.g. refcoco+. Repeatable.", panel=DATA)
    ] = []
    split: Annotated[list[str], Option("Splits to train on. Default: train.", panel=DATA)] = []
    val_limit: Annotated[
        int | None,
        Option("Validate on only the first N referents of each source.", panel=DATA),
        Field(ge=1),
    ] = None
    other_objects: Annotated[
        float,
        Option(
            "Share of the images' undescribed objects to learn in each epoch, by category and "
            "place.",
            panel=DATA,
        ),
        Field(ge=0, le=1),
    ] = 0
    unpictured: Annotated[
        list[str],
        Option(
            "Further referents whose pictures you lack. Repeatable: the first has the style of the "
            "first dataset, and so on.",
            panel=DATA,
        ),
    ] = []
    unpictured_share: Annotated[
        float,
        Option("Share of the unpictured referents to learn in each epoch.", panel=DATA),
        Field(ge=0, le=1),
    ] = 0.25
    unpictured_epochs: Annotated[
        int,
        Option("The first N epochs learn all unpictured referents, and nothing else.", panel=DATA),
        Field(ge=0),
    ] = 0

    output: Annotated[Path, Option("Folder for the best epoch and the logs.")]
    overwrite: Annotated[bool, Option("Replace an earlier run.")] = False
    resume: Annotated[bool, Option("Go on with a finished run too.")] = False
    save_every: Annotated[
        float, Option("Seconds between saves within an epoch.", panel=MACHINE), Field(ge=0)
    ] = 600
    report_to: Annotated[
        list[str], Option("A tracker of Accelerate's, e.g. wandb, besides TensorBoard. Repeatable.")
    ] = []
    push_to_hub: Annotated[bool, Option("Upload each best epoch to --hub-model-id.", panel=HUB)] = (
        False
    )
    hub_model_id: Annotated[
        str | None, Option("The repository to upload to, as USER/NAME.", panel=HUB)
    ] = None
    hub_private_repo: Annotated[bool, Option("Create the repository as private.", panel=HUB)] = (
        False
    )

    preset: Annotated[
        Preset | None, Option("Shape and training values. Default: small.", panel=MODEL)
    ] = None
    start_from: Annotated[
        str | None,
        Option(
            "Fine-tune a folder, a Hub id or a bundle. A vision-language model gets a LoRA "
            "adapter.",
            "--from",
            MODEL,
        ),
    ] = None
    model: Annotated[
        dict[str, Any],
        Option(
            "Any field of RegConfig, as NAME=VALUE. Repeatable.",
            "--set",
            MODEL,
            parse=_parse_fields,
            repeats=True,
        ),
    ] = {}
    pretrained: Annotated[
        bool, Option("Fetch the backbone's weights.", "--pretrained/--no-pretrained", MODEL)
    ] = True
    min_word_count: Annotated[
        int, Option("Rarer words stay out of the vocabulary.", panel=MODEL), Field(ge=1)
    ] = 1
    plain_people: Annotated[
        bool, Option("Never say a person's role, character or origin.", "--plain-people", MODEL)
    ] = False
    plugin: Annotated[list[Path], PLUGIN] = []

    prompt: Annotated[str | None, _SPEAKER["prompt"]] = None
    processor_options: Annotated[dict[str, Any] | None, _SPEAKER["processor_options"]] = None
    precision: Annotated[
        str,
        Option(
            "The precision of a frozen backbone, or of the model under an adapter.",
            panel=MACHINE,
            choices=("float32", "bfloat16", "float16", "int8"),
        ),
    ] = "float32"
    revision: Annotated[str | None, Option("A branch, tag or commit of --from.", panel=HUB)] = None
    trust_remote_code: Annotated[bool, _SPEAKER["trust_remote_code"]] = False
    lora_rank: Annotated[
        int, Option("The rank of a new LoRA adapter. Default: 16.", panel=VLM), Field(ge=1)
    ] = 16

    protocol: Protocol = "default"
    objective: Annotated[
        Objective,
        Option(
            "Cross-entropy; or with --from a margin, CIDEr, speaker, listener and reinforcer, or "
            "that model's own consensus decoding.",
            panel=OBJECTIVE,
        ),
    ] = "ce"
    ce_weight: Annotated[
        float,
        Option(
            "Weight of the cross-entropy. Default: 1; under scst and consensus, 0.", panel=OBJECTIVE
        ),
        Field(ge=0),
    ] = 1.0
    margin: Annotated[
        float, Option("mmi and slr: the margin, in log-probability.", panel=OBJECTIVE), Field(ge=0)
    ] = 1.0
    mmi_weight: Annotated[
        float, Option("mmi and slr: weight of the margin's loss.", panel=OBJECTIVE), Field(ge=0)
    ] = 1.0
    samples: Annotated[
        int,
        Option(
            "Expressions per referent. Default: 4 under scst and slr, 16 under consensus.",
            panel=OBJECTIVE,
        ),
        Field(ge=2),
    ] = 4
    scst_baseline: Annotated[
        Literal["greedy", "samples"],
        Option("scst and slr: the greedy expression, or the other samples.", panel=OBJECTIVE),
    ] = "greedy"

    epochs: Annotated[int, Option("The most epochs to train.", panel=OPTIMISER), Field(ge=1)] = 30
    max_steps: Annotated[
        int | None, Option("Validate and stop after this many steps.", panel=OPTIMISER), Field(ge=1)
    ] = None
    patience: Annotated[
        int,
        Option("Stop when worse than this many epochs before; 0: never.", panel=OPTIMISER),
        Field(ge=0),
    ] = 5
    batch_size: Annotated[
        int,
        Option("Sentences per step, over all processes together.", panel=OPTIMISER),
        Field(ge=1),
    ] = 32
    gradient_accumulation: Annotated[
        int,
        Option("Split each step into this many passes, to save memory.", panel=OPTIMISER),
        Field(ge=1),
    ] = 1
    learning_rate: Annotated[
        float,
        Option("The learning rate of all but the backbone.", "--learning-rate --lr", OPTIMISER),
        Field(gt=0),
    ] = 1e-4
    backbone_learning_rate: Annotated[
        float, Option("The backbone's learning rate.", panel=OPTIMISER), Field(ge=0)
    ] = 1e-5
    optimiser: Annotated[
        Literal["adamw", "muon"],
        Option("muon: for the transformer's matrices, with AdamW for the rest.", panel=OPTIMISER),
    ] = "adamw"
    weight_decay: Annotated[
        float, Option("AdamW's weight decay.", panel=OPTIMISER), Field(ge=0)
    ] = 1e-4
    warmup_epochs: Annotated[
        float, Option("Length of the linear warm-up.", panel=OPTIMISER), Field(ge=0)
    ] = 0
    lr_drop_epoch: Annotated[
        int, Option("After it the rates fall to a tenth.", panel=OPTIMISER), Field(ge=1)
    ] = 20
    max_grad_norm: Annotated[
        float, Option("Gradients are clipped to this norm.", panel=OPTIMISER), Field(gt=0)
    ] = 0.1
    average_decay: Annotated[
        float,
        Option("Save a moving average of the weights; 0: don't.", panel=OPTIMISER),
        Field(ge=0, lt=1),
    ] = 0

    label_smoothing: Annotated[
        float, Option("Label smoothing, from 0 to 1.", panel=OBJECTIVE), Field(ge=0, lt=1)
    ] = 0
    partition_dropout: Annotated[
        float,
        Option("Share of referents with partitions hidden.", panel=OBJECTIVE),
        Field(ge=0, le=1),
    ] = 0
    token_dropout: Annotated[
        float, Option("Share of visual tokens hidden.", panel=OBJECTIVE), Field(ge=0, lt=1)
    ] = 0
    token_dropout_epochs: Annotated[
        int | None, Option("Hide tokens in the first N epochs only.", panel=OBJECTIVE), Field(ge=1)
    ] = None
    colour_jitter: Annotated[
        bool, Option("The authors' augmentation.", "--colour-jitter/--no-colour-jitter", OBJECTIVE)
    ] = True
    seed: Annotated[int, Option("Seed of everything random. Default: 0."), Field(ge=0)] = 0

    device: Device = None
    mixed_precision: Annotated[
        MixedPrecision, Option("auto: on CUDA. bf16: also on CPUs that have it.", panel=MACHINE)
    ] = "auto"
    compile: Annotated[bool, Option("torch.compile the encoder.", "--compile", MACHINE)] = False
    workers: Annotated[
        int | None, Option("Threads that load images beside the model.", panel=MACHINE), Field(ge=0)
    ] = None
    cache_features: Annotated[
        bool,
        Option(
            "Keep a frozen backbone's features on disk.",
            "--cache-features/--no-cache-features",
            MACHINE,
        ),
    ] = True
    cache_dir: Annotated[
        Path | None, Option("Where the backbone's features are kept.", panel=MACHINE)
    ] = None

    @field_validator("data", "unpictured", "name", "split", "plugin", "report_to", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("mixed_precision", mode="before")
    @classmethod
    def _yaml_no(cls, value: Any) -> Any:
        return "no" if value is False else value  # YAML reads a bare `no` as false

    @field_validator("output", "cache_dir", "start_from", "data", "unpictured", "plugin")
    @classmethod
    def _home(cls, value: Any) -> Any:
        return [*map(_expanded, value)] if isinstance(value, list) else _expanded(value)

    def __init__(self, **values: Any) -> None:
        reading = {name: values.pop(name) for name in READING_NAMES if name in values}
        super().__init__(**values)
        self._check_combinations()
        if self.start_from:
            checked_model(self.start_from)
        check_device(self.device)
        plugin_files(self.plugin)
        self._specs = self._data_specs(reading | {"images": _expanded(reading.get("images"))})
        for spec in (*self._specs, *self.unpictured_specs):
            spec.check_exists()

    def _check_combinations(self) -> None:
        if self.push_to_hub != bool(self.hub_model_id) or self.hub_private_repo > self.push_to_hub:
            raise InputError("To upload, give both --push-to-hub and --hub-model-id USER/NAME.")
        if not self.unpictured:
            self.refuse_changed(("unpictured_share", "unpictured_epochs"), "is for --unpictured")
        elif not (self.unpictured_share or self.unpictured_epochs):
            raise InputError("No epoch would learn --unpictured. Raise --unpictured-share.")
        if self.objective != "ce" and not self.start_from:
            raise InputError(f"--objective {self.objective} refines a trained model. Pass --from.")
        if self.objective != "ce" and self.protocol == "original":
            raise InputError("--protocol original trains by cross-entropy. Leave out --objective.")

    def _data_specs(self, reading: Mapping[str, Any]) -> list[DataSpec]:
        sources = self.data
        names: list[str | None] = [*self.name] or [None]
        count = max(len(sources), len(names))
        if {len(sources), len(names)} - {1, count}:
            raise InputError(
                f"Got {len(sources)} --data and {len(names)} --name. Give one name for each "
                "source, or one source with several names."
            )
        return [
            DataSpec(sources[i % len(sources)], names[i % len(names)], tuple(self.split), **reading)
            for i in range(count)
        ]

    @property
    def specs(self) -> list[DataSpec]:
        """One for each dataset to train on."""
        return self._specs

    @property
    def unpictured_specs(self) -> list[DataSpec]:
        """Each is read as the dataset in its place is."""
        if len(self.unpictured) > len(self.specs):
            raise InputError(
                f"Got {len(self.unpictured)} --unpictured for {len(self.specs)} datasets. Give at "
                "most one for each, in their order."
            )
        return [
            replace(spec, source=source, images=None, limit=None, streaming=False)
            for spec, source in zip(self.specs, self.unpictured, strict=False)
        ]

    @property
    def needs_rivals(self) -> bool:
        return self.objective in ("mmi", "slr")

    def check_output(self) -> None:
        RunFolder(self.output).check(self.resume, self.overwrite)

    def refuse_changed(self, names: Iterable[str], reason: str) -> None:
        """For options that would have no effect, once the kind of model is known."""
        for name in names:
            if getattr(self, name) != type(self).model_fields[name].default:
                flag = options_of(type(self))[name].flag(name).partition("/")[0]
                others = ", like any option of the model's shape," * (name == "model")
                raise InputError(f"{flag}{others} {reason}. Leave it out.")

    def with_defaults(self, defaults: Mapping[str, Any]) -> "TrainOptions":
        """Those values, for the options that were not given."""
        unset = defaults.keys() - self.model_fields_set
        return self.model_copy(update={name: defaults[name] for name in unset})

    def with_preset(self, preset: str) -> "TrainOptions":
        values = dict(PRESET_VALUES[preset])
        if self.start_from:
            factor = FINE_TUNING_RATE[self.objective]
            for rate in ("learning_rate", "backbone_learning_rate"):
                values[rate] = values.get(rate, getattr(self, rate)) * factor
        if self.start_from and self.objective == "ce":
            values |= FINE_TUNING
        values |= OBJECTIVE_VALUES.get(self.objective, {})
        return self.with_defaults(values).model_copy(update={"preset": preset})

    def settings(self) -> dict[str, Any]:
        """What shapes the result, as plain values."""
        values = self.model_dump(mode="json")
        reading = {name: getattr(self.specs[0], name) for name in READING_NAMES}
        if not self.unpictured:
            del values["unpictured_share"], values["unpictured_epochs"]
        ordered = {"name": self.name, "split": self.split} | reading | values
        return {
            name: value
            for name, value in ordered.items()
            if name not in FREE_ON_RESUME and (name, value) not in UNRECORDED.items()
        }
