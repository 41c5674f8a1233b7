"""Examples to optimiser steps. Order and augmentation follow from the seed and the epoch alone, so
they are the same after an interruption and for any number of processes.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from modeling_reg.training.corpus import TrainingExample
from modeling_reg.training.options import TrainOptions

T = TypeVar("T")
R = TypeVar("R")


class TokenizedSentence(NamedTuple):
    style_id: int
    ids: list[int]  # with the end token


class BatchItem(NamedTuple):
    """What is encoded once: an example with all its sentences, or with one under `original`."""

    example: int
    sentences: list[TokenizedSentence]
    number: int


class ReferenceGroup(NamedTuple):
    """An example's sentences in one style, against which an expression in that style is scored."""

    row: int  # in the batch
    example: int
    style_id: int


class StepCounts(NamedTuple):
    """Over all batches and processes of an optimiser step: what its losses are divided by."""

    tokens: int
    sentences: int
    reference_groups: int


class Batcher(ABC):
    def __init__(
        self,
        examples: Sequence[TrainingExample],
        tokenized: Iterable[list[TokenizedSentence]],
        options: TrainOptions,
        training: bool,
        one_sentence_each: bool = False,
    ) -> None:
        self.examples, self.options, self.training = examples, options, training
        self.items: list[BatchItem] = []
        for index, sentences in enumerate(tokenized):
            for group in (
                [[sentence] for sentence in sentences] if one_sentence_each else [sentences]
            ):
                self.items.append(BatchItem(index, group, len(self.items)))

    @abstractmethod
    def batch(self, items: Sequence[BatchItem], epoch: int = 0) -> Any:
        """What the loss takes. It has `to(device)`, and its tensors for the model as `inputs`."""

    def steps(self, epoch: int) -> list[list[BatchItem]]:
        """The items of each optimiser step: as many as reach `batch_size` sentences."""
        if not self.training:
            return self._in_steps(self.items)
        options, random = self.options, np.random.default_rng([self.options.seed, epoch])
        examples = [self.examples[item.example] for item in self.items]
        pictured = np.array([example.is_pictured for example in examples])
        order = random.permutation(len(self.items))
        described = [example.other_object is None for example in examples]
        drawn = described | (random.random(len(order)) < options.other_objects)
        if epoch < options.unpictured_epochs:
            drawn = ~pictured
        else:
            drawn &= pictured | in_turn(len(order), options.unpictured_share, epoch, options.seed)
        seen, unseen = (
            [self.items[n] for n in order[(drawn & sort)[order]]] for sort in (pictured, ~pictured)
        )
        if not unseen:
            return self._in_steps(seen)
        # Without a picture the words are the cost, so a step's referents have about equally many.
        # It has the tokens of `batch_size` average sentences, or short ones would weigh more.
        per_sentence = sum(map(_tokens, unseen)) / sum(len(item.sentences) for item in unseen)
        steps = self._in_steps(seen) + self._in_steps(
            sorted(unseen, key=_tokens), lambda item: _tokens(item) / per_sentence
        )
        return [steps[n] for n in random.permutation(len(steps))]

    def _in_steps(
        self,
        items: Sequence[BatchItem],
        size: Callable[[BatchItem], float] = lambda item: len(item.sentences),
    ) -> list[list[BatchItem]]:
        steps: list[list[BatchItem]] = []
        room = 0.0
        for item in items:
            if room <= 0:
                steps.append([])
                room = self.options.batch_size
            steps[-1].append(item)
            room -= size(item)
        return steps

    def counts(self, items: Sequence[BatchItem]) -> StepCounts:
        sentences = [sentence for item in items for sentence in item.sentences]
        return StepCounts(sum(map(_tokens, items)), len(sentences), len(reference_groups_of(items)))


def _tokens(item: BatchItem) -> int:
    return sum(len(sentence.ids) for sentence in item.sentences)


def in_turn(count: int, share: float, epoch: int, seed: int) -> np.ndarray:
    """Which of `count` things an epoch takes, so that each comes once in 1 / `share` epochs."""
    return (np.random.default_rng(seed).random(count) + epoch * share) % 1 < share


def reference_groups_of(items: Sequence[BatchItem]) -> list[ReferenceGroup]:
    return [
        ReferenceGroup(row, item.example, style_id)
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


def dropped_partitions(
    names: Sequence[str], chance: float, random: np.random.Generator
) -> tuple[str, ...]:
    """With that chance any non-empty set of them, all equally likely."""
    bits = int(random.integers(1, 2 ** len(names))) if random.random() < chance else 0
    return tuple(name for i, name in enumerate(names) if bits >> i & 1)
