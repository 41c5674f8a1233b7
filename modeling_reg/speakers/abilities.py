"""What a speaker can do beyond its base: a protocol for each ability. Needs no torch.

Methods, decodings and options list the abilities that they need, and `Settings.fitted` refuses by
name what a speaker does not support. Code behind that check takes the ability for granted.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from modeling_reg.speakers.base import Ability, Encoding, EncodingOptions, LogitsHook, Speaker

if TYPE_CHECKING:
    import numpy as np
    from PIL import Image
    from torch import Tensor

    from modeling_reg.core.packing import Packing
    from modeling_reg.speakers.stimuli import Stimulus
    from modeling_reg.speakers.traces import EncoderReader, Observer
    from modeling_reg.speakers.view_cache import ViewCache
    from modeling_reg.text.tokenized import TokenizedText

Interpolation = Callable[["Tensor"], "Tensor"]
"""How far each input token has come from its baseline [rows, positions], from 0 to 1 -> one
sentence's log-probabilities [rows, tokens], with their gradients.
"""


# For decoding.


@runtime_checkable
class BeamSearch(Protocol):
    def beam_search(
        self,
        encodings: Sequence[Any],
        max_new_tokens: int,
        logits_hook: LogitsHook | None = None,
        **options: Any,
    ) -> list[list[TokenizedText]]:
        """Each row's best expressions, best first. It draws nothing at random.

        `options` are `num_beams`, `num_return_sequences` and others of transformers' `generate`.
        """


class DecodingState(Protocol):
    """Sentences that grow a token at a time."""

    log_probs: Tensor  # [rows, vocabulary], of the next token

    def advance(self, ids: Tensor, order: Tensor | None = None) -> None:
        """Row i becomes row `order[i]`, which has the same encoding, and gets `ids[i]`."""


@runtime_checkable
class Stepwise(Protocol):
    def start_decoding(self, encodings: Sequence[Any]) -> DecodingState:
        """Empty sentences."""


@runtime_checkable
class JointListener(Protocol):
    def listen(self, encodings: Sequence[Any], sentences: Sequence[TokenizedText]) -> Tensor:
        """Scores [sentences, boxes] from a listener that was trained with the speaker."""


# For attribution.


@runtime_checkable
class AttentionWeights(Protocol):
    def trace_weights(
        self, encodings: Sequence[Any], sentences: Sequence[TokenizedText], observer: Observer
    ) -> Tensor:
        """`log_probs`, showing the observer a `Trace` of each "cross" block."""


@runtime_checkable
class AttentionValues(Protocol):
    def trace_values(
        self, encodings: Sequence[Any], sentences: Sequence[TokenizedText], observer: Observer
    ) -> Tensor:
        """As `trace_weights`, with `BlockTrace`s."""


@runtime_checkable
class AdditiveBlocks(AttentionValues, Protocol):
    """No trace has a `gain`. A model whose traces do lists this as `unsupported`."""


@runtime_checkable
class EncoderTraces(Protocol):
    """Such a speaker also fills `Encoding.received`, and traces its decoder's "self" blocks."""

    def trace_encoder(
        self, encodings: Sequence[Any], reader: EncoderReader
    ) -> Iterator[tuple[Packing, list[Tensor]]]:
        """For a few rows at a time: their packing, from the longest layout of all, and what
        `reader` makes of each layer.
        """


@runtime_checkable
class PromptTraces(Protocol):
    def trace_prompt(
        self, encoding: Any, sentence: TokenizedText, observer: Observer, values: bool
    ) -> None:
        """One pass of a decoder-only model over prompt and answer, with "whole" traces."""


InputTraces = EncoderTraces | PromptTraces


@runtime_checkable
class OriginalProtocol(Protocol):
    def trace_slots(
        self, encodings: Sequence[Any], sentences: Sequence[TokenizedText], observer: Observer
    ) -> None:
        """Cross-attention as the paper's code reads it, in traces of the kind "slots"."""


@runtime_checkable
class TokenMasking(Protocol):
    def hide_tokens(self, encoding: Any, hidden: np.ndarray) -> Encoding:
        """With the positions of a mask hidden too."""

    def log_probs_hiding(
        self,
        encodings: Sequence[Any],
        sentences: Sequence[TokenizedText],
        hidden: Sequence[np.ndarray],
    ) -> Tensor:
        """`log_probs` after `hide_tokens` with each row's mask, for many rows at once."""


@runtime_checkable
class InputGradients(Protocol):
    def from_baseline(self, encoding: Any, sentence: TokenizedText) -> Interpolation:
        """The baseline says nothing of any box, and differs from the input within the partitions
        alone.
        """


@runtime_checkable
class NeutralRequest(Protocol):
    def neutral(self, encoding: Any) -> Encoding:
        """Its undivided layout at the same positions, before a request about no object."""


DESCRIPTIONS: dict[Ability, str] = {  # each completes "It needs"
    BeamSearch: "beam search",
    Stepwise: "each next word's probabilities",
    AttentionWeights: "attention weights",
    AttentionValues: "the values of attention",
    AdditiveBlocks: "blocks whose output is the sum of what each position adds",
    InputTraces: "attention that can be followed back to the input",
    OriginalProtocol: "the paper's decoder",
    TokenMasking: "single tokens that can be hidden",
    InputGradients: "gradients of its input tokens",
    NeutralRequest: "a prompt whose request can be exchanged",
}


# Used where a speaker has them, and never demanded.


@runtime_checkable
class Served(Protocol):
    """It has no probabilities, so nothing can be read out."""

    def draw(
        self, encodings: Sequence[Any], max_new_tokens: int, count: int, seed: int
    ) -> list[list[TokenizedText]]:
        """Each row's greedy answer, and then sampled ones."""


@runtime_checkable
class Prompted(Protocol):
    def with_prompt(self, prompt: str) -> Speaker: ...

    def prompt_for(self, stimulus: Stimulus) -> str:
        """The template that an item gets. Refuses one that does not fit the prompt."""

    def reordered(self, prompt: str | None = None) -> Speaker | None:
        """Itself with the pictures in the other order, as `prompt` has them if one is given. None
        where it has one picture, or was trained on one order.
        """


@runtime_checkable
class AlteredViews(Protocol):
    def altered_views(self, stimulus: Stimulus, options: EncodingOptions) -> dict[str, Image.Image]:
        """Each view that the speaker repaints itself, as it is received, padded to a square."""


@runtime_checkable
class ReadsAnnotations(Protocol):
    def annotations(self, stimulus: Stimulus) -> Hashable:
        """What it encodes of a referent besides picture and box, for the key of a cache."""


@runtime_checkable
class ViewCaching(Protocol):
    def caching_views(self) -> AbstractContextManager[object]:
        """Meanwhile a view that was encoded before does not go through the backbone again."""

    def crop_cache(self, backbone: Any) -> ViewCache | None:
        """If it encodes a target as `backbone` does: where it keeps its features from now on."""


def caching_views(speaker: Speaker) -> AbstractContextManager[object]:
    """For a block in which the same boxes are encoded several times."""
    return speaker.caching_views() if isinstance(speaker, ViewCaching) else nullcontext()


@runtime_checkable
class Pretrained(Protocol):
    """A model of transformers, whose own objects the pipeline shows."""

    model: Any
    processor: Any
    compute_precision: str  # the value of `--precision` that it runs under

    def clear_caches(self) -> None:
        """Drop what it keeps between calls, since the model may have been changed."""

    def save(self, folder: Path) -> None: ...
