"""The base of every speaker: all that a model needs to answer and to get Shapley values.

Whatever else a speaker can do is a protocol of `abilities.py`. Needs no torch.
"""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from modeling_reg.core.errors import InputError
from modeling_reg.text.styles import style_number
from modeling_reg.text.tokenized import TokenizedText

if TYPE_CHECKING:
    import numpy as np
    from PIL import Image
    from torch import Tensor

    from modeling_reg.core.boxes import Box
    from modeling_reg.core.layout import PartitionLayout
    from modeling_reg.partitions.painting import Degradation
    from modeling_reg.speakers.stimuli import Stimulus

T = TypeVar("T")

Ability = type | UnionType
"""A protocol of `abilities.py`, or several of which any will do."""

LogitsHook = Callable[["Tensor", "Tensor"], "Tensor"]
"""The tokens generated so far [rows, 0 or more] and the next one's scores [rows, vocabulary] ->
new scores. It never sees a prompt. A referent's beams are consecutive rows.
"""

HIDE, REPAINT = "hide", "repaint"
"""The two ways of absence: a partition's tokens are masked, or its pixels are painted over."""

UNKNOWN = "unknown-"  # begins the fingerprint of a speaker that has been given none
MOST_TOKENS = 512  # of an answer
DRIFT = 0.1  # of all probability: more than rounding moves between two passes, even in bfloat16
LEAST_BYTES = 1 << 20  # for a model's inputs, which may be objects that do not tell their size


@dataclass(frozen=True)
class SpeakerInfo:
    partitions: tuple[str, ...]  # of its layout for a box, in order
    depth: Mapping[str, int]  # the layers of each side: "decoder", and "encoder" if there is one
    max_tokens: int
    layers_without_attention: tuple[int, ...] = field(default=(), kw_only=True)  # of the decoder
    views: tuple[str, ...] = ()  # the partitions whose pixels can be degraded
    extra_partitions: tuple[str, ...] = ()  # those whose values a referent or a plugin gives
    styles: tuple[str, ...] = ()
    takes_questions: bool = False  # and so items without a box, or with several pictures
    takes_requests: bool = False  # a question about a box can say how it is to be described
    absence: str = HIDE  # of a user's regions by default; `REPAINT` where hiding cannot work
    only_repaints: bool = False  # it has no tokens to hide, and its layouts are nominal
    blacks_out: bool = False  # target and context share a picture, and are hidden in its pixels
    layerwise: bool = False  # decoder layer i reads encoder layer i, and not the last
    nouns_from_attention: bool = False  # a noun is what the last layer attends to, by design
    answers_in_sentences: bool = False  # the phrase that refers has to be found within them
    slow_methods: tuple[str, ...] = ()  # which `--method all` leaves out
    temperature: float = 1.0  # for sampling
    top_p: float = 1.0
    training_protocol: str = "default"
    partition_dropout: float = 0.0  # in training
    smallest_box_share: float = 0.0  # in training; 0 if unknown
    max_batch_size: int | None = None  # the most boxes that should be encoded and held at a time

    def batches(self, boxes: Sequence[T]) -> list[Sequence[T]]:
        step = self.max_batch_size or max(len(boxes), 1)
        return [boxes[start : start + step] for start in range(0, len(boxes), step)]

    def style_for(self, style: str | None, dataset: str | None = None) -> str | None:
        """The style asked for, else the dataset's name if the speaker has it, else its first."""
        if style is not None:
            return self.styles[style_number(self.styles, style)]
        return dataset if dataset in self.styles else next(iter(self.styles), None)


@dataclass(frozen=True)
class EncodingOptions:
    """All that changes an encoding, apart from the referent."""

    style: str | None = None
    hide: tuple[str, ...] = ()
    degradations: tuple[Degradation, ...] = ()  # `absence.encode` applies them to the photograph
    seed: int = 0
    attention: bool = False  # its weights will be read out
    original: bool = False  # and as the authors' code does
    absence: str | None = None  # as the user asked for it; `absence.encode` follows it


