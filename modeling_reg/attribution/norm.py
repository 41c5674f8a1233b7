"""Kobayashi et al. (2020): the length of what each position adds to the residual stream."""

import torch
from torch import Tensor

from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.passes import mean_over_queries, pieces, read_encoder
from modeling_reg.attribution.result import Attribution
from modeling_reg.attribution.values import projected_values, weights_by_key
from modeling_reg.model.encoder import Packing
from modeling_reg.model.layers import AttentionTrace
from modeling_reg.model.layout import normalise


def attribute(batch: Batch) -> list[Attribution]:
    decoder = torch.stack([normalise(lengths(trace)) for trace in batch.traces("cross")], dim=2)
    encoder = torch.cat([torch.stack(layers, 1) for _, layers in read_encoder(batch, _received)])
    return [
        Attribution(decoder=batch.layer_readout(words), encoder=batch.layer_readout(sample))
        for words, sample in zip(batch.by_word(decoder), batch.by_sentence(encoder), strict=True)
    ]


def _received(trace: AttentionTrace, packing: Packing) -> Tensor:  # [referents, positions]
    return packing.unpack(mean_over_queries(normalise(lengths(trace)), packing.visible))


def lengths(trace: AttentionTrace) -> Tensor:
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
