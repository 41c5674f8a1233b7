"""The expression that a speaker's likely expressions agree with most: minimum Bayes risk."""

from collections.abc import Sequence

import torch
from torch import Tensor

from modeling_reg.metrics.cider import likeness
from modeling_reg.speakers.candidates import Candidates, likelihoods
from modeling_reg.speakers.seam import Speaker
from modeling_reg.speakers.wording import Wording

FLATTENING = 0.5  # the power of each probability: people vary more than a speaker's beams do


def agreement(texts: Sequence[str], log_probs: Tensor) -> Tensor:
    """Each text's expected likeness to one drawn from them all."""
    return log_probs.new_tensor(likeness(texts)) @ (FLATTENING * log_probs).softmax(0)


def consensus(
    speaker: Speaker, groups: Sequence[Candidates], lists: Sequence[Sequence[Wording]]
) -> list[Wording]:
    """One of each target's list. The groups hold their targets alone."""
    lists = [_distinct(wordings) for wordings in lists]
    return [
        own[int(torch.argmax(agreement([wording.text for wording in own], table[:, 0])))]
        for own, table in zip(lists, likelihoods(speaker, groups, lists), strict=True)
    ]


def _distinct(wordings: Sequence[Wording]) -> list[Wording]:
    """Answers that differ only in their closing are one expression, and get one vote."""
    first: dict[tuple[int, ...], Wording] = {}
    for wording in wordings:
        first.setdefault(tuple(wording.counted_ids), wording)
    return list(first.values())
