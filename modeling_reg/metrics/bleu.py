"""Corpus BLEU (Papineni et al. 2002), against the closest reference length as in coco-caption."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from modeling_reg.text.tokenizer import ngrams, tokenize

ORDERS = (1, 2)
STATISTICS = ("reference_length", "guessed1", "matched1", "guessed2", "matched2")


def bleu_statistics(expression: str, references: Sequence[str]) -> list[int]:
    """One item's counts, in the order of STATISTICS."""
    words = tokenize(expression)
    sentences = [tokenize(reference) for reference in references]
    counts = [min(map(len, sentences), key=lambda length: (abs(length - len(words)), length))]
    for n in ORDERS:
        allowed: Counter[tuple[str, ...]] = Counter()
        for sentence in sentences:
            allowed |= Counter(ngrams(sentence, n))
        guessed = Counter(ngrams(words, n))
        counts += [guessed.total(), (guessed & allowed).total()]
    return counts


def bleu_from_sums(sums: Mapping[str, np.ndarray], order: int) -> np.ndarray:
    """BLEU-`order`, from 0 to 1, of corpora whose STATISTICS sum to `sums`."""
    precisions = [_ratio(sums[f"matched{n}"], sums[f"guessed{n}"]) for n in ORDERS[:order]]
    brevity = np.exp(np.minimum(0, 1 - _ratio(sums["reference_length"], sums["guessed1"])))
    return brevity * np.prod(precisions, axis=0) ** (1 / order)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)
