"""Steering each word away from the distractors, while a speaker generates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from modeling_reg.speakers.abilities import Stepwise
from modeling_reg.speakers.base import Speaker, check_finite
from modeling_reg.speakers.candidates import Candidates


def suppression(log_probs: Tensor, lam: float) -> Tensor:
    """Vedantam et al. 2017: −(1 − λ) · log p(word | distractors), p being the distractors' mean.

    [candidates, beams, words], target first -> [beams, words].
    """
    return -(1 - lam) * (log_probs[1:].logsumexp(0) - math.log(len(log_probs) - 1))


def informativity(log_probs: Tensor, prefix_log_probs: Tensor, rationality: float) -> Tensor:
    """Cohn-Gordon et al. 2018: α · log L(target | prefix, word), L being Bayes' rule from an even
    prior. [candidates, beams, words] and [candidates, beams], target first -> [beams, words].
    """
    return rationality * (log_probs + prefix_log_probs[..., None]).log_softmax(0)[0]


class DistractorProcessor(ABC):
    """A `LogitsHook` that follows the words under every candidate, and lets `adjust` compare them.

    A referent without distractors keeps its scores. For the others, a word is ruled out if the
    target makes it less than `plausibility` times as likely as its likeliest word.
    """

    def __init__(
        self,
        speaker: Speaker,
        groups: Sequence[Candidates],
        strength: float,
        plausibility: float = 0,
    ) -> None:
        self.speaker, self.strength, self.plausibility = speaker, strength, plausibility
        self.count = len(groups)
        self.groups = {n: group for n, group in enumerate(groups) if len(group) > 1}
        # A pair is a referent and one of its candidates.
        self.owners = [n for n, group in self.groups.items() for _ in group]

    @abstractmethod
    def adjust(self, scores: Tensor, log_probs: Tensor, prefix_log_probs: Tensor) -> Tensor:
        """One referent's new scores [beams, words]. The other two are as in `informativity`."""

    @torch.no_grad()
    def __call__(self, ids: Tensor, scores: Tensor) -> Tensor:
        if not self.groups:
            return scores
        result = scores.unflatten(0, (self.count, -1)).clone()  # [referents, beams, words]
        sizes, beams = [len(group) for group in self.groups.values()], result.shape[1]
        self._advance(ids.unflatten(0, (self.count, beams)))
        check_finite(self.speaker, self.steps.log_probs, allow_barred=True)
        log_probs = self.steps.log_probs.unflatten(0, (-1, beams)).split(sizes)
        prefix_log_probs = self.prefix_log_probs.unflatten(0, (-1, beams)).split(sizes)
        for number, *of_candidates in zip(self.groups, log_probs, prefix_log_probs, strict=True):
            result[number] = self.adjust(self._plausible(result[number]), *of_candidates)
        return result.flatten(0, 1)

    def _plausible(self, scores: Tensor) -> Tensor:
        if not self.plausibility:
            return scores
        floor = scores.amax(-1, keepdim=True) + math.log(self.plausibility)
        return scores.masked_fill(scores < floor, -math.inf)

    def _advance(self, prefixes: Tensor) -> None:
        """Bring `steps` [pairs * beams] up to these prefixes [referents, beams, length]."""
        _, beams, length = prefixes.shape
        if length == 0:
            rows = [
                encoding
                for group in self.groups.values()
                for encoding in group
                for _ in range(beams)
            ]
            self.steps = cast(Stepwise, self.speaker).start_decoding(rows)
            self.prefix_log_probs = torch.zeros(len(rows), device=prefixes.device)
        else:
            # Beams are reordered without a word, so each one's parent is known by its tokens.
            same = (prefixes[:, :, None, :-1] == self.prefixes[:, None]).all(-1)
            if not same.any(-1).all():
                raise ValueError("A row continues none of the last step's.")
            starts = beams * torch.arange(len(self.owners), device=prefixes.device)
            order = (starts[:, None] + same.byte().argmax(-1)[self.owners]).flatten()
            ids = prefixes[self.owners, :, -1].flatten()
            self.prefix_log_probs = self.prefix_log_probs[order] + self.steps.log_probs[order, ids]
            self.steps.advance(ids, order if beams > 1 else None)
        self.prefixes: Tensor = prefixes.clone()


class EmitterSuppressor(DistractorProcessor):
    """score = log p(word | target) − (1 − λ) · log p(word | distractors). The strength is λ."""

    def adjust(self, scores: Tensor, log_probs: Tensor, prefix_log_probs: Tensor) -> Tensor:
        return scores + suppression(log_probs, self.strength)


class IncrementalRsa(DistractorProcessor):
    """S(word) ∝ p(word | target) · L(target | prefix, word) ^ α. The strength is α."""

    def adjust(self, scores: Tensor, log_probs: Tensor, prefix_log_probs: Tensor) -> Tensor:
        return (scores + informativity(log_probs, prefix_log_probs, self.strength)).log_softmax(-1)
