"""Examples to optimiser steps. Order and augmentation follow from the seed and the epoch alone, so
they are the same after an interruption and for any number of processes.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from modeling_reg.training.corpus import Example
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


class Schedule(ABC):
    def __init__(
        self,
        examples: Sequence[Example],
        tokenized: Iterable[list[Sentence]],
        options: TrainOptions,
        training: bool,
        singly: bool = False,
    ) -> None:
        self.examples, self.options, self.training = examples, options, training
        self.items: list[Item] = []
        for index, sentences in enumerate(tokenized):
            for group in [[one] for one in sentences] if singly else [sentences]:
                self.items.append(Item(index, group, len(self.items)))

    @abstractmethod
    def batch(self, items: Sequence[Item], epoch: int = 0) -> Any:
        """What the loss takes. It has `to(device)`, and its tensors for the model as `inputs`."""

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
        tokens = sum(len(s.ids) for s in sentences)
        return Counts(tokens, len(sentences), len(voices_of(items)))


def voices_of(items: Sequence[Item]) -> list[tuple[int, int, int]]:
    return [
        (row, item.example, style_id)
        for row, item in enumerate(items)
        for style_id in dict.fromkeys(sentence.style_id for sentence in item.sentences)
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
