"""From what the user typed after --listener to a listener, and the one that Python gets."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modeling_reg.checkpoints.names import BUNDLED_LISTENER, BUNDLES, bundle_named
from modeling_reg.core.boxes import check_box
from modeling_reg.core.errors import InputError
from modeling_reg.listeners.base import Listener, probabilities
from modeling_reg.listeners.exact import EXACT, ExactListener
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.stimuli import Picture, Stimulus
from modeling_reg.text.answers import without_frame
from modeling_reg.text.tokenizer import tokenize

if TYPE_CHECKING:
    from modeling_reg.listeners.embedding.listener import EmbeddingListener


MOST_BOXES = 1000


def open_listener(options: SpeakerOptions) -> Listener:
    """The `model` is "exact", which needs no torch, a listener's, or any speaker's."""
    name = str(options.model)
    if name == EXACT:
        return ExactListener()
    if listener := _embedding_listener(name, options):
        return listener
    from modeling_reg.listeners.speaker import SpeakerListener
    from modeling_reg.speakers.loading import open_speaker

    return SpeakerListener(open_speaker(options))


def open_embedding_listener(name: str, speaker: SpeakerOptions) -> "EmbeddingListener":
    """On the speaker's device, and in its precision."""
    if listener := _embedding_listener(name, speaker):
        return listener
    raise InputError(
        f"--verify-listener {name} cannot say whether words are true of a box. Give "
        f"{BUNDLED_LISTENER}, or a folder that its recipe wrote."
    )


def _embedding_listener(name: str, options: SpeakerOptions) -> "EmbeddingListener | None":
    from modeling_reg.checkpoints.loading import saved_config
    from modeling_reg.core.devices import pick_device
    from modeling_reg.listeners.embedding.head import MODEL_TYPE
    from modeling_reg.listeners.embedding.listener import EmbeddingListener
    from modeling_reg.speakers.precision.speed import warn_if_slower

    folder = BUNDLES / name if bundle_named(name) == BUNDLED_LISTENER else Path(name)
    saved = saved_config(str(folder)) if (folder / "config.json").is_file() else {}
    if saved.get("model_type") != MODEL_TYPE:
        return None
    device = pick_device(options.device)
    warn_if_slower(options.precision, device)
    return EmbeddingListener(name, str(folder), saved, device, options.precision)


class BoxListener:
    """What `load_listener` gives."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def hear(self, image: Any, boxes: Iterable[Any], text: str) -> dict[str, list[Any]]:
        """Judge `text` against boxes of `image`, each given as x, y, width and height in pixels.

        Keys of the result:
            probabilities: For each box, that it is the one meant. They sum to 1 even if the text
                fits none.
            fits: For each box, whether the text suits what is inside it, wherever it lies. It is
                None where a speaker serves as the listener.
        """
        if not isinstance(text, str) or not tokenize(text):
            raise InputError(f"Give one text with a word in it, not {text!r:.60}.")
        given = list(boxes) if isinstance(boxes, Iterable) and not isinstance(boxes, str) else []
        if not given or not all(isinstance(box, Iterable) for box in given):
            raise InputError("Give `boxes` as [[x, y, width, height], ...].")
        if len(given) > MOST_BOXES:
            raise InputError(f"Got {len(given):,} boxes. Give at most {MOST_BOXES:,} at a time.")
        picture = Picture(image, {})
        checked = [check_box(box, *picture.size) for box in given]
        group = [
            Stimulus({"image": image, "bbox": box, "distractors": checked}, picture, box)
            for box in checked
        ]
        (scores,), (fits,) = self._listener.score_boxes(group, [without_frame(text) or text])
        return {"probabilities": probabilities(scores, self._listener.name), "fits": list(fits)}
