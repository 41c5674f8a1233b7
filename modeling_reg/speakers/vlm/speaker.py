"""A prompted vision-language model as a speaker."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from modeling_reg.checkpoints.adapters import (
    Adapter,
    AdapterTraining,
    Prompting,
    new_model_folder,
    save_prompted,
)
from modeling_reg.core.boxes import pixel_corners
from modeling_reg.core.errors import InputError
from modeling_reg.core.thumbnails import partition_views
from modeling_reg.speakers.abilities import (
    AdditiveBlocks,
    AlteredViews,
    AttentionWeights,
    BeamSearch,
    InputGradients,
    Interpolation,
    NeutralRequest,
    Pretrained,
    Prompted,
    PromptTraces,
    Stepwise,
    TokenMasking,
)
from modeling_reg.speakers.base import (
    HIDE,
    REPAINT,
    EncodingOptions,
    LogitsHook,
    Speaker,
    SpeakerInfo,
    check_finite,
    with_finite_check,
)
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.precision.arithmetic import Arithmetic, precision_of, reported_precision
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.speakers.traces import Observer, Trace
from modeling_reg.speakers.vlm.coalitions import Row, can_pack, packed_log_probs
from modeling_reg.speakers.vlm.encoding import Prefill, VlmEncoding, interpolation
from modeling_reg.speakers.vlm.fingerprint import model_fingerprint, setup_fingerprint
from modeling_reg.speakers.vlm.inputs import PromptProcessor, paint
from modeling_reg.speakers.vlm.passes import CachedBatch, forward, run_generate, unscaled_tokens
from modeling_reg.speakers.vlm.prompts import Prompt, read_prompt
from modeling_reg.speakers.vlm.tracing import (
    PROBED,
    attention_layers,
    decoder_of,
    joined,
    supported_abilities,
    traced,
)
from modeling_reg.text.tokenized import TokenizedText

logger = logging.getLogger(__name__)

MOST_TOKENS = 512  # of an answer
ROWS_PER_PASS = 8  # each has a copy of its prompt's keys
ACCELERATOR_BOXES = 4


class VlmSpeaker(
    Speaker, BeamSearch, Stepwise, AttentionWeights, AdditiveBlocks, PromptTraces, TokenMasking,
    InputGradients, NeutralRequest, Prompted, AlteredViews, Pretrained,
):  # fmt: skip
    def __init__(
        self,
        model: Any,
        processor: Any,
        prompt: Prompt,
        for_calls: Mapping[str, Any],
        options: SpeakerOptions,
        name: str | None = None,
        commit: str | None = None,
    ) -> None:
        """`for_calls` are those processor options that go to each call of the processor."""
        if model.training:  # a borrowed model is not, and its layers may act on `eval()`
            model.eval()
        self.model, self.processor, self.name = model, processor, name or model.name_or_path
        if model.device.type == "cuda":  # else convolutions keep only ten bits of each number
            torch.backends.cudnn.allow_tf32 = False
        self.commit, self.processor_options = commit, dict(options.processor_options or {})
        self.adapter: Adapter | None = None  # whose weights have been merged into the model
        self.unsupported = PROBED - supported_abilities(model)
        layers, attending = (
            range(model.config.get_text_config().num_hidden_layers),
            attention_layers(decoder_of(model)),
        )
        self._without_attention = tuple(layer for layer in layers if layer not in attending)
        prompt_processor = PromptProcessor(model, processor, prompt, for_calls)
        self.compute_precision = precision_of(model, options.precision)[0]
        self.precision = reported_precision(model, self.compute_precision)
        arithmetic = Arithmetic(self.compute_precision)  # also of half weights: it lays them out
        self.prefill = Prefill(model, prompt_processor, arithmetic, cached=self.supports(Stepwise))
        if not prompt.shows_the_box:
            logger.warning(
                "the prompt does not show the box, so all boxes of a picture get the same "
                "words. Add {location}, or use {marked}."
            )
        if prompt_processor.chat.moves_pictures and any(
            prompt.texts[: prompt.slots.index(prompt.pictures[-1]) + 1]
        ):
            logger.warning(
                f"the chat template of {self.name} puts all pictures before the text, so "
                "the prompt's labels do not stand beside them."
            )

    @property
    def prompt(self) -> Prompt:
        return self.prefill.prompt_processor.prompt

    @property
    def prompt_name(self) -> str:
        return self.prompt.name

    @property
    def info(self) -> SpeakerInfo:
        names = self.prompt.partitions
        can_pad = self.prefill.cached and math.isinf(unscaled_tokens(self.model))
        is_batched = self.model.device.type != "cpu" and can_pad
        return SpeakerInfo(
            partitions=names,
            depth={"decoder": self.model.config.get_text_config().num_hidden_layers},
            layers_without_attention=self._without_attention,
            max_tokens=MOST_TOKENS,
            views=tuple(name for name in names if name != "location"),
            partition_dropout=self._training.partition_dropout,
            smallest_box_share=self._training.smallest_box_share,
            takes_questions=True,
            takes_requests=self.prompt.takes_question and not self._training.prompt,
            absence=HIDE if self.prefill.prompt_processor.family.grid else REPAINT,
            blacks_out=self.prompt.shows_whole,
            answers_in_sentences=True,
            slow_methods=("gradient",),  # tens of times as long as all others together
            max_batch_size=ACCELERATOR_BOXES if is_batched else 1,
        )

    @property
    def _training(self) -> AdapterTraining:
        return self.adapter.training if self.adapter else AdapterTraining()

    def trained_images(self) -> set[str]:
        return self.adapter.training_images() if self.adapter else set()

    @cached_property
    def model_fingerprint(self) -> str:
        return model_fingerprint(self.model)

    @cached_property
    def fingerprint(self) -> str:
        of_setup = setup_fingerprint(self.model_fingerprint, self.prefill.prompt_processor)
        return self.prefill.tower.arithmetic.marked(of_setup)

    def about(self) -> dict[str, Any]:
        return {
            "prompt": self.prompt.template,
            "prompt_name": self.prompt.name,
            "reverses_safely": self.prompt.reverses_safely,
            "family": self.model.config.model_type,
            "revision": self.commit,
            "precision": self.precision,
            "processor_options": self.processor_options,
        }

    def reordered(self, prompt: str | None = None) -> "VlmSpeaker | None":
        if prompt is None and self._training.prompt == self.prompt.template:
            return None
        other = self.prompt.reversed() if prompt is None else read_prompt(prompt)
        if other is None:
            return None
        if other.pictures == self.prompt.pictures or sorted(other.slots) != sorted(
            self.prompt.slots
        ):
            raise InputError(
                "--reversed-prompt must have the placeholders of --prompt, with the pictures in "
                "another order."
            )
        return self._under(other)

    def with_prompt(self, prompt: str) -> "VlmSpeaker":
        return self._under(read_prompt(prompt))

    def prompt_for(self, stimulus: Stimulus) -> str:
        return self.prefill.prompt_processor.for_item(stimulus).prompt.template

    def _under(self, prompt: Prompt) -> "VlmSpeaker":
        twin, options = copy(self), self.prefill.prompt_processor.options
        vars(twin).pop("fingerprint", None)
        twin.prefill = copy(self.prefill)  # with the same tower, which knows the pictures by then
        twin.prefill.prompt_processor = PromptProcessor(self.model, self.processor, prompt, options)
        return twin

    def clear_caches(self) -> None:
        self.prefill.tower.kept.clear()
        self.prefill.tower.arithmetic.drop_edited()
        self.prefill.prefix_cache.kept.clear()

    def encode(self, stimuli: Sequence[Stimulus], options: EncodingOptions) -> list[VlmEncoding]:
        with running():
            return [self.prefill.encode(stimulus, options) for stimulus in stimuli]

    def neutral(self, encoding: VlmEncoding) -> VlmEncoding:
        with running():
            return self.prefill.neutral(encoding)

    def hide_tokens(self, encoding: VlmEncoding, hidden: np.ndarray) -> VlmEncoding:
        with running():
            return self.prefill.showing(encoding, encoding.visible & ~hidden)

    def from_baseline(self, encoding: VlmEncoding, sentence: TokenizedText) -> Interpolation:
        with running():
            log_probs = running(learning=True)(interpolation(self.prefill, encoding, sentence.ids))
        return lambda amounts: check_finite(self, log_probs(amounts))

    def generate(
        self,
        encodings: Sequence[VlmEncoding],
        max_new_tokens: int,
        logits_hook: LogitsHook | None = None,
    ) -> list[TokenizedText]:
        return [best for (best,) in self.beam_search(encodings, max_new_tokens, logits_hook)]

    def beam_search(
        self,
        encodings: Sequence[VlmEncoding],
        max_new_tokens: int,
        logits_hook: LogitsHook | None = None,
        **options: Any,
    ) -> list[list[TokenizedText]]:
        prompt_processor, states = (
            self.prefill.prompt_processor,
            [encoding.state for encoding in encodings],
        )
        options["max_new_tokens"] = max_new_tokens
        with running():
            rows = run_generate(
                self.model,
                states,
                prompt_processor.chat.ends,
                with_finite_check(self, logits_hook),
                **options,
            )
        answers, each = (
            [prompt_processor.tokens.generated(r, prompt_processor.chat.ends) for r in rows],
            len(rows) // len(encodings),
        )
        return [answers[start : start + each] for start in range(0, len(answers), each)]

    def tokenize(self, text: str, truncate: bool = False) -> TokenizedText:
        chat, tokens = self.prefill.prompt_processor.chat, self.prefill.prompt_processor.tokens
        sentence = tokens.given(text, chat.lead, chat.ends[0], MOST_TOKENS)
        if not (sentence.has_end or truncate):
            raise InputError(f"An expression may have {MOST_TOKENS - 1} tokens. Shorten it.")
        return sentence

    def log_probs(
        self, encodings: Sequence[VlmEncoding], sentences: Sequence[TokenizedText]
    ) -> Tensor:
        nothing = [np.zeros_like(encoding.visible) for encoding in encodings]
        return self.log_probs_hiding(encodings, sentences, nothing)

    def log_probs_hiding(
        self,
        encodings: Sequence[VlmEncoding],
        sentences: Sequence[TokenizedText],
        hidden: Sequence[np.ndarray],
    ) -> Tensor:
        by_row: dict[int, Tensor] = {}
        is_packable = self.prefill.prompt_processor.family.packable and not (
            self.model.is_remote_code()
            or getattr(self.model.config.get_text_config(), "use_bidirectional_attention", None)
        )
        with running():
            for encoding in dict.fromkeys(encodings):
                numbers = [number for number, other in enumerate(encodings) if other is encoding]
                numbers.sort(key=lambda n: (hidden[n].tobytes(), len(sentences[n].ids)))
                rows = [Row(encoding.visible & ~hidden[n], sentences[n].ids) for n in numbers]
                if is_packable and can_pack(self.model, encoding.state, rows):
                    log_probs = packed_log_probs(self.model, encoding.state, rows)
                else:
                    log_probs = self._mask_by_mask(encoding, rows)
                by_row.update(zip(numbers, log_probs, strict=True))
        return check_finite(self, pad_sequence([by_row[row] for row in sorted(by_row)], True))

    def _mask_by_mask(self, encoding: VlmEncoding, rows: Sequence[Row]) -> Iterator[Tensor]:
        """For a model whose layers make masks of their own, or heed none."""
        step = ROWS_PER_PASS if self.prefill.cached else 1
        for _, group in groupby(rows, lambda row: row.visible.tobytes()):
            (visible, *_), answers = zip(*group, strict=True)
            shown = encoding
            if not np.array_equal(visible, encoding.visible):
                if len(answers) == 1:
                    logits = self.prefill.logits_showing(encoding, visible, answers[0])
                    if logits is not None:
                        yield _chosen(logits, torch.tensor(answers))[0]
                        continue
                shown = self.prefill.showing(encoding, visible)
            for start in range(0, len(answers), step):
                yield from self.answer_log_probs(shown, [*answers[start : start + step]])

    def trace_weights(
        self,
        encodings: Sequence[VlmEncoding],
        sentences: Sequence[TokenizedText],
        observer: Observer,
    ) -> Tensor:
        return self._trace(encodings, sentences, observer, values=False)

    def trace_values(
        self,
        encodings: Sequence[VlmEncoding],
        sentences: Sequence[TokenizedText],
        observer: Observer,
    ) -> Tensor:
        return self._trace(encodings, sentences, observer, values=True)

    def _trace(
        self,
        encodings: Sequence[VlmEncoding],
        sentences: Sequence[TokenizedText],
        observer: Observer,
        values: bool,
    ) -> Tensor:
        """A row at a time, and then each layer's traces together."""
        decoder, log_probs = decoder_of(self.model), []
        traces: list[list[Trace]] = [[] for _ in encodings]
        with running():
            for encoding, sentence, layers in zip(encodings, sentences, traces, strict=True):
                ids = torch.tensor([sentence.ids], device=self.model.device)
                batch, count = CachedBatch(self.model, [encoding.state]), ids.shape[1]
                kept = encoding.state.extended(sentence.ids[:-1]).visible | self.prefill.cached
                with traced(decoder, batch.cache, layers.append, "cross", count, values, kept):
                    log_probs.append(_chosen(batch.feed(ids[:, :-1]), ids)[0])
        for layer in zip(*traces, strict=True):
            observer(joined(layer))
        return check_finite(self, pad_sequence(log_probs, batch_first=True))

    def answer_log_probs(self, encoding: VlmEncoding, answers: list[list[int]]) -> list[Tensor]:
        """Of each answer's tokens, from one run of the prompt. Without its keys, one at a time."""
        model, state = self.model, encoding.state
        # A shorter answer is filled up with its last token, which no earlier query sees.
        longest = max(map(len, answers))
        ids = torch.tensor(
            [answer + answer[-1:] * (longest - len(answer)) for answer in answers]
        ).to(model.device)
        if state.keys is None:
            whole = state.only(state.visible).extended(answers[0][:-1])
            logits = forward(model, whole.inputs(model.device), None, longest)
        else:
            logits = CachedBatch(model, [state] * len(answers)).feed(ids[:, :-1])
        return [
            row[: len(answer)] for row, answer in zip(_chosen(logits, ids), answers, strict=True)
        ]

    def trace_prompt(
        self, encoding: VlmEncoding, sentence: TokenizedText, observer: Observer, values: bool
    ) -> None:
        whole, cache = encoding.state.extended(sentence.ids[:-1]), DynamicCache()
        watch = traced(decoder_of(self.model), cache, observer, "whole", len(whole.ids), values)
        with running(), watch:
            forward(self.model, whole.inputs(self.model.device), cache, 1)

    def start_decoding(self, encodings: Sequence[VlmEncoding]) -> CachedBatch:
        stack = CachedBatch(self.model, [encoding.state for encoding in encodings])
        stack.advance(stack.ids[:, :0])
        return stack

    def altered_views(self, stimulus: Stimulus, options: EncodingOptions) -> dict[str, Image.Image]:
        if not (repainted := options.hide if self.prompt.shows_whole else ()):
            return {}
        image = stimulus.picture.image
        image = paint("image", image, pixel_corners(stimulus.box, *image.size), repainted)
        processed = self.prefill.prompt_processor.for_item(stimulus)(image, stimulus.box)
        views = partition_views(image, processed.layout)
        return {name: view for name, view in views.items() if name in repainted}

    def save(self, folder: Path) -> None:
        prompting = Prompting(self.prompt.template, self.processor_options)
        if not self.adapter:
            return save_prompted(folder, self.model, self.processor, prompting)
        with new_model_folder(folder, prompting) as scratch:
            self.adapter.copy_to(scratch)
            other = None if prompting == self._training.prompting else prompting
            replace(self._training, saved_with=other).write(scratch)
        return None


def _chosen(logits: Tensor, ids: Tensor) -> Tensor:  # -> [rows, tokens] of log-probabilities
    return logits.float().log_softmax(-1).gather(-1, ids.to(logits.device)[..., None])[..., 0]


@contextmanager
def running(learning: bool = False) -> Iterator[None]:
    try:
        with torch.set_grad_enabled(learning):
            yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not any(
            sign in str(error) for sign in ("out of memory", "can't allocate memory")
        ):
            raise
        raise InputError(
            "The model ran out of memory: use --precision bfloat16, --device-map auto, or a "
            "--processor-option that gives fewer image tokens."
        ) from error
