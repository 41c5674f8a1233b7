"""From what the user typed after --model to a speaker. The one file that knows the families."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForImageTextToText

from dataset_scripts.exports.annotations import BoxText
from modeling_reg.checkpoints.adapters import is_adapter
from modeling_reg.checkpoints.bundle import locate
from modeling_reg.checkpoints.loading import is_reg_config, load_checkpoint, saved_config
from modeling_reg.checkpoints.names import BUNDLED
from modeling_reg.core.devices import pick_device
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import at_revision
from modeling_reg.speakers.abilities import Pretrained
from modeling_reg.speakers.base import Speaker
from modeling_reg.speakers.options import SpeakerOptions, load_plugins, take_precision
from modeling_reg.speakers.precision.speed import warn_if_slower
from modeling_reg.speakers.reg.speaker import RegSpeaker


@dataclass(frozen=True)
class ModelSource:
    """The model that was asked for. No file is looked for until a family asks."""

    name: str
    device: torch.device
    options: SpeakerOptions

    @cached_property
    def path(self) -> str:
        """A folder, or a Hub id with its revision."""
        return at_revision(locate(self.options.model), self.options.revision)

    @cached_property
    def config(self) -> dict[str, Any]:
        return saved_config(self.path)


def _load_reg(source: ModelSource) -> Speaker | None:
    if not is_reg_config(source.config):
        return None
    network, processor = load_checkpoint(source.path)
    network = network.float().to(source.device)
    return RegSpeaker(network, processor, source.name, source.options.precision, source.path)


def _load_adapter(source: ModelSource) -> Speaker | None:
    if not is_adapter(source.config):
        return None
    from modeling_reg.speakers.vlm.adapters import load_adapted

    return load_adapted(source.path, source.config, source.device, source.options)


def _load_vlm(source: ModelSource) -> Speaker:
    """Takes whatever is left, and says why if that is no vision-language model."""
    from modeling_reg.speakers.vlm.loading import load_vlm

    return load_vlm(source.path, source.config, source.device, source.options)


FAMILIES: dict[str, Callable[[ModelSource], Speaker | None]] = {
    "vlm": _load_vlm,
    "adapter": _load_adapter,
    "reg": _load_reg,
}
"""Each loads a model, or gives None if it is not of that family. Later entries are asked first."""


def open_speaker(options: SpeakerOptions) -> Speaker:
    """One of the models of `inference.models.load_models`, which is what commands call."""
    load_plugins(options.plugins)
    source = ModelSource(options.model or BUNDLED, pick_device(options.device), options)
    warn_if_slower(options.precision, source.device)
    speaker = next(filter(None, (load(source) for load in reversed(FAMILIES.values()))))
    if not isinstance(speaker, Pretrained) and options.precision != speaker.precision:
        raise InputError(f"{source.name} runs in {speaker.precision}. Leave out --precision.")
    return speaker


class PipelineModel(AutoModelForImageTextToText):
    """What `transformers.pipeline` loads a model with: in float32, unless it is given a dtype."""

    @classmethod
    def from_pretrained(cls, name: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dtype") == "auto":
            kwargs["dtype"] = torch.float32
        model = AutoModelForImageTextToText.from_pretrained(name, *args, **kwargs)
        model.pipeline_source = at_revision(
            str(name), None if Path(name).is_dir() else kwargs.get("revision")
        )
        return model


def speaker_of(model: Any, processor: Any, **more: Any) -> Speaker:
    """For a model that transformers has loaded. One that the user loaded keeps its precision."""
    precision, held = take_precision(more), str(model.dtype).removeprefix("torch.")
    if precision == "float32" != held:
        raise InputError(f"The model was loaded in {held}. For float32, load it in float32.")
    options = SpeakerOptions(precision=precision or "float32", **more)
    if is_reg_config(model.config.to_dict()):
        options.refuse_vlm_flags(model.name_or_path)
        return RegSpeaker(model, processor, precision=options.precision)
    from modeling_reg.speakers.vlm.loading import vlm_of

    return vlm_of(model, processor, options, getattr(model, "pipeline_source", None))


def box_writer(coordinates: str | None) -> BoxText:
    """From what the user typed after --coordinates."""
    from modeling_reg.speakers.vlm.export_boxes import box_text

    return box_text(coordinates or "xyxy-1000")
