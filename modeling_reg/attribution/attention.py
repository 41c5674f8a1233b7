"""The paper's method: raw attention weights, summed over each partition."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.result import Attribution, Readout


def attribute(batch: Batch) -> list[Attribution]:
    traces = batch.traces("slots" if batch.original else "cross")
    weights = torch.stack([trace.weights.float().transpose(1, 2) for trace in traces], dim=2)
    sides = [_readouts(batch, weights, batch.by_word)]
    if received := [one.received.movedim(-1, 0) for one in batch.seen if one.received is not None]:
        weights = pad_sequence(received, batch_first=True).movedim(1, -1)
        sides.append(_readouts(batch, weights, batch.by_sentence))
    return [Attribution(*readouts) for readouts in zip(*sides, strict=True)]


def _readouts(
    batch: Batch, weights: Tensor, samples: Callable[[Tensor], list[np.ndarray]]
) -> list[Readout]:
    """`weights` are [sentences, ..., layers, heads, keys]."""
    readouts = batch.readouts(samples(batch.within(weights.mean(-2))))
    for readout, one, heads in zip(
        readouts, batch.seen, samples(batch.within(weights)), strict=True
    ):
        maps = heads[..., : one.layout.length]
        readout.head_shares = one.layout.shares(maps)
        readout.head_maps = maps if batch.head_maps else None
    return readouts
