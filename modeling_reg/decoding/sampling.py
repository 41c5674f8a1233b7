"""Sampling in which each referent has a generator of its own, so its batch does not matter."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import (
    GenerationConfig,
    LogitsProcessor,
    LogitsProcessorList,
    TemperatureLogitsWarper,
    TopPLogitsWarper,
)


class GumbelNoise(LogitsProcessor):
    """The largest score after this noise is a draw from the softmax of the scores before."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        seeds = (int.from_bytes(hashlib.sha256(key).digest()) for key in keys)
        self.generators = [np.random.default_rng(seed) for seed in seeds]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        noise = np.stack([random.gumbel(size=scores.shape[1]) for random in self.generators])
        return scores + torch.from_numpy(noise).float().to(scores.device)


def sampler(keys: Sequence[bytes], config: GenerationConfig) -> LogitsProcessorList:
    """For greedy search. `keys` seed the rows; a checkpoint may set a temperature and a top-p."""
    steps = LogitsProcessorList()
    if config.temperature not in (None, 1):
        steps.append(TemperatureLogitsWarper(float(config.temperature)))
    if config.top_p not in (None, 1):
        steps.append(TopPLogitsWarper(config.top_p))
    steps.append(GumbelNoise(keys))
    return steps
