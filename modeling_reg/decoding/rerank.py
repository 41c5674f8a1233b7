"""Choosing among the finished expressions of a beam search."""

from collections.abc import Sequence

import torch
from torch import Tensor

from modeling_reg.speakers.candidates import Candidates, likelihoods
from modeling_reg.speakers.seam import Speaker
from modeling_reg.speakers.wording import Wording


def rerank_scores(log_probs: Tensor, lengths: Tensor, lam: float) -> Tensor:
    """After Andreas & Klein 2016: λ · fluency + (1 − λ) · log L(target | sentence).

    `log_probs` is [sentences, candidates], target first. Fluency is the log-probability per token,
    by which beam search ranks.
    """
    return lam * log_probs[:, 0] / lengths + (1 - lam) * log_probs.log_softmax(1)[:, 0]


def rerank(
    speaker: Speaker, groups: Sequence[Candidates], lists: Sequence[Sequence[Wording]], lam: float
) -> list[Wording]:
    """`lists` are best first, and a target without distractors keeps its best."""
    choices = [own if len(group) > 1 else own[:1] for own, group in zip(lists, groups, strict=True)]
    return [
        own[int(rerank_scores(table, torch.tensor([len(w.ids) for w in own]), lam).argmax())]
        for own, table in zip(choices, likelihoods(speaker, groups, choices), strict=True)
    ]
