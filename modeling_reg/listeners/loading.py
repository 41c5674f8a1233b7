"""From what the user typed after --listener to a listener."""

from pathlib import Path
from typing import TYPE_CHECKING

from modeling_reg.checkpoints.names import BUNDLED_LISTENER, BUNDLES, bundle_named
from modeling_reg.listeners.exact import EXACT, ExactListener
from modeling_reg.listeners.hearing import Listener
from modeling_reg.model.errors import InputError
from modeling_reg.speakers.options import SpeakerOptions

if TYPE_CHECKING:
    from dataset_scripts.sources import Selection
    from modeling_reg.listeners.embedding.listener import EmbeddingListener


def open_listener(
    options: SpeakerOptions, data: "Selection | None" = None, shared: bool = False
) -> Listener:
    """The `model` is "exact", which needs no torch, a listener's, or any speaker's.

    See `load_speaker`.
    """
    name = str(options.model)
    listener: Listener | None
    listener = ExactListener() if name == EXACT else _embedding_listener(name, options)
    if listener is None:
        from modeling_reg.listeners.speaker import SpeakerListener
        from modeling_reg.speakers.loading import load_speaker

        speaker = load_speaker(**vars(options), shared=shared)
        listener = SpeakerListener(speaker, data.name if data else None)
    elif not shared:
        options.refuse_unfollowed(name)
    listener.from_coco = bool(data and data.from_coco)
    return listener


def named_listener(
    name: str | Path | None, speaker: SpeakerOptions, data: "Selection | None" = None
) -> Listener | None:
    return None if name is None else open_listener(speaker.beside(name), data)


def open_embedding_listener(name: str, speaker: SpeakerOptions) -> "EmbeddingListener":
    if listener := _embedding_listener(name, speaker.beside(name)):
        return listener
    raise InputError(
        f"--verify-listener {name} cannot say whether words are true of a box. Give "
        f"{BUNDLED_LISTENER}, or a folder that its recipe wrote."
    )


def _embedding_listener(name: str, options: SpeakerOptions) -> "EmbeddingListener | None":
    from modeling_reg.checkpoints.devices import pick_device
    from modeling_reg.checkpoints.loading import saved_config
    from modeling_reg.listeners.embedding.head import MODEL_TYPE
    from modeling_reg.listeners.embedding.listener import EmbeddingListener
    from modeling_reg.precision.speed import warn_if_slower

    folder = BUNDLES / name if bundle_named(name) == BUNDLED_LISTENER else Path(name)
    saved = saved_config(str(folder)) if (folder / "config.json").is_file() else {}
    if saved.get("model_type") != MODEL_TYPE:
        return None
    device = pick_device(options.device)
    warn_if_slower(options.precision, device)
    return EmbeddingListener(name, str(folder), saved, device, options.precision)
