"""What a speaker has, which methods and decodings hold against what they need. Needs no torch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

from modeling_reg.model.styles import style_number

T = TypeVar("T")


class Ability(Enum):
    """Each value completes "It needs"."""

    WEIGHTS = "attention weights"  # `read` gives its observer a `Trace` of each "cross" block
    VALUES = "the values of attention"  # and those are `BlockTrace`s
    ENCODER = "an encoder"  # `read_encoder`, `Seen.received`, and traces of the kind "self"
    CHAIN = "attention that can be followed back to the input"  # by ENCODER, or else `read_whole`
    SUMS = "blocks whose output is the sum of what each position adds"  # no trace has a `gain`
    NEUTRAL = "a prompt whose request can be exchanged"  # `neutral`
    HIDING = "partitions that can be hidden"
    MASKING = "single tokens that can be hidden"  # `without`
    GRADIENTS = "gradients of its input tokens"  # `from_baseline`
    BEAMS = "beam search"
    STEPS = "each next word's probabilities"  # `steps`
    SLOTS = "the paper's decoder"  # traces of the kind "slots", under the original protocol


@dataclass(frozen=True)
class SpeakerInfo:
    partitions: tuple[str, ...]  # of every referent's layout, in order
    depth: Mapping[str, int]  # the layers of each side: "decoder", and "encoder" if there is one
    max_tokens: int
    has: Collection[Ability] = ()
    views: tuple[str, ...] = ()  # the partitions that take noise
    extra_partitions: tuple[str, ...] = ()  # those whose values a referent or a plugin gives
    styles: tuple[str, ...] = ()
    layerwise: bool = False  # decoder layer i reads encoder layer i, and not the last
    nouns_from_attention: bool = False  # a noun is what the last layer attends to, by design
    temperature: float = 1.0  # for sampling
    top_p: float = 1.0
    training_protocol: str = "default"
    partition_dropout: float = 0.0  # in training
    smallest_box_share: float = 0.0  # in training; 0 if unknown
    prompt: str | None = None  # its name, for a speaker that is prompted and answers in sentences
    boxes_at_once: int | None = None  # the most that should be seen and held at a time

    def lacks(self, needs: Collection[Ability]) -> list[Ability]:
        return [need for need in needs if need not in self.has]

    def in_parts(self, boxes: Sequence[T]) -> list[Sequence[T]]:
        step = self.boxes_at_once or max(len(boxes), 1)
        return [boxes[start : start + step] for start in range(0, len(boxes), step)]

    def style_for(self, style: str | None, dataset: str | None = None) -> str | None:
        """The style asked for, else the dataset's name if the speaker has it, else its first."""
        if style is not None:
            return self.styles[style_number(self.styles, style)]
        return dataset if dataset in self.styles else next(iter(self.styles), None)
