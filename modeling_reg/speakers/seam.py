"""All that the rest of the package knows of a model. tests/speakers holds every family to it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image
from torch import Tensor

from modeling_reg.model.errors import InputError
from modeling_reg.model.layout import PartitionLayout
from modeling_reg.model.packing import Packing
from modeling_reg.speakers.info import SpeakerInfo
from modeling_reg.speakers.kept_views import KeptViews
from modeling_reg.speakers.subjects import Subject
from modeling_reg.speakers.traces import BlockTrace, Observer
from modeling_reg.speakers.wording import Wording

Steer = Callable[[Tensor, Tensor], Tensor]
"""The tokens said so far [rows, 0 or more] and the next one's scores [rows, vocabulary] -> new
scores. It never sees a prompt. A referent's beams are consecutive rows.
"""

EncoderReader = Callable[[BlockTrace, Packing, slice], Tensor]
"""Takes a block's packed tokens, their packing, and which rows they are."""

Blend = Callable[[Tensor], Tensor]
"""How far each input token has come from its baseline [rows, positions], from 0 to 1 -> one
sentence's log-probabilities [rows, tokens], with their gradients.
"""


@dataclass(frozen=True)
class Conditions:
    """All that changes what is seen, apart from the referent."""

    style: str | None = None
    hide: tuple[str, ...] = ()
    noise: tuple[tuple[str, float], ...] = ()
    seed: int = 0
    attention: bool = False  # its weights will be read out
    original: bool = False  # and as the authors' code does
    values: bool = True  # traces may be asked for their values


@dataclass(eq=False)
class Seen:
    """One box, looked at. A family adds fields for the work that it wants to keep."""

    layout: PartitionLayout
    visible: np.ndarray  # [positions], bool
    received: Tensor | None = field(default=None, kw_only=True)
    """Under `attention`, the encoder's weights [layers, heads, positions], mean over queries."""
    unsure_of_kind: bool = field(default=False, kw_only=True)

    @property
    def nbytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for value in vars(self).values())


class Steps(Protocol):
    """Sentences that grow a token at a time."""

    log_probs: Tensor  # [rows, vocabulary], of the next token

    def advance(self, ids: Tensor, order: Tensor | None = None) -> None:
        """Row i becomes row `order[i]`, which saw the same, and `ids[i]` is added to it."""


class Speaker(ABC):
    """Where a method takes `seen`, it has one for each row, and may have the same in several."""

    name: str
    model: Any = None  # with `processor`, transformers' own objects, which the pipeline shows
    processor: Any = None
    precision = "float32"  # as outputs name it, with any quantisation of the weights
    compute_precision = "float32"  # the value of `--precision` that it runs under

    @property
    @abstractmethod
    def info(self) -> SpeakerInfo: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Differs between two speakers unless they give the same results."""

    @property
    def model_fingerprint(self) -> str:
        """Of the network alone, which under other settings is still the same judge or seed."""
        return self.fingerprint

    @abstractmethod
    def see(self, subjects: Sequence[Subject], conditions: Conditions) -> Sequence[Seen]:
        """The costly part, done once."""

    @abstractmethod
    def generate(
        self, seen: Sequence[Any], max_new_tokens: int, steer: Steer | None = None, **options: Any
    ) -> list[list[Wording]]:
        """Each row's best expressions, best first. It draws nothing at random.

        `options` are `num_beams`, `num_return_sequences` and others of transformers' `generate`.
        """

    @abstractmethod
    def wording(self, text: str, shorten: bool = False) -> Wording:
        """With its end. Too long a text is refused, or with `shorten` cut off."""

    @abstractmethod
    def read(
        self,
        seen: Sequence[Any],
        wordings: Sequence[Wording],
        hide: Sequence[str] = (),
        observer: Observer | None = None,
    ) -> Tensor:
        """Teacher forcing: each token's log-probability [rows, tokens], and 0 past a row's end."""

    def finite(self, scores: Tensor, allow_barred: bool = False) -> Tensor:
        """Gives `scores` back, or refuses. A token that may not be said has a score of −∞."""
        if ((scores if allow_barred else scores.abs()) < math.inf).all():
            return scores
        cause = "Its weights are damaged or its training diverged. Choose another model."
        if self.compute_precision == "float16":
            cause = "It overflows float16. Use --precision bfloat16 or float32."
        elif self.compute_precision != "float32":
            cause = f"Try --precision float32. If that fails too, {cause[0].lower()}{cause[1:]}"
        raise InputError(f"{self.name} gives log-probabilities that are not finite. {cause}")

    def checking(self, steer: Steer | None) -> Steer:
        """`steer`, behind a check of each step: from NaN, a search would pick the first token."""

        def checked(ids: Tensor, scores: Tensor) -> Tensor:
            self.finite(scores, allow_barred=True)
            return scores if steer is None else steer(ids, scores)

        return checked

    def listen(self, seen: Sequence[Any], wordings: Sequence[Wording]) -> Tensor | None:
        """Scores [wordings, boxes] from a listener that was trained with it, if it has one."""
        return None

    def steps(self, seen: Sequence[Any]) -> Steps:
        """Empty sentences. For a speaker that has `STEPS`."""
        raise NotImplementedError

    def read_encoder(
        self, seen: Sequence[Any], reader: EncoderReader
    ) -> Iterator[tuple[Packing, list[Tensor]]]:
        """For a few rows at a time: their packing, from the longest layout of all, and what
        `reader` makes of each layer. For a speaker that has `ENCODER`.
        """
        raise NotImplementedError

    def read_whole(self, seen: Any, wording: Wording, observer: Observer) -> None:
        """One pass over prompt and answer. For a speaker that has `CHAIN` and no encoder."""
        raise NotImplementedError

    def without(self, seen: Any, hidden: np.ndarray) -> Seen:
        """With the positions of a mask hidden too. For a speaker that has `MASKING`."""
        raise NotImplementedError

    def from_baseline(self, seen: Any, wording: Wording) -> Blend:
        """The baseline says nothing of any box, and differs from the input within the partitions
        alone. For a speaker that has `GRADIENTS`.
        """
        raise NotImplementedError

    def sharing(self) -> AbstractContextManager[object]:
        """Meanwhile the same boxes are seen several times, so work on their views is kept."""
        return nullcontext()

    def kept_crops(self, backbone: Any) -> KeptViews | None:
        """If it sees a target as `backbone` does: where it keeps what it saw from now on."""
        return None

    def prompted(self, prompt: str) -> "Speaker | None":
        """The same model under another prompt. None where it takes no prompt."""
        return None

    def neutral(self, seen: Any) -> Seen:
        """The same partitions at the same positions, before a request that is about no object."""
        raise NotImplementedError

    def reordered(self, prompt: str | None = None) -> "Speaker | None":
        """Itself with the pictures in the other order, as `prompt` has them if one is given. None
        where it has one picture, or was trained on one order.
        """
        return None

    def about(self) -> dict[str, Any]:
        """What outputs record of how it is run."""
        return {} if self.precision == "float32" else {"precision": self.precision}

    def forget(self) -> None:  # noqa: B027
        """Drop what it keeps between calls, since the model may have been changed."""

    def noisy_views(self, subject: Subject, conditions: Conditions) -> dict[str, Image.Image]:
        """Each view that has noise or is repainted, as it is received, padded to a square."""
        return {}

    def annotations(self, subject: Subject) -> Hashable:
        """What it sees of a referent besides picture and box."""
        return None

    def trained_images(self) -> set[str]:
        """As `image_key` names them. Empty if unknown."""
        return set()

    def save(self, folder: Path) -> None:
        raise NotImplementedError
