"""Examples to batches. Order and augmentation follow from the seed and the epoch alone, so they
are the same after an interruption and for any number of processes.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from modeling_reg.model.images import open_image
from modeling_reg.model.modeling_reg import IGNORED
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.training.array_cache import read_array
from modeling_reg.training.augmentation import dropped_positions, jitter_colours
from modeling_reg.training.corpus import Example
from modeling_reg.training.nouns import words_for
from modeling_reg.training.options import TrainOptions

T = TypeVar("T")
R = TypeVar("R")


class Sentence(NamedTuple):
    style_id: int
    ids: list[int]  # with the end token


class Item(NamedTuple):
    """What is encoded once: an example with all its sentences, or with one under `original`."""

    example: int
    sentences: list[Sentence]
    number: int


class Counts(NamedTuple):
    tokens: int
    sentences: int
    voices: int  # pairs of an example and a style, each with its own references


@dataclass
class TrainingBatch:
    inputs: dict[str, Tensor]  # the encoder's, a row per referent; rivals come last
    labels: Tensor  # [sentences, tokens]
    referent_index: Tensor  # [sentences]
    style_ids: Tensor  # [sentences]
    names_kind: Tensor  # [sentences, tokens]: the label is a word for the referent's category
    rival_index: Tensor  # [sentences]: a distractor's row, or -1
    voices: list[tuple[int, int, int]]  # row, example, style id

    def to(self, device: torch.device) -> "TrainingBatch":
        def move(value: Tensor) -> Tensor:
            pinned = value.pin_memory() if device.type == "cuda" else value
            return pinned.to(device, non_blocking=device.type == "cuda")

        tensors = {name: move(v) for name, v in vars(self).items() if isinstance(v, Tensor)}
        inputs = {name: move(value) for name, value in self.inputs.items()}
        return replace(self, inputs=inputs, **tensors)  # type: ignore[arg-type]


class Batcher:
    def __init__(
        self,
        examples: Sequence[Example],
        processor: RegProcessor,
        options: TrainOptions,
        training: bool = True,
    ) -> None:
        self.examples, self.options = examples, options
        self.feature_files: list[list[Path]] = []  # for each view, if they are cached
        self.pictures, self.training = processor.image_processor, training
        self.layout = self.pictures.layout
        self.pad_id, self.slots = (
            processor.tokenizer.pad_token_id,
            processor.tokenizer.model_max_length,
        )
        self.pads_in_loss = training and options.protocol == "original"
        vocabulary = processor.tokenizer.get_vocab()
        self.nouns = {
            category: [vocabulary[word] for word in words_for(category) if word in vocabulary]
            for category in {example.category for example in examples}
        }
        self.items: list[Item] = []
        for index, sentences in enumerate(_tokenized(examples, processor)):
            groups = [[one] for one in sentences] if self.pads_in_loss else [sentences]
            for group in groups:
                self.items.append(Item(index, group, len(self.items)))

    def steps(self, epoch: int) -> list[list[Item]]:
        """The items of each optimiser step: as many as reach `batch_size` sentences."""
        random = np.random.default_rng([self.options.seed, epoch])
        order = random.permutation(len(self.items))
        described = [self.examples[item.example].other_object is None for item in self.items]
        drawn = described | (random.random(len(order)) < self.options.other_objects)
        order = order[drawn[order]]
        steps: list[list[Item]] = []
        room = 0
        for item in (self.items[index] for index in order) if self.training else self.items:
            if room <= 0:
                steps.append([])
                room = self.options.batch_size
            steps[-1].append(item)
            room -= len(item.sentences)
        return steps

    def counts(self, items: Sequence[Item]) -> Counts:
        sentences = [sentence for item in items for sentence in item.sentences]
        tokens = sum(self.slots if self.pads_in_loss else len(s.ids) for s in sentences)
        return Counts(tokens, len(sentences), len(_voices(items)))

    def batch(self, items: Sequence[Item], epoch: int = 0) -> TrainingBatch:
        rows, rival_rows = [], []
        rivals: list[dict[str, np.ndarray]] = []
        for item in items:
            seed = [self.options.seed, epoch, item.number]
            rows.append(self._inputs(item.example, seed))
            others = self.examples[item.example].rivals if self.options.objective == "mmi" else []
            rival_rows.append(len(items) + len(rivals) if others else -1)
            if others:
                # The same seed hides the same partitions, so that the two are judged alike.
                rivals.append(self._inputs(np.random.default_rng([*seed, 1]).choice(others), seed))
        rows += rivals

        owners = [row for row, item in enumerate(items) for _ in item.sentences]
        sentences = [sentence for item in items for sentence in item.sentences]
        width = self.slots if self.pads_in_loss else max(len(s.ids) for s in sentences)
        labels = np.full((len(sentences), width), self.pad_id if self.pads_in_loss else IGNORED)
        for row, sentence in zip(labels, sentences, strict=True):
            row[: len(sentence.ids)] = sentence.ids
        nouns = [self.nouns[self.examples[item.example].category] for item in items]
        return TrainingBatch(
            {name: torch.from_numpy(np.stack([row[name] for row in rows])) for name in rows[0]},
            torch.from_numpy(labels).long(),
            torch.tensor(owners),
            torch.tensor([sentence.style_id for sentence in sentences]),
            torch.from_numpy(np.stack([*map(np.isin, labels, (nouns[row] for row in owners))])),
            torch.tensor(rival_rows)[owners],
            _voices(items),
        )

    def _inputs(self, index: int, seed: list[int]) -> dict[str, np.ndarray]:
        options, random = self.options, np.random.default_rng(seed)
        row = self.examples[index].row
        box = tuple(row["bbox"])
        inputs = self.pictures.geometry(box, row["width"], row["height"], row)
        if self.training:
            inputs["visible"] &= ~dropped_positions(
                self.layout, options.partition_dropout, options.token_dropout, random
            )
        if self.feature_files:
            views = [read_array(files[index]) for files in self.feature_files]
            return inputs | {"features": np.stack(views)}
        jitter = self.training and options.colour_jitter
        augment = partial(jitter_colours, random=random) if jitter else None
        return inputs | self.pictures.views(open_image(row["image"]), box, augment)


def _voices(items: Sequence[Item]) -> list[tuple[int, int, int]]:
    return [
        (row, item.example, style_id)
        for row, item in enumerate(items)
        for style_id in dict.fromkeys(sentence.style_id for sentence in item.sentences)
    ]


def _tokenized(examples: Sequence[Example], processor: RegProcessor) -> Iterator[list[Sentence]]:
    for example in examples:
        yield [
            Sentence(processor.style_id(style), row[row != IGNORED].tolist())
            for style, texts in example.sentences.items()
            for row in processor.labels(texts)
        ]


def prefetched(make: Callable[[T], R], plans: Iterable[T], workers: int) -> Iterator[R]:
    """`map`, with threads working a little ahead. Decoding images releases the interpreter lock."""
    if not workers:
        yield from map(make, plans)
        return
    with ThreadPoolExecutor(workers) as pool:
        ahead: deque[Future[R]] = deque()
        for plan in plans:
            ahead.append(pool.submit(make, plan))
            if len(ahead) > workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
