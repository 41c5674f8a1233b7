"""From what the user typed after --listener to a listener."""

from dataset_scripts.sources import Selection
from modeling_reg.listeners.exact import EXACT, ExactListener
from modeling_reg.listeners.hearing import Listener


def load_listener(name: str, data: Selection, device: str | None = None) -> Listener:
    """`name` is "exact", which needs no torch, or any speaker's."""
    if name == EXACT:
        return ExactListener()
    from modeling_reg.listeners.speaker import SpeakerListener
    from modeling_reg.speakers.loading import load_speaker

    listener = SpeakerListener(load_speaker(name, device), data.name)
    listener.from_coco = data.from_coco
    return listener
