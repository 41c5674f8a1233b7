"""Abnar & Zuidema (2020): cross-attention followed back through the encoder's attention."""

import torch
from torch import Tensor

from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.mixing import Mixing
from modeling_reg.attribution.result import Attribution
from modeling_reg.model.layers import AttentionTrace
from modeling_reg.model.layout import normalise


def attribute(batch: Batch) -> list[Attribution]:
    mixing = Mixing.of(batch, _with_residual)
    layers = [
        normalise(mixing.to_input(trace.weights.float().mean(1), trace.block.layer))
        for trace in batch.traces("cross")
    ]
    return [
        Attribution(decoder=batch.layer_readout(words), encoder=encoder)
        for words, encoder in zip(
            batch.by_word(torch.stack(layers, dim=2)), mixing.encoder_readouts(), strict=True
        )
    ]


def _with_residual(trace: AttentionTrace) -> Tensor:
    attention = trace.weights.float().mean(1)
    return (attention + torch.eye(attention.shape[-1], device=attention.device)) / 2
