"""Kobayashi et al. (2020): the length of what each position adds to the residual stream."""

import torch
from torch import Tensor

from modeling_reg.attribution.batch import Batch, mean_over_queries
from modeling_reg.attribution.result import Attribution
from modeling_reg.attribution.values import projected_values, weights_by_key
from modeling_reg.model.layout import normalise
from modeling_reg.model.packing import Packing
from modeling_reg.speakers.traces import BlockTrace, pieces


def attribute(batch: Batch) -> list[Attribution]:
    decoder = torch.stack([lengths(trace) for trace in batch.traces("cross")], dim=2)
    sides = [batch.word_readouts(decoder)]
    if batch.has_encoder:
        encoder = batch.within(batch.encoder_layers(_received))
        sides.append(batch.readouts(batch.by_sentence(encoder)))
    return [Attribution(*readouts) for readouts in zip(*sides, strict=True)]


def _received(trace: BlockTrace, packing: Packing, _: slice) -> Tensor:  # [referents, positions]
    return packing.unpack(mean_over_queries(normalise(lengths(trace)), packing.visible))


def lengths(trace: BlockTrace) -> Tensor:
    """‖Σ_h a_h u_h‖ for weights a and projected values u: [batch, queries, keys].

    Its square is aᵀ(uuᵀ)a, so no vector is built for any pair of a query and a key.
    """
    count, heads, queries, keys = trace.weights.shape
    numbers = keys * heads * max(queries, trace.outputs.shape[-1])
    squares = []
    for rows in pieces(count, numbers, trace.weights.device):
        values, weights = projected_values(trace, rows), weights_by_key(trace, rows)
        squares.append((weights @ (values @ values.mT)).mul_(weights).sum(-1))
    return torch.cat(squares).clamp_(min=0).sqrt_().mT
