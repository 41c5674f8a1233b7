"""Logits processors for the stock `generate` that steer each word away from the distractors."""

import math

import torch
from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache, LogitsProcessor

from modeling_reg.decoding.candidates import Candidates
from modeling_reg.model.modeling_reg import RegForConditionalGeneration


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


class DistractorProcessor(LogitsProcessor):
    """Runs the decoder on every candidate beside `generate`, and lets `adjust` compare them.

    A referent without distractors keeps its scores. For the others, a word is ruled out if the
    target makes it less than `plausibility` times as likely as its likeliest word.
    """

    log_probs: Tensor

    def __init__(
        self,
        model: RegForConditionalGeneration,
        candidates: Candidates,
        style_ids: Tensor | None = None,  # [referents]
        plausibility: float = 0,
    ) -> None:
        self.model, self.candidates, self.style_ids = model, candidates, style_ids
        self.plausibility = plausibility
        self.groups = {n: group for n, group in enumerate(candidates.groups) if len(group) > 1}
        # A pair is a referent and one of its candidates.
        self.owners = candidates.tensor([n for n, group in self.groups.items() for _ in group])
        self.rows = candidates.tensor([row for group in self.groups.values() for row in group])
        self.prefixes: Tensor | None = None  # [referents, beams, length], as of the last call

    @property
    def is_neutral(self) -> bool:
        raise NotImplementedError

    def adjust(self, scores: Tensor, log_probs: Tensor, prefix_log_probs: Tensor) -> Tensor:
        """One referent's new scores [beams, words]. The other two are as in `informativity`."""
        raise NotImplementedError

    @torch.no_grad()
    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if self.is_neutral or not self.groups:
            return scores
        shape = (len(self.candidates.groups), -1)
        self._advance(input_ids.unflatten(0, shape))
        result = scores.unflatten(0, shape).clone()  # [referents, beams, words]
        sizes, beams = [len(group) for group in self.groups.values()], result.shape[1]
        log_probs = self.log_probs.unflatten(0, (-1, beams)).split(sizes)
        prefix_log_probs = self.prefix_log_probs.unflatten(0, (-1, beams)).split(sizes)
        for number, *own in zip(self.groups, log_probs, prefix_log_probs, strict=True):
            result[number] = self.adjust(self._plausible(result[number]), *own)
        return result.flatten(0, 1)

    def _plausible(self, scores: Tensor) -> Tensor:
        if not self.plausibility:
            return scores
        floor = scores.amax(-1, keepdim=True) + math.log(self.plausibility)
        return scores.masked_fill(scores < floor, -math.inf)

    def _advance(self, prefixes: Tensor) -> None:
        """Bring `log_probs` [pairs * beams, words] and `prefix_log_probs` up to these prefixes."""
        beams, length = prefixes.shape[1:]
        ids = prefixes[self.owners].flatten(0, 1)
        if (parents := self._parents(prefixes)) is None:
            self.cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
            used, self.index = self.rows.repeat_interleave(beams).unique(return_inverse=True)
            self.encoded = self.candidates.encoded.select(used)
            self.prefix_log_probs = torch.zeros(len(ids), device=ids.device)
            for position in range(length):
                self._feed(ids[:, position, None], beams, first=not position)
        else:
            if beams > 1:
                starts = beams * torch.arange(len(self.owners), device=ids.device)
                order = (starts[:, None] + parents[self.owners]).flatten()
                # Cross-attention is the same for all beams of a pair, and stays as it is.
                self.cache.self_attention_cache.reorder_cache(order)
                self.log_probs = self.log_probs[order]
                self.prefix_log_probs = self.prefix_log_probs[order]
            self._feed(ids[:, -1:], beams, first=False)
        self.prefixes = prefixes.clone()

    def _parents(self, prefixes: Tensor) -> Tensor | None:
        """[referents, beams]: the beam of the last call that each continues; None for a new start.

        `generate` reorders beams without telling its processors, so they are known by their words.
        """
        if self.prefixes is None or self.prefixes.shape != prefixes[..., :-1].shape:
            return None
        same = (prefixes[:, :, None, :-1] == self.prefixes[:, None]).all(-1)
        return same.byte().argmax(-1) if same.any(-1).all() else None

    def _feed(self, ids: Tensor, beams: int, first: bool) -> None:
        if not first:
            self.prefix_log_probs = self.prefix_log_probs + self.log_probs.gather(1, ids)[:, 0]
        styles = self.style_ids
        states = self.model.decoder(
            ids,
            self.encoded,
            referent_index=self.index,
            style_ids=None if styles is None else styles[self.owners].repeat_interleave(beams),
            cache=self.cache,
        )[-1]
        self.log_probs = self.model.head(states[:, -1]).float().log_softmax(-1)


class EmitterSuppressor(DistractorProcessor):
    """score = log p(word | target) − (1 − λ) · log p(word | distractors)."""

    def __init__(
        self,
        model: RegForConditionalGeneration,
        candidates: Candidates,
        lam: float,
        style_ids: Tensor | None = None,
        plausibility: float = 0,
    ) -> None:
        super().__init__(model, candidates, style_ids, plausibility)
        self.lam = lam

    @property
    def is_neutral(self) -> bool:
        return self.lam == 1

    def adjust(self, scores: Tensor, log_probs: Tensor, prefix_log_probs: Tensor) -> Tensor:
        return scores + suppression(log_probs, self.lam)


class IncrementalRsa(DistractorProcessor):
    """The pragmatic speaker: S(word) ∝ p(word | target) · L(target | prefix, word) ^ α."""

    def __init__(
        self,
        model: RegForConditionalGeneration,
        candidates: Candidates,
        rationality: float,
        style_ids: Tensor | None = None,
        plausibility: float = 0,
    ) -> None:
        super().__init__(model, candidates, style_ids, plausibility)
        self.rationality = rationality

    @property
    def is_neutral(self) -> bool:
        return self.rationality == 0

    def adjust(self, scores: Tensor, log_probs: Tensor, prefix_log_probs: Tensor) -> Tensor:
        bonus = informativity(log_probs, prefix_log_probs, self.rationality)
        return (scores + bonus).log_softmax(-1)
