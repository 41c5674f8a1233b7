"""Mohebbi et al. (2023): how far a layer's output turns when a partition's values are zeroed."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.passes import mean_over_queries, read_encoder
from modeling_reg.attribution.result import Attribution, Readout
from modeling_reg.model.encoder import Packing
from modeling_reg.model.layers import AttentionTrace
from modeling_reg.model.layout import normalise


def attribute(batch: Batch) -> list[Attribution]:
    layout = batch.layout
    masks = np.stack([layout.positions([name]) for name in layout.names])
    members = torch.from_numpy(masks).to(batch.labels.device)  # [partitions, positions]
    decoder = [
        _shares(trace, layer.feed_forward, members[:, None])
        for trace, layer in zip(batch.traces("cross"), batch.model.decoder.layers, strict=True)
    ]
    encoder = [
        torch.stack(layers, dim=1)
        for _, layers in read_encoder(batch, partial(_encoder_shares, batch, members))
    ]
    return [
        Attribution(decoder=_readout(batch, words), encoder=_readout(batch, sample))
        for words, sample in zip(
            batch.by_word(torch.stack(decoder, dim=2)),
            batch.by_sentence(torch.cat(encoder)),
            strict=True,
        )
    ]


def _encoder_shares(
    batch: Batch, members: Tensor, trace: AttentionTrace, packing: Packing
) -> Tensor:  # [referents, partitions]
    feed_forward = batch.model.encoder.layers[trace.block.layer].feed_forward
    shares = _shares(trace, feed_forward, members[:, packing.index])
    return mean_over_queries(shares, packing.visible)


def _shares(trace: AttentionTrace, feed_forward: nn.Module, members: Tensor) -> Tensor:
    """`members` [partitions, batch or 1, keys] -> [batch, queries, partitions]."""
    whole = F.normalize(feed_forward(trace.outputs).float(), dim=-1)
    distances = []
    for zeroed in members:
        mixed = trace.weights @ (trace.values * zeroed[:, None, :, None])
        lost = F.linear(mixed.transpose(1, 2).flatten(2), trace.block.out_proj.weight)
        changed = F.normalize(feed_forward(trace.outputs - lost).float(), dim=-1)
        # 1 − cos in a form that keeps small angles precise. No loss is no distance, exactly.
        distances.append((whole - changed).square().sum(-1) / 2 * lost.any(-1))
    return normalise(torch.stack(distances, dim=-1))


def _readout(batch: Batch, layer_shares: np.ndarray) -> Readout:  # [samples, layers, partitions]
    chosen = layer_shares[:, batch.chosen_layers(layer_shares.shape[1])]
    return Readout(shares=chosen.mean(1), layer_shares=layer_shares)
