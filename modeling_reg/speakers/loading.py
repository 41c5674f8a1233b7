"""From what the user typed after --model to a speaker. The one file that knows the families."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from modeling_reg.checkpoints.devices import pick_device
from modeling_reg.checkpoints.finding import BUNDLED, locate
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.model.extra_partitions import load_plugins
from modeling_reg.speakers.reg.speaker import RegSpeaker
from modeling_reg.speakers.seam import Speaker

FAMILIES: dict[str, Callable[[str, torch.device], Speaker | None]] = {}
"""Each loads the named model, or gives None if it is not of that family. The paper's comes last."""


def load_speaker(
    model: str | Path | None = None, device: Any = None, plugins: Iterable[Path] = ()
) -> Speaker:
    load_plugins(plugins)
    name, place = str(model or BUNDLED), pick_device(device)
    for load in FAMILIES.values():
        if speaker := load(name, place):
            return speaker
    network, processor = load_checkpoint(locate(model))
    return RegSpeaker(network.to(place), processor, name)


def speaker_of(model: Any, processor: Any) -> Speaker:
    """For a model that transformers has loaded."""
    return RegSpeaker(model, processor)
