"""Choosing among the finished expressions of a beam search."""

from collections.abc import Sequence

import torch
from torch import Tensor

from modeling_reg.decoding.candidates import Candidates, sentence_log_probs
from modeling_reg.model.modeling_reg import RegForConditionalGeneration


def rerank_scores(log_probs: Tensor, lengths: Tensor, lam: float) -> Tensor:
    """After Andreas & Klein 2016: λ · fluency + (1 − λ) · log L(target | sentence).

    `log_probs` is [sentences, candidates], target first. Fluency is the log-probability per token,
    by which beam search ranks.
    """
    return lam * log_probs[:, 0] / lengths + (1 - lam) * log_probs.log_softmax(1)[:, 0]


def rerank(
    model: RegForConditionalGeneration,
    candidates: Candidates,
    n_best: Sequence[Sequence[list[int]]],  # per referent, best first
    lam: float,
    style_ids: Tensor | None = None,
) -> list[list[int]]:
    # With more beams than there are sentences, beam search fills up with tokens it may not use.
    barred = set(model.generation_config.suppress_tokens or ())
    choices = [
        [best, *(ids for ids in rest if len(group) > 1 and barred.isdisjoint(ids))]
        for (best, *rest), group in zip(n_best, candidates.groups, strict=True)
    ]
    sentences = [(owner, ids) for owner, own in enumerate(choices) for ids in own]
    log_probs = iter(sentence_log_probs(model, candidates, sentences, style_ids))
    chosen = []
    for own in choices:
        table = torch.stack([next(log_probs) for _ in own]).double()
        scores = rerank_scores(table, torch.tensor([len(ids) for ids in own]), lam)
        chosen.append(own[int(scores.argmax())])
    return chosen
