"""The one interface of listeners, and what they make of an expression. Needs no torch."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from dataset_scripts.schema import Referent
from modeling_reg.core.boxes import Box
from modeling_reg.core.errors import InputError
from modeling_reg.text.answers import without_frame
from modeling_reg.text.tokenizer import tokenize

if TYPE_CHECKING:
    from modeling_reg.speakers.stimuli import Stimulus

TIE = 1e-4  # nats: equal candidates differ by rounding, which depends on the batch


class Verdict(NamedTuple):
    probability: float  # of the target, from an even prior over the candidates
    correct: bool  # the target alone is likeliest


def verdict_keys(verdict: Verdict | None) -> dict[str, Any]:
    """For a result of `refexp describe --json`. None is for a box without distractors."""
    probability, correct = (float(verdict[0]), bool(verdict[1])) if verdict else (None, None)
    return {"listener_probability": probability, "listener_correct": correct}


class BoxScores(NamedTuple):
    """Both are [texts][boxes]."""

    scores: Sequence[Sequence[float]]  # log-probabilities, but for a constant
    fits: Sequence[Sequence[bool | None]]  # None if the listener cannot tell


def probabilities(scores: Sequence[float], listener: str) -> list[float]:
    if not math.isfinite(sum(scores)):
        raise InputError(
            f"The listener {listener} gives log-probabilities that are not finite, so its "
            "weights are damaged or its training diverged. Choose another --listener."
        )
    highest = max(scores)
    odds = [math.exp(score - highest) for score in scores]
    total = sum(odds)
    return [value / total for value in odds]


@dataclass(frozen=True)
class ListenerResult:
    """One referent's candidates, target first, and a verdict for each expression.

    Where there is no distractor there is nothing to decide, and the verdicts are None.
    """

    boxes: Sequence[Box]
    verdicts: Sequence[Verdict | None]
    unknown: Sequence[bool] = ()  # for each expression: the listener lacks one of its words
    probabilities: Sequence[Sequence[float]] = ()  # [expressions][boxes], where there are verdicts

    @classmethod
    def of(
        cls,
        boxes: Sequence[Box],
        expressions: Sequence[str],
        verdicts: Sequence[Verdict],
        unknown: Sequence[bool],
        probabilities: Sequence[Sequence[float]],
    ) -> "ListenerResult":
        if len(boxes) == 1:
            return cls(boxes, [None] * len(expressions))
        silence = Verdict(1 / len(boxes), False)  # a model would still favour some box
        pairs = zip(expressions, verdicts, strict=True)
        verdicts = [verdict if tokenize(text) else silence for text, verdict in pairs]
        rows = zip(expressions, probabilities, strict=True)
        even = [silence.probability] * len(boxes)
        return cls(
            boxes, verdicts, unknown, [row if tokenize(text) else even for text, row in rows]
        )

    @classmethod
    def of_scores(
        cls,
        boxes: Sequence[Box],
        expressions: Sequence[str],
        scores: Sequence[Sequence[float]],
        unknown: Sequence[bool],
        listener: str,
    ) -> "ListenerResult":
        """`scores` are [expressions][boxes], as in `BoxScores`."""
        table = [probabilities(row, listener) for row in scores]
        verdicts = [
            Verdict(chances[0], row[0] - max(row[1:]) > TIE)
            for row, chances in zip(scores, table, strict=True)
        ]
        return cls.of(boxes, expressions, verdicts, unknown, table)

    def choice(self, expression: int) -> int | None:
        """The place in `boxes` of the one that is likeliest. None if several are."""
        row = self.probabilities[expression]
        likeliest = [i for i, value in enumerate(row) if value >= max(row) * math.exp(-TIE)]
        return likeliest[0] if len(likeliest) == 1 else None

    @property
    def target_is_largest(self) -> bool:
        target, *others = (w * h for _, _, w, h in self.boxes)
        return all(target > other for other in others)


class Listener(ABC):
    name: str
    fingerprint: str  # these two as a speaker's
    model_fingerprint: str
    about: Mapping[str, Any] = {}  # how it is run
    prompt_name: str | None = None
    style: str | None = None
    trained_images: frozenset[str] = frozenset()
    from_coco = False  # of the data that it hears: see `image_key`

    def hear(
        self, referents: Sequence[Referent], expressions: Sequence[Sequence[str]]
    ) -> list[ListenerResult]:
        """One batch of referents, with any number of expressions for each. No frame is heard."""
        return self._hear(referents, [[*map(without_frame, texts)] for texts in expressions])

    @abstractmethod
    def _hear(
        self, referents: Sequence[Referent], expressions: Sequence[Sequence[str]]
    ) -> list[ListenerResult]: ...

    def for_data(self, dataset: str, from_coco: bool) -> "Listener":
        """A copy that hears this dataset's referents. It shares the model and the caches."""
        listener = copy.copy(self)
        listener.from_coco = from_coco
        return listener

    def share_with(self, speaker: Any) -> None:  # noqa: B027
        """From now on, a crop that both would see alike is seen once."""

    def score_boxes(self, group: Sequence["Stimulus"], texts: Sequence[str]) -> BoxScores:
        """Boxes of one picture, of which none is the target. For a listener that sees pixels."""
        raise NotImplementedError
