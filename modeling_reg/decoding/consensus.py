"""The expression that a speaker's likely expressions agree with most: minimum Bayes risk."""

from collections.abc import Sequence

from torch import Tensor

from modeling_reg.metrics.cider import Likeness
from modeling_reg.speakers.base import Speaker
from modeling_reg.speakers.candidates import Candidates, likelihoods
from modeling_reg.text.tokenized import TokenizedText

FLATTENING = 0.5  # the power of each probability: people vary more than a speaker's beams do


def agreement(texts: Sequence[str], log_probs: Tensor) -> Tensor:
    """Each text's expected likeness to one drawn from them all."""
    weights = (FLATTENING * log_probs).softmax(0).tolist()
    return log_probs.new_tensor(Likeness(texts).agreement(range(len(texts)), weights))


def most_agreed(sentences: Sequence[TokenizedText], log_probs: Tensor) -> TokenizedText:
    return sentences[int(agreement([sentence.text for sentence in sentences], log_probs).argmax())]


def consensus(
    speaker: Speaker, groups: Sequence[Candidates], lists: Sequence[Sequence[TokenizedText]]
) -> list[TokenizedText]:
    """One of each target's list. The groups hold their targets alone."""
    lists = [_distinct(sentences) for sentences in lists]
    tables = likelihoods(speaker, groups, lists)
    return [most_agreed(beams, table[:, 0]) for beams, table in zip(lists, tables, strict=True)]


def _distinct(sentences: Sequence[TokenizedText]) -> list[TokenizedText]:
    """Answers that differ only in their closing are one expression, and get one vote."""
    first: dict[tuple[int, ...], TokenizedText] = {}
    for sentence in sentences:
        first.setdefault(tuple(sentence.counted_ids), sentence)
    return list(first.values())