@dataclass(eq=False)
class Encoding:
    """One box as a model's input. A family adds fields for the work that it wants to keep."""

    layout: PartitionLayout
    visible: np.ndarray  # [positions], bool
    received: Tensor | None = field(default=None, kw_only=True)
    """Under `attention`, the encoder's weights [layers, heads, positions], mean over queries."""
    unsure_of_kind: bool = field(default=False, kw_only=True)

    @property
    def nbytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for value in vars(self).values())


@dataclass(eq=False)
class NominalEncoding(Encoding):
    """Its layout (`nominal.py`) is divided already, and its model reads only `inputs`."""

    inputs: Any  # what `Speaker.prepare` gave

    @property
    def nbytes(self) -> int:
        return max(_nbytes(self.inputs), LEAST_BYTES)


def _nbytes(value: Any) -> int:
    if isinstance(value, Mapping):
        value = [*value.values()]
    if isinstance(value, list | tuple):
        return sum(map(_nbytes, value))
    return getattr(value, "nbytes", 0)


class Speaker:
    """The base class for wrapping a model of your own. See docs/how-to/own-model.md.

    Set `eos_token_id`, and write `prepare`, `logits`, `text_to_ids` and `ids_to_text`.

    Attributes:
        eos_token_id: The token that ends an answer. It and any final punctuation count in no mean.
        unk_token_id: An answer with this token is flagged `unknown_words`.
        max_images, max_tokens: The most images of an item, 1, and tokens of an answer, 512.
        name: What reports call the model. By default the class's name.
        fingerprint: Runs with the same text here count as runs of one model. By default it is new
            each time, so set it only if you change it whenever the weights or the code change.
    """

    # The rest of the package calls `encode`, `tokenize`, `generate` and `log_probs`, which are
    # built on those four. A family that knows its model's tokens replaces these, and `info`.
    # A method that takes `encodings` has one for each row, and may have the same in several.

    eos_token_id: int
    unk_token_id: int | None = None
    max_images = 1
    max_tokens = MOST_TOKENS
    precision = "float32"  # as outputs name it, with any quantisation of the weights
    unsupported: Collection[type] = ()  # abilities of its family that this model lacks
    _is_probed = False

    def prepare(self, images: list[Image.Image], question: str | None, box: Box | None) -> Any:
        """Return whatever `logits` needs of an item, on your model's device.

        `box` is x, y, width and height in pixels. For Shapley values it is called again for each
        coalition, with parts of the images repainted and words cut out of the question, which may
        leave "".
        """
        raise self._lacks("prepare(self, images, question, box)")

    def logits(self, inputs: Any, ids: list[int]) -> Tensor:
        """[len(ids) + 1, vocabulary]: row i scores the token after the answer's `ids[:i]`."""
        raise self._lacks("logits(self, inputs, ids)")

    def text_to_ids(self, text: str) -> list[int]:
        """An answer's tokens, without a start or an end."""
        raise self._lacks("text_to_ids(self, text)")

    def ids_to_text(self, ids: list[int]) -> str:
        """The text of those tokens."""
        raise self._lacks("ids_to_text(self, ids)")

    @cached_property
    def name(self) -> str:
        return type(self).__name__

    @cached_property
    def fingerprint(self) -> str:
        """Differs between two speakers unless they give the same results. No digest of weights
        would cover all that a subclass's code reads, so by default it equals no other.
        """
        return UNKNOWN + uuid.uuid4().hex[:8]

    @property
    def info(self) -> SpeakerInfo:
        return SpeakerInfo(
            partitions=("target", "context"),
            depth={"decoder": 1},
            max_tokens=self.max_tokens,
            views=("target", "context"),
            takes_questions=True,
            absence=REPAINT,
            only_repaints=True,
        )

    def encode(self, stimuli: Sequence[Stimulus], options: EncodingOptions) -> Sequence[Encoding]:
        """The costly part, done once. Callers use `absence.encode`, which divides the layout into
        a user's partitions, and leaves in `options` only what the speaker must do itself.
        """
        import numpy as np

        from modeling_reg.speakers.nominal import nominal_layout

        encodings = []
        for stimulus in stimuli:
            if len(stimulus.pictures) > self.max_images:
                raise InputError(
                    f"An item has {len(stimulus.pictures)} pictures, and {self.name} takes "
                    f"{self.max_images} (its max_images). Paste them into one, or give fewer."
                )
            images = [picture.image.copy() for picture in stimulus.pictures]  # it may draw on them
            box, layout = stimulus.box if stimulus.has_box else None, nominal_layout(stimulus)
            inputs = self.prepare(images, stimulus.question, box)
            encodings.append(NominalEncoding(layout, np.ones(layout.length, dtype=bool), inputs))
        return encodings

    def tokenize(self, text: str, truncate: bool = False) -> TokenizedText:
        """With its end. Too long a text is refused, or with `truncate` cut off."""
        text = text.strip()
        ids = self._ids(text)
        if self._end in ids:
            raise InputError(
                f"{self.name}.text_to_ids gives the end token for {text!r:.60}. It must add none, "
                "and the text must hold none."
            )
        self._ids("")  # which shows a start token that it adds
        if len(ids) >= self.max_tokens and not truncate:
            raise InputError(f"An expression may have {self.max_tokens - 1} tokens. Shorten it.")
        kept = ids[: self.max_tokens]
        sentence = TokenizedText.encoded(text, kept, self._ids, self._end, self.max_tokens)
        return replace(sentence, has_unknown=self.unk_token_id in kept)

    def generate(
        self, encodings: Sequence[Any], max_new_tokens: int, logits_hook: LogitsHook | None = None
    ) -> list[TokenizedText]:
        """Greedy search. Sampling and pragmatic decoding are a `logits_hook`."""
        import torch

        ids, ends = torch.zeros(len(encodings), 0, dtype=torch.long), self._ends
        scores = [torch.empty(0)] * len(encodings)
        running = set(range(len(encodings)))
        while running and ids.shape[1] < max_new_tokens:
            for row in running:  # a row that has ended keeps its scores, and is cut off below
                scores[row] = self._scores(encodings[row].inputs, ids[row].tolist())[-1].cpu()
            table = logits_hook(ids, torch.stack(scores)) if logits_hook else torch.stack(scores)
            ids = torch.cat([ids, table.argmax(1, keepdim=True)], dim=1)
            running = {row for row in running if ids[row, -1].item() not in ends}
        return [self._spelled(row) for row in ids.tolist()]

    def log_probs(self, encodings: Sequence[Any], sentences: Sequence[TokenizedText]) -> Tensor:
        """Teacher forcing: each token's log-probability [rows, tokens], and 0 past a row's end."""
        import torch

        table = torch.zeros(len(sentences), max(len(sentence.ids) for sentence in sentences))
        for row, encoding, sentence in zip(table, encodings, sentences, strict=True):
            ids = sentence.ids
            scores = self._scores(encoding.inputs, ids[:-1], max(ids))
            row[: len(ids)] = scores[range(len(ids)), ids].cpu()
            if row.isinf().any():
                raise InputError(
                    f"{self.name}.logits gives a token of {sentence.text!r:.60} the score -inf, so "
                    "no Shapley value of it is finite. Bar no token that is to be read out."
                )
        return table

    def _scores(self, inputs: Any, ids: list[int], highest: int = 0) -> Tensor:
        """`logits`, checked, as log-probabilities. `highest` is an id that must have a column."""
        import torch

        with torch.no_grad():
            logits = self.logits(inputs, list(ids))
        is_tensor = isinstance(logits, torch.Tensor) and logits.is_floating_point()
        if not (is_tensor and logits.ndim == 2 and len(logits) == len(ids) + 1):
            given = list(logits.shape) if is_tensor else getattr(logits, "dtype", type(logits))
            raise InputError(
                f"{self.name}.logits gives {given} for {len(ids)} ids. It must give a tensor of "
                f"floats [{len(ids) + 1}, vocabulary]: a row for the first token, and one after "
                "each id."
            )
        if (highest := max(highest, self._end)) >= logits.shape[1]:
            raise InputError(
                f"{self.name}.logits scores {logits.shape[1]} tokens, and there is the id "
                f"{highest}. Check text_to_ids and eos_token_id."
            )
        scores = check_finite(self, logits.detach().float().log_softmax(1), allow_barred=True)
        if ids and not self._is_probed:
            if (scores[0].exp() - self._scores(inputs, [])[0].exp()).abs().sum() / 2 > DRIFT:
                raise InputError(
                    f"The first row of {self.name}.logits changes with the ids that follow. Row i "
                    "may see only ids[:i]: check the causal mask, and that dropout is off."
                )
            self._is_probed = True
        return scores

    def _ids(self, text: str) -> list[int]:
        ids = self.text_to_ids(text)
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        if not (isinstance(ids, list) and all(isinstance(n, int) and n >= 0 for n in ids)):
            raise InputError(
                f"{self.name}.text_to_ids gives {ids!r:.60}. It must give a flat list of ids."
            )
        if bool(ids) != bool(text):
            raise InputError(
                f"{self.name}.text_to_ids gives {ids!r:.60} for {text!r:.60}. It must give tokens "
                "for any word, and add no start or end of its own."
            )
        return ids

    def _spelled(self, ids: list[int]) -> TokenizedText:
        """Of generated tokens, up to the first end."""
        count = next((place for place, token in enumerate(ids) if token in self._ends), len(ids))
        texts = [self.ids_to_text(ids[:length]) for length in range(1, count + 1)]
        if not all(isinstance(text, str) for text in texts):
            raise InputError(f"{self.name}.ids_to_text gives {texts[-1]!r:.60}. It must give text.")
        return TokenizedText.decoded(texts, ids[: count + 1])

    @property
    def _end(self) -> int:
        if not isinstance(end := getattr(self, "eos_token_id", None), int) or end < 0:
            raise InputError(f"Set {self.name}.eos_token_id to the id that ends an answer.")
        return end

    @property
    def _ends(self) -> list[int]:
        return [self._end]

    def _lacks(self, method: str) -> InputError:
        return InputError(f"{self.name} lacks the method {method}. Write it.")

    def supports(self, ability: Ability) -> bool:
        protocols = get_args(ability) or [ability]
        return any(isinstance(self, kind) and kind not in self.unsupported for kind in protocols)

    # What outputs record of a speaker. The defaults suit a model without settings or a history.

    @property
    def model_fingerprint(self) -> str:
        """Of the network alone, which under other settings is still the same judge or seed."""
        return self.fingerprint

    @property
    def prompt_name(self) -> str | None:
        """None unless it is prompted."""
        return None

    def about(self) -> dict[str, Any]:
        """How it is run."""
        return {"precision": self.precision}

    def trained_images(self) -> set[str]:
        """As `image_key` names them. Empty if unknown."""
        return set()


def check_finite(speaker: Speaker, scores: Tensor, allow_barred: bool = False) -> Tensor:
    """Gives `scores` back, or refuses. A token that may not be said has a score of −∞."""
    if ((scores if allow_barred else scores.abs()) < math.inf).all():
        return scores
    arithmetic = speaker.precision.rpartition("-")[2]  # after the name of any quantisation
    cause = "Its weights are damaged or its training diverged. Choose another model."
    if arithmetic == "float16":
        cause = "It overflows float16. Use --precision bfloat16 or float32."
    elif arithmetic in ("bfloat16", "int8"):
        cause = f"Try --precision float32. If that fails too, {cause[0].lower()}{cause[1:]}"
    raise InputError(f"{speaker.name} gives log-probabilities that are not finite. {cause}")


def with_finite_check(speaker: Speaker, logits_hook: LogitsHook | None) -> LogitsHook:
    """From NaN, a search would pick the first token."""

    def checked(ids: Tensor, scores: Tensor) -> Tensor:
        check_finite(speaker, scores, allow_barred=True)
        return scores if logits_hook is None else logits_hook(ids, scores)

    return checked
