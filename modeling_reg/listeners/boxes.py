"""A listener for one picture and some boxes, as `load_listener` gives it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from scipy.special import softmax

from dataset_scripts.hub_access import HubAccess
from dataset_scripts.options import options_of
from modeling_reg.checkpoints.names import BUNDLED_LISTENER
from modeling_reg.listeners.exact import EXACT
from modeling_reg.listeners.hearing import Listener, check_scores
from modeling_reg.listeners.loading import open_listener
from modeling_reg.metrics.tokenizer import tokenize
from modeling_reg.model.boxes import check_box
from modeling_reg.model.errors import InputError
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.subjects import Picture, Subject

MOST_BOXES = 1000


class BoxListener:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def hear(self, image: Any, boxes: Iterable[Any], text: str) -> dict[str, list[Any]]:
        """For each pixel xywh box: how likely it is the one meant, and whether the words fit it.

        A speaker that is turned round cannot tell the latter, and gives None.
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
        group = [Subject({"bbox": box, "distractors": checked}, picture, box) for box in checked]
        (scores,), (fits,) = self._listener.weigh(group, [text])
        check_scores(scores, self._listener.name)
        return {"probabilities": softmax(scores).tolist(), "fits": list(fits)}


def load_listener(
    model: str | Path | None = None, device: Any = None, **options: Any
) -> BoxListener:
    """The bundled listener, a listener's folder, or any speaker with `load_pipeline`'s options."""
    hub = HubAccess.taken_from(options)
    if unknown := sorted(options.keys() - options_of(SpeakerOptions)):
        raise InputError(
            f"Unknown option {unknown[0]}. A listener takes a model's loading options."
        )
    if model == EXACT:
        raise InputError(f"'{EXACT}' is for --listener, on the synthetic scenes. Give a model.")
    with hub.applied():
        own = SpeakerOptions(str(model or BUNDLED_LISTENER), device, **options)
        return BoxListener(open_listener(own))
