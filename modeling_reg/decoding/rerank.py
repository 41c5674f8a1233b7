"""Choosing among the finished expressions of a beam search."""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor

from modeling_reg.speakers.abilities import JointListener
from modeling_reg.speakers.base import Speaker
from modeling_reg.speakers.candidates import Candidates, likelihoods
from modeling_reg.text.tokenized import TokenizedText

Judge = Callable[[list[list[str]]], list[list[float]]]
"""Each target's sentences -> for each of those, a listener's probability of the target."""

LEAST = 1e-30  # of a probability, so that fluency decides among sentences that all fail


def rerank_scores(
    log_probs: Tensor,
    lengths: Tensor,
    lam: float,
    listener_probabilities: Sequence[float] | None = None,
) -> Tensor:
    """After Andreas & Klein 2016: λ · fluency + (1 − λ) · log L(target | sentence).

    `log_probs` is [sentences, candidates], target first. Fluency is the log-probability per token,
    by which beam search ranks. L is `heard`, or else the speaker's own probabilities.
    """
    by_speaker = log_probs.log_softmax(1)[:, 0]
    understood = (
        by_speaker
        if listener_probabilities is None
        else by_speaker.new_tensor(listener_probabilities).clamp(min=LEAST).log()
    )
    return lam * log_probs[:, 0] / lengths + (1 - lam) * understood


def rerank(
    speaker: Speaker,
    groups: Sequence[Candidates],
    lists: Sequence[Sequence[TokenizedText]],
    lam: float,
    judge: Judge | None = None,
) -> list[TokenizedText]:
    """`lists` are best first, and a target without distractors keeps its best. With a `judge`,
    the groups need hold only their targets. Without one, a speaker's own listener chooses.
    """
    if judge:
        probabilities = judge([[w.text for w in sentences] for sentences in lists])
    elif speaker.supports(JointListener):
        scores = map(cast(JointListener, speaker).listen, groups, lists)
        probabilities = [table.softmax(1)[:, 0].tolist() for table in scores]
    else:
        probabilities = [[] for _ in lists]
    choices = [
        sentences if len(group) > 1 or (judge and verdicts) else sentences[:1]
        for sentences, group, verdicts in zip(lists, groups, probabilities, strict=True)
    ]
    best = []
    for sentences, table, verdicts in zip(
        choices, likelihoods(speaker, groups, choices), probabilities, strict=True
    ):
        lengths = torch.tensor([len(sentence.counted_ids) for sentence in sentences])
        best.append(sentences[int(rerank_scores(table, lengths, lam, verdicts or None).argmax())])
    return best
