"""What any listener makes of an expression, and the scenes' exact listener. Needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dataset_scripts.builtin import scenes
from dataset_scripts.distractors import distractors_of
from dataset_scripts.records import Referent
from modeling_reg.metrics.tokenizer import tokenize
from modeling_reg.model.boxes import Box
from modeling_reg.model.errors import InputError

EXACT = "exact"
_SCENE_WORDS = frozenset([*scenes.WORD_SOURCES, "next", "to", "a", "the"])


class Verdict(NamedTuple):
    probability: float  # of the target, from an even prior over the candidates
    correct: bool  # the target alone is likeliest


@dataclass(frozen=True)
class Hearing:
    """One referent's candidates, target first, and a verdict for each expression.

    Where there is no distractor there is nothing to decide, and the verdicts are None.
    """

    boxes: Sequence[Box]
    verdicts: Sequence[Verdict | None]
    unknown: Sequence[bool] = ()  # for each expression: the listener lacks one of its words

    @classmethod
    def of(
        cls,
        boxes: Sequence[Box],
        expressions: Sequence[str],
        verdicts: Sequence[Verdict],
        unknown: Sequence[bool],
    ) -> "Hearing":
        if len(boxes) == 1:
            return cls(boxes, [None] * len(expressions))
        silence = Verdict(1 / len(boxes), False)  # a model would still favour some box
        pairs = zip(expressions, verdicts, strict=True)
        return cls(boxes, [own if tokenize(text) else silence for text, own in pairs], unknown)

    @property
    def target_is_largest(self) -> bool:
        own, *others = (w * h for _, _, w, h in self.boxes)
        return all(own > other for other in others)


class Listener:
    name: str
    fingerprint: str
    style: str | None = None
    trained_images: frozenset[str] = frozenset()
    from_coco = False  # of the data that it hears: see `image_key`

    def hear(
        self, referents: Sequence[Referent], expressions: Sequence[Sequence[str]]
    ) -> list[Hearing]:
        """One batch of referents, with any number of expressions for each."""
        raise NotImplementedError


class ExactListener(Listener):
    """Guesses evenly among the candidates of which every content word is true."""

    name = fingerprint = EXACT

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
