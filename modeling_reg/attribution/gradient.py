"""Integrated gradients (Sundararajan et al. 2017) of each word, over the partitions' input tokens.

Over any stretch of the way from the baseline, the values must sum to the rise in log-probability.
So the error of each stretch is known, and those with the largest are halved until it is small.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import numpy as np
import torch

from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.result import ROUNDING, Attribution
from modeling_reg.speakers.abilities import InputGradients
from modeling_reg.speakers.base import Encoding, Speaker
from modeling_reg.text.tokenized import TokenizedText

FIRST_STRETCHES, MOST_STRETCHES = 4, 32  # each costs two passes
AIM = 0.02  # of a word's rise, for the stretches' errors together
POINTS_PER_PASS = 16


def attribute(batch: Batch) -> list[Attribution]:
    pairs = zip(batch.encodings, batch.sentences, strict=True)
    return [_integrated(_Path(batch.speaker, encoding, sentence)) for encoding, sentence in pairs]


class _Path:
    """At points from 0 to 1: the words' log-probabilities, and their slopes for each position."""

    def __init__(self, speaker: Speaker, encoding: Encoding, sentence: TokenizedText) -> None:
        self.interpolation = cast(InputGradients, speaker).from_baseline(encoding, sentence)
        self.encoding, self.words = encoding, sentence.tokens
        self.step = speaker.info.max_batch_size or POINTS_PER_PASS
        self.heights: dict[float, np.ndarray] = {}  # [words]
        self.slopes: dict[float, np.ndarray] = {}  # [words, positions]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def visit(self, points: Sequence[float]) -> None:
        new = [point for point in points if point not in self.heights]
        for chunk in (new[start : start + self.step] for start in range(0, len(new), self.step)):
            amounts = (
                torch.tensor(chunk)[:, None].repeat(1, self.encoding.layout.length).requires_grad_()
            )
            tokens = self.interpolation(amounts)
            heights = torch.stack([tokens[:, word].sum(1) for word in self.words], dim=1)
            slopes = [torch.autograd.grad(h, amounts, retain_graph=True)[0] for h in heights.sum(0)]
            self.heights.update(zip(chunk, heights.detach().cpu().double().numpy(), strict=True))
            self.slopes.update(zip(chunk, torch.stack(slopes, dim=1).double().numpy(), strict=True))

    def simpson(self, start: float, end: float) -> np.ndarray:
        middle = self.slopes[(start + end) / 2]
        return (end - start) / 6 * (self.slopes[start] + 4 * middle + self.slopes[end])

    def rise(self, start: float, end: float) -> np.ndarray:
        return self.heights[end] - self.heights[start]


def _integrated(path: _Path) -> Attribution:
    edges = np.linspace(0, 1, FIRST_STRETCHES + 1).tolist()
    while True:
        stretches = list(pairwise(edges))
        middles = [(start + end) / 2 for start, end in stretches]
        path.visit([*edges, *middles])
        values = np.stack([path.simpson(*stretch) for stretch in stretches])
        errors = np.abs(values.sum(-1) - [path.rise(*stretch) for stretch in stretches])
        loads = errors / np.maximum(AIM * np.abs(path.rise(0, 1)), ROUNDING)  # [stretches, words]
        short, room = loads.sum(0) > 1, MOST_STRETCHES - len(stretches)
        if not (short.any() and room):
            break
        worst = loads[:, short].max(1)
        chosen = [index for index in np.argsort(-worst)[:room] if worst[index] >= worst.max() / 4]
        edges = sorted([*edges, *(middles[index] for index in chosen)])
    return Attribution.of_signed_maps(path.encoding.layout, values.sum(0), path.rise(0, 1))
