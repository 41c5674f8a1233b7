"""From what the user typed after --model to a speaker. The one file that knows the families."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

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
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.reg.speaker import RegSpeaker
from modeling_reg.speakers.seam import Speaker

FAMILIES: dict[str, Callable[[str, torch.device], Speaker | None]] = {}
"""Further ones. Each loads the named model, or gives None if it is not of that family."""


def load_speaker(
    model: str | Path | None = None,
    device: Any = None,
    plugins: Iterable[Path] = (),
    shared: bool = False,
    **more: Any,
) -> Speaker:
    """`more` are the other `SpeakerOptions`. If they are `shared` with another model of the
    command, the caller sees to it that one of the two follows them.
    """
    name = str(model or BUNDLED)
    options = SpeakerOptions(name, device, **more)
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
    return RegSpeaker(network.to(place), processor, name, options.precision, source)


def speaker_of(model: Any, processor: Any, **more: Any) -> Speaker:
    """For a model that transformers has loaded."""
    options = SpeakerOptions(**more)
    if is_ours(model.config.to_dict()):
        options.refuse_unfollowed(model.name_or_path)
        return RegSpeaker(model, processor, precision=options.precision)
    from modeling_reg.speakers.vlm.loading import vlm_of

    return vlm_of(model, processor, options)


def box_writer(coordinates: str | None) -> BoxText:
    """From what the user typed after --coordinates."""
    from modeling_reg.speakers.vlm.coordinates import box_text

    return box_text(coordinates or "xyxy-1000")
