"""The listener of the synthetic scenes, which knows what every word is true of."""

import math
from collections.abc import Sequence

from dataset_scripts.builtin import scenes
from dataset_scripts.distractors import distractors_of
from dataset_scripts.records import Referent
from modeling_reg.listeners.hearing import Hearing, Listener, Verdict
from modeling_reg.metrics.tokenizer import tokenize
from modeling_reg.model.errors import InputError

EXACT = "exact"
_SCENE_WORDS = frozenset([*scenes.WORD_SOURCES, "next", "to", "a", "the"])


class ExactListener(Listener):
    """Guesses evenly among the candidates of which every content word is true."""

    name = fingerprint = model_fingerprint = EXACT

    def hear(
        self, referents: Sequence[Referent], expressions: Sequence[Sequence[str]]
    ) -> list[Hearing]:
        return [self._hear(*pair) for pair in zip(referents, expressions, strict=True)]

    def _hear(self, referent: Referent, texts: Sequence[str]) -> Hearing:
        self.check(referent)
        group = [referent, *distractors_of(referent, scenes.SIDE, scenes.SIDE)]
        verdicts = []
        for text in texts:
            fitting = scenes.picked_out(" ".join(tokenize(text)), referent)
            fits = [candidate["ann_id"] in fitting for candidate in group]
            verdicts.append(Verdict(fits[0] / max(sum(fits), 1), fits[0] and sum(fits) == 1))
        unknown = [not _SCENE_WORDS.issuperset(tokenize(text)) for text in texts]
        return Hearing.of([tuple(one["bbox"]) for one in group], texts, verdicts, unknown)

    def check(self, referent: Referent) -> None:
        """A scene is drawn from its `image_id`, which any other picture has too."""
        image_id = referent.get("image_id")
        things = scenes.scene(image_id) if isinstance(image_id, int) else []
        drawn = zip(scenes.picked_out("", referent) if things else [], things, strict=True)
        if not any(
            ann_id == referent.get("ann_id")
            and math.dist(referent["bbox"], (*thing.square, thing.square[-1])) < 0.5
            for ann_id, thing in drawn
        ):
            raise InputError(
                f"--listener {EXACT} knows only the synthetic scenes, and ref_id "
                f"{referent.get('ref_id')} is none of theirs. Give a checkpoint as the listener."
            )
