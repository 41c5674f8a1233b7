"""CIDEr-D (Vedantam et al. 2015), which coco-caption reports as CIDEr."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from modeling_reg.text.tokenizer import ngrams, tokenize

ORDERS = (1, 2, 3, 4)
SIGMA = 6.0  # width of the length penalty, in words
SCALE = 1000.0  # the metric's own factor of 10, times 100 as papers print it


class _Sentence(NamedTuple):
    weights: list[dict[tuple[str, ...], float]]  # tf-idf of the n-grams, per order
    norms: list[float]
    length: int


class CiderScorer:
    """Scores any number of candidates against fixed references, which also set the word weights.

    `references[i]` holds the sentences of item i. An item without any counts for nothing.
    """

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = [[tokenize(text) for text in item] for item in references]
        self._frequency: Counter[tuple[str, ...]] = Counter()
        for item in self._references:
            self._frequency.update({g for words in item for n in ORDERS for g in ngrams(words, n)})
        self._items = sum(map(bool, self._references))
        self._last: tuple[int, list[_Sentence]] = -1, []  # candidates come item by item

    @property
    def is_defined(self) -> bool:
        """With one item every word weighs log(1/1), and any candidate would score 0."""
        return self._items > 1

    def score(self, candidate: str, index: int) -> float:
        """The candidate's CIDEr (×100) for item `index`; NaN where it is undefined."""
        references = self._references[index]
        if not references or not self.is_defined:
            return math.nan
        weighed = self._weigh(tokenize(candidate))
        if (last := self._last)[0] != index:
            last = self._last = index, [*map(self._weigh, references)]
        total = sum(_similarity(weighed, reference) for reference in last[1])
        return SCALE * total / len(references)

    def _weigh(self, words: list[str]) -> _Sentence:
        return _weighed(words, lambda gram: math.log(self._items / max(1, self._frequency[gram])))


def _weighed(words: list[str], weight: Callable[[tuple[str, ...]], float]) -> _Sentence:
    weights = [
        {gram: count * weight(gram) for gram, count in Counter(ngrams(words, n)).items()}
        for n in ORDERS
    ]
    norms = [math.hypot(*order.values()) for order in weights]
    return _Sentence(weights, norms, max(0, len(words) - 1))  # coco-caption counts bigrams


def _similarity(candidate: _Sentence, reference: _Sentence) -> float:
    """The mean over orders of a clipped cosine, lowered for a difference in length."""
    total = 0.0
    for a, b, norm_a, norm_b in zip(
        candidate.weights, reference.weights, candidate.norms, reference.norms, strict=True
    ):
        if norm_a and norm_b:
            total += sum(min(a[g], b[g]) * b[g] for g in a if g in b) / (norm_a * norm_b)
    return (
        total
        / len(ORDERS)
        * math.exp(-((candidate.length - reference.length) ** 2) / (2 * SIGMA**2))
    )


class Likeness:
    """CIDEr-D among texts, from 0 to 1, with all n-grams weighing alike.

    It is a product of sparse matrices, so that thousands of groups of the texts are quick.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        # A column is an n-gram's i-th occurrence, so that a product clips the counts.
        columns: dict[tuple[tuple[str, ...], int], int] = {}
        sentences = (_weighed(tokenize(text), lambda _: 1) for text in texts)
        entries, lengths = [], []
        for row, sentence in enumerate(sentences):
            lengths.append(sentence.length)
            entries += [
                (row, columns.setdefault((gram, i), len(columns)), 1 / norm, count / norm)
                for counts, norm in zip(sentence.weights, sentence.norms, strict=True)
                for gram, count in counts.items()
                for i in range(int(count))
            ]
        table = np.array(entries).reshape(-1, 4).T
        self._candidates, self._references = (
            sparse.csr_array((values, table[:2].astype(int)), shape=(len(texts), len(columns)))
            for values in table[2:]
        )
        self._lengths = np.array(lengths)
        self.to_itself = (self._candidates * self._references).sum(1) / len(ORDERS)

    def agreement(self, indices: Sequence[int], weights: Sequence[float]) -> np.ndarray:
        """For each of those texts, the weighted sum of its likeness to each as a reference."""
        rows = np.asarray(indices)
        lengths, places = np.unique(self._lengths[rows], return_inverse=True)
        # References of one length share their penalty, so they are summed first.
        by_length = sparse.csr_array((weights, (places, np.arange(len(rows)))))
        cosines = (self._candidates[rows] @ (by_length @ self._references[rows]).T).toarray()
        gaps = self._lengths[rows, None] - lengths  # [texts, lengths], as the cosines
        return (cosines * np.exp(-(gaps**2) / (2 * SIGMA**2))).sum(1) / len(ORDERS)


def cider(expressions: Sequence[str], references: Sequence[Sequence[str]]) -> float | None:
    """Corpus CIDEr (×100) over the items that have references; None for fewer than two."""
    scorer = CiderScorer(references)
    scores = [
        scorer.score(expression, index)
        for index, (expression, item) in enumerate(zip(expressions, references, strict=True))
        if len(item)
    ]
    return math.fsum(scores) / len(scores) if scorer.is_defined else None
