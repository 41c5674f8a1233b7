"""From what the user typed after --model to a speaker. The one file that knows the families."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForImageTextToText

from dataset_scripts.exports.described import BoxText
from dataset_scripts.hub_access import at_revision
from modeling_reg.checkpoints.adapters import is_adapter
from modeling_reg.checkpoints.devices import pick_device
from modeling_reg.checkpoints.finding import locate
from modeling_reg.checkpoints.loading import is_ours, load_checkpoint, saved_config
from modeling_reg.checkpoints.names import BUNDLED, check_revision
from modeling_reg.model.errors import InputError
from modeling_reg.model.extra_partitions import load_plugins
from modeling_reg.precision.speed import warn_if_slower
from modeling_reg.speakers.options import SpeakerOptions, asked_precision
from modeling_reg.speakers.reg.speaker import RegSpeaker
from modeling_reg.speakers.seam import Speaker

DTYPE_KEYWORDS = ("dtype", "torch_dtype")  # transformers' names for `precision`
FAMILIES: dict[str, Callable[[str, torch.device], Speaker | None]] = {}
"""Further ones. Each loads the named model, or gives None if it is not of that family."""


def load_speaker(
    model: str | Path | None = None,
    device: Any = None,
    plugins: Iterable[Path] = (),
    shared: bool = False,
    **more: Any,
) -> Speaker:
    """`more` are the other `SpeakerOptions`, or `DTYPE_KEYWORDS`. If they are `shared` with
    another model of the command, the caller sees to it that one of the two follows them.
    """
    name = str(model or BUNDLED)
    precision = _taken_precision(more) or "float32"
    options = SpeakerOptions(name, device, precision=precision, **more)
    load_plugins(plugins)
    place = pick_device(device)
    for load in FAMILIES.values():
        if speaker := load(name, place):
            if options.precision != speaker.precision:
                raise InputError(f"{name} runs in {speaker.precision}. Leave out --precision.")
            return speaker
    warn_if_slower(options.precision, place)
    check_revision(name, options.revision)
    source = at_revision(locate(model), options.revision)
    saved = saved_config(source)
    if not is_ours(saved):
        from modeling_reg.speakers.vlm.adapters import load_adapted
        from modeling_reg.speakers.vlm.loading import load_vlm

        return (load_adapted if is_adapter(saved) else load_vlm)(source, saved, place, options)
    if not shared:
        options.refuse_unfollowed(name)
    network, processor = load_checkpoint(source)
    return RegSpeaker(network.float().to(place), processor, name, options.precision, source)


def _taken_precision(options: dict[str, Any]) -> str | None:
    return asked_precision(*(options.pop(name, None) for name in ("precision", *DTYPE_KEYWORDS)))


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
    precision, held = _taken_precision(more), str(model.dtype).removeprefix("torch.")
    if precision == "float32" != held:
        raise InputError(f"The model was loaded in {held}. For float32, load it in float32.")
    options = SpeakerOptions(precision=precision or "float32", **more)
    if is_ours(model.config.to_dict()):
        options.refuse_unfollowed(model.name_or_path)
        return RegSpeaker(model, processor, precision=options.precision)
    from modeling_reg.speakers.vlm.loading import vlm_of

    return vlm_of(model, processor, options, getattr(model, "pipeline_source", None))


def box_writer(coordinates: str | None) -> BoxText:
    """From what the user typed after --coordinates."""
    from modeling_reg.speakers.vlm.coordinates import box_text

    return box_text(coordinates or "xyxy-1000")
