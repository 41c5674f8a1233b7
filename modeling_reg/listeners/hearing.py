"""The one interface of listeners, and what they make of an expression. Needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dataset_scripts.records import Referent
from modeling_reg.metrics.tokenizer import tokenize
from modeling_reg.model.boxes import Box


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


class Listener(ABC):
    name: str
    fingerprint: str  # these two as a speaker's
    model_fingerprint: str
    about: Mapping[str, Any] = {}  # how it is run, if it is prompted
    style: str | None = None
    trained_images: frozenset[str] = frozenset()
    from_coco = False  # of the data that it hears: see `image_key`

    @abstractmethod
    def hear(
        self, referents: Sequence[Referent], expressions: Sequence[Sequence[str]]
    ) -> list[Hearing]:
        """One batch of referents, with any number of expressions for each."""
