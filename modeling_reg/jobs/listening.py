"""A listener's part in `score`, `generate` and `analyze`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dataset_scripts.schema import Referent
from modeling_reg.analysis.quality import PREFIX, listener_columns
from modeling_reg.listeners.base import Listener
from modeling_reg.listeners.exact import EXACT
from modeling_reg.text.answers import FRAMES_VERSION


def about_listener(listener: Listener, speakers: Sequence[str | None]) -> dict[str, Any]:
    """What outputs record of a listener. `speakers` are model fingerprints, None if unknown."""
    judges_itself: bool | None = listener.model_fingerprint in speakers
    if not judges_itself and None in speakers and listener.name != EXACT:
        judges_itself = None
    return {
        "name": listener.name,
        "fingerprint": listener.model_fingerprint,
        "style": listener.style,
        "frames": FRAMES_VERSION,
        "judges_itself": judges_itself,
        **listener.about,
        "speaker_fingerprint": listener.fingerprint,
    }


def judge(
    listener: Listener,
    referents: Sequence[Referent],
    expressions: Sequence[str] | None,
    humans: bool = True,
    unedited: Sequence[Referent] | None = None,
) -> dict[str, np.ndarray]:
    """The `listener_` columns of one batch. Without `expressions`, only people are heard.

    Under a condition, `unedited` has the referents as the data has them.
    """
    texts = [list(referent.get("sentences") or []) if humans else [] for referent in referents]
    if expressions is not None:
        texts = [
            [expression, *others] for expression, others in zip(expressions, texts, strict=True)
        ]
    columns = listener_columns(
        listener.hear(referents, texts), has_expression=expressions is not None
    )
    seen = [False] * len(referents)
    if listener.trained_images:
        from modeling_reg.checkpoints.provenance import image_key

        keys = [image_key(referent, listener.from_coco) for referent in unedited or referents]
        seen = [key in listener.trained_images for key in keys]
    return columns | {f"{PREFIX}in_training": np.array(seen)}
