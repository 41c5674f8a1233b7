"""The listener of the synthetic scenes, which knows what every word is true of."""

import math
from collections.abc import Sequence

from dataset_scripts.builtin import scenes
from dataset_scripts.distractors import distractors_of
from dataset_scripts.schema import Referent
from modeling_reg.core.boxes import box_numbers
from modeling_reg.core.errors import InputError
from modeling_reg.listeners.base import Listener, ListenerResult, Verdict
from modeling_reg.text.tokenizer import tokenize

EXACT = "exact"
_CONTENT_WORDS = frozenset([*scenes.WORD_SOURCES, *scenes.SIZE_WORDS])
_SCENE_WORDS = _CONTENT_WORDS | {"next", "to", "a", "the", "one"}


class ExactListener(Listener):
    """Guesses evenly among the candidates of which every content word is true."""

    name = fingerprint = model_fingerprint = EXACT

    def _hear(
        self, referents: Sequence[Referent], expressions: Sequence[Sequence[str]]
    ) -> list[ListenerResult]:
        return [self._result(*pair) for pair in zip(referents, expressions, strict=True)]

    def _result(self, referent: Referent, texts: Sequence[str]) -> ListenerResult:
        self.check(referent)
        group = [referent, *distractors_of(referent, scenes.SIDE, scenes.SIDE)]
        verdicts, table, truths = [], [], scenes.truths(int(referent["image_id"]))
        for text in texts:
            words = _CONTENT_WORDS.intersection(tokenize(text))
            fitting = [truth.ann_id for truth in truths if words <= truth.words]
            fits = [candidate["ann_id"] in fitting for candidate in group]
            table.append([fit / max(sum(fits), 1) for fit in fits])
            verdicts.append(Verdict(table[-1][0], fits[0] and sum(fits) == 1))
        unknown = [not _SCENE_WORDS.issuperset(tokenize(text)) for text in texts]
        return ListenerResult.of(
            [box_numbers(candidate["bbox"]) for candidate in group], texts, verdicts, unknown, table
        )

    def check(self, referent: Referent) -> None:
        """A scene is drawn from its `image_id`, which any other picture has too."""
        image_id = referent.get("image_id")
        if not any(
            ann_id == referent.get("ann_id")
            and math.dist(referent["bbox"], (*square, square[-1])) < 0.5
            for ann_id, square, _ in (scenes.truths(image_id) if isinstance(image_id, int) else ())
        ):
            raise InputError(
                f"--listener {EXACT} knows only the synthetic scenes, and ref_id "
                f"{referent.get('ref_id')} is none of theirs. Give a checkpoint as the listener."
            )
