"""A prompted vision-language model behind the seam."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from dataset_scripts.store.outputs import output_folder
from modeling_reg.checkpoints.adapters import (
    FORMAT_VERSION,
    PROMPTING,
    Adapter,
    Prompting,
    Training,
)
from modeling_reg.model.errors import InputError
from modeling_reg.model.geometry import pixel_corners
from modeling_reg.precision.arithmetic import Arithmetic, precision_of, reported_precision
from modeling_reg.speakers.info import Ability, SpeakerInfo
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.seam import Blend, Conditions, Speaker, Steer
from modeling_reg.speakers.subjects import Subject
from modeling_reg.speakers.traces import Observer, Trace
from modeling_reg.speakers.views import partition_views
from modeling_reg.speakers.vlm.baseline import blend
from modeling_reg.speakers.vlm.encoding import Encoder
from modeling_reg.speakers.vlm.fingerprint import model_fingerprint, setup_fingerprint
from modeling_reg.speakers.vlm.generation import run_generate
from modeling_reg.speakers.vlm.passes import Stack, forward
from modeling_reg.speakers.vlm.pictures import paint, with_noise
from modeling_reg.speakers.vlm.prompts import Prompt, read_prompt
from modeling_reg.speakers.vlm.seeing import Eyes, VlmSeen
from modeling_reg.speakers.vlm.tracing import abilities, joined, traced
from modeling_reg.speakers.wording import Wording

logger = logging.getLogger(__name__)

MOST_TOKENS = 512  # of an answer
ROWS_PER_PASS = 8  # each has a copy of its prompt's keys
ACCELERATOR_BOXES = 4


class VlmSpeaker(Speaker):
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
        self.model, self.processor, self.name = model.eval(), processor, name or model.name_or_path
        if model.device.type == "cuda":  # else convolutions keep only ten bits of each number
            torch.backends.cudnn.allow_tf32 = False
        self.commit, self.processor_options = commit, dict(options.processor_options or {})
        self.adapter: Adapter | None = None  # whose weights have been merged into the model
        self.has = abilities(model) | {Ability.HIDING, Ability.BEAMS}
        self.has |= {Ability.MASKING, Ability.GRADIENTS}
        encoder = Encoder(model, processor, prompt, for_calls)
        self.compute_precision = precision_of(model, options.precision)[0]
        self.precision = reported_precision(model, self.compute_precision)
        arithmetic = Arithmetic(self.compute_precision)  # also of half weights: it lays them out
        self.eyes = Eyes(model, encoder, arithmetic, cached=Ability.STEPS in self.has)
        if not prompt.shows_the_box:
            logger.warning(
                "Warning: the prompt does not show the box, so all boxes of a picture get the same "
                "words. Add {location}, or use {marked}."
            )
        if encoder.chat.moves_pictures and any(
            prompt.texts[: prompt.slots.index(prompt.pictures[-1]) + 1]
        ):
            logger.warning(
                f"Warning: the chat template of {self.name} puts all pictures before the text, so "
                "the prompt's labels do not stand beside them."
            )

    @property
    def prompt(self) -> Prompt:
        return self.eyes.encoder.prompt

    @property
    def info(self) -> SpeakerInfo:
        names, is_batched = (
            self.prompt.partitions,
            self.model.device.type != "cpu" and self.eyes.cached,
        )
        return SpeakerInfo(
            partitions=names,
            depth={"decoder": self.model.config.get_text_config().num_hidden_layers},
            max_tokens=MOST_TOKENS,
            has=self.has,
            views=tuple(name for name in names if name != "location"),
            partition_dropout=self._training.partition_dropout,
            smallest_box_share=self._training.smallest_box_share,
            prompt=self.prompt.name,
            boxes_at_once=ACCELERATOR_BOXES if is_batched else 1,
        )

    @property
    def _training(self) -> Training:
        return self.adapter.training if self.adapter else Training()

    def trained_images(self) -> set[str]:
        return self.adapter.training_images() if self.adapter else set()

    @cached_property
    def model_fingerprint(self) -> str:
        return model_fingerprint(self.model)

    @cached_property
    def fingerprint(self) -> str:
        own = setup_fingerprint(self.model_fingerprint, self.eyes.encoder)
        return self.eyes.tower.arithmetic.marked(own)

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

    def prompted(self, prompt: str) -> "VlmSpeaker":
        return self._under(read_prompt(prompt))

    def _under(self, prompt: Prompt) -> "VlmSpeaker":
        twin, options = copy(self), self.eyes.encoder.options
        vars(twin).pop("fingerprint", None)
        twin.eyes = copy(self.eyes)  # with the same tower, which knows the pictures by then
        twin.eyes.encoder = Encoder(self.model, self.processor, prompt, options)
        return twin

    def forget(self) -> None:
        self.eyes.tower.kept.clear()
        self.eyes.openings.kept.clear()

    def see(self, subjects: Sequence[Subject], conditions: Conditions) -> list[VlmSeen]:
        with running():
            return [self.eyes.see(subject, conditions) for subject in subjects]

    def neutral(self, seen: VlmSeen) -> VlmSeen:
        with running():
            return self.eyes.neutral(seen)

    def without(self, seen: VlmSeen, hidden: np.ndarray) -> VlmSeen:
        with running():
            return self.eyes.showing(seen, seen.visible & ~hidden)

    def from_baseline(self, seen: VlmSeen, wording: Wording) -> Blend:
        with running():
            log_probs = running(learning=True)(blend(self.eyes, seen, wording.ids))
        return lambda amounts: self.finite(log_probs(amounts))

    def generate(
        self,
        seen: Sequence[VlmSeen],
        max_new_tokens: int,
        steer: Steer | None = None,
        **options: Any,
    ) -> list[list[Wording]]:
        encoder, contexts = self.eyes.encoder, [one.context for one in seen]
        options["max_new_tokens"] = max_new_tokens
        with running():
            rows = run_generate(
                self.model, contexts, encoder.chat.ends, self.checking(steer), **options
            )
        said, each = (
            [encoder.tokens.generated(r, encoder.chat.ends) for r in rows],
            len(rows) // len(seen),
        )
        return [said[start : start + each] for start in range(0, len(said), each)]

    def wording(self, text: str, shorten: bool = False) -> Wording:
        chat, tokens = self.eyes.encoder.chat, self.eyes.encoder.tokens
        wording = tokens.given(text, chat.lead, chat.ends[0], MOST_TOKENS)
        if not (wording.has_end or shorten):
            raise InputError(f"An expression may have {MOST_TOKENS - 1} tokens. Shorten it.")
        return wording

    def read(
        self,
        seen: Sequence[VlmSeen],
        wordings: Sequence[Wording],
        hide: Sequence[str] = (),
        observer: Observer | None = None,
    ) -> Tensor:
        found: dict[int, Tensor] = {}
        traces: list[list[Trace]] = [[] for _ in seen]
        step = ROWS_PER_PASS if self.eyes.cached and not observer else 1
        with running():
            for one in dict.fromkeys(seen):
                rows = [row for row, other in enumerate(seen) if other is one]
                if len(rows) == 1 and not observer:
                    answer = wordings[rows[0]].ids
                    if (logits := self.eyes.logits_hiding(one, hide, answer)) is not None:
                        found[rows[0]] = _chosen(logits, torch.tensor([answer]))[0]
                        continue
                own = self.eyes.hiding(one, hide)
                rows.sort(key=lambda row: len(wordings[row].ids))  # so that passes pad little
                for part in (rows[start : start + step] for start in range(0, len(rows), step)):
                    answers = [wordings[row].ids for row in part]
                    watch = traces[part[0]].append if observer else None
                    found.update(zip(part, self.log_probs(own, answers, watch), strict=True))
        for layer in zip(*traces, strict=True) if observer else ():
            observer(joined(layer))  # type: ignore[misc]
        return self.finite(pad_sequence([found[row] for row in range(len(seen))], batch_first=True))

    def log_probs(
        self, seen: VlmSeen, answers: list[list[int]], observer: Observer | None = None
    ) -> list[Tensor]:
        """Of each answer's tokens, from one run of the prompt. Without its keys, one at a time."""
        model, context = self.model, seen.context
        # A shorter answer is filled up with its last token, which no earlier query sees.
        longest = max(map(len, answers))
        ids = torch.tensor([own + own[-1:] * (longest - len(own)) for own in answers]).to(
            model.device
        )
        if context.keys is None:
            whole = context.only(context.visible).extended(answers[0][:-1])
            logits = forward(model, whole.inputs(model.device), None, longest)
        elif observer is None:
            logits = Stack(model, [context] * len(answers)).feed(ids[:, :-1])
        else:
            stack = Stack(model, [context])
            with traced(model.get_decoder(), stack.cache, observer, "cross", longest, seen.values):
                logits = stack.feed(ids[:, :-1])
        return [row[: len(own)] for row, own in zip(_chosen(logits, ids), answers, strict=True)]

    def read_whole(self, seen: VlmSeen, wording: Wording, observer: Observer) -> None:
        whole, cache = seen.context.extended(wording.ids[:-1]), DynamicCache()
        watch = traced(
            self.model.get_decoder(), cache, observer, "whole", len(whole.ids), seen.values
        )
        with running(), watch:
            forward(self.model, whole.inputs(self.model.device), cache, 1)

    def steps(self, seen: Sequence[VlmSeen]) -> Stack:
        stack = Stack(self.model, [one.context for one in seen])
        stack.advance(stack.ids[:, :0])
        return stack

    def noisy_views(self, subject: Subject, conditions: Conditions) -> dict[str, Image.Image]:
        repainted = conditions.hide if self.prompt.shows_whole else ()
        if not (changed := {*dict(conditions.noise), *repainted}):
            return {}
        image = with_noise(subject, conditions)
        image = paint("image", image, pixel_corners(subject.box, *image.size), repainted)
        views = partition_views(image, self.eyes.encoder(image, subject.box).layout)
        return {name: view for name, view in views.items() if name in changed}

    def save(self, folder: Path) -> None:
        if folder.is_dir() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty. Save the model in a new folder.")
        prompting = Prompting(self.prompt.template, self.processor_options)
        try:
            entry = json.loads(json.dumps(asdict(prompting)))
        except TypeError as error:
            raise InputError(
                f"A processor option cannot be saved: {error}. Give plain values."
            ) from error
        with output_folder(folder, False, lambda _: ()) as scratch:
            if self.adapter:
                self.adapter.copy_to(scratch)
                other = None if prompting == self._training.prompting else prompting
                training = replace(self._training, format_version=FORMAT_VERSION, saved_with=other)
                training.write(scratch)
            else:
                self.model.save_pretrained(scratch)
                self.processor.save_pretrained(scratch)
                (config := copy(self.model.config)).update({PROMPTING: entry})
                config.save_pretrained(scratch)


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
