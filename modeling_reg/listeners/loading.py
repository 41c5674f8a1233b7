"""From what the user typed after --listener to a listener."""

from dataset_scripts.sources import Selection
from modeling_reg.listeners.exact import EXACT, ExactListener
from modeling_reg.listeners.hearing import Listener
from modeling_reg.speakers.options import SpeakerOptions


def load_listener(options: SpeakerOptions, data: Selection, shared: bool = False) -> Listener:
    """The `model` is "exact", which needs no torch, or any speaker's. See `load_speaker`."""
    if options.model == EXACT:
        if not shared:
            options.refuse_unfollowed(EXACT)
        return ExactListener()
    from modeling_reg.listeners.speaker import SpeakerListener
    from modeling_reg.speakers.loading import load_speaker

    listener = SpeakerListener(load_speaker(**vars(options), shared=shared), data.name)
    listener.from_coco = data.from_coco
    return listener
