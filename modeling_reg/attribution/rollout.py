"""Abnar & Zuidema (2020): attention followed back through the layers below."""

import torch
from torch import Tensor

from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.mixing import Mixing, chained
from modeling_reg.attribution.result import Attribution
from modeling_reg.speakers.traces import Trace


def attribute(batch: Batch) -> list[Attribution]:
    if not batch.has_encoder:
        return [
            Attribution(readout) for readout in batch.word_readouts(chained(batch, _with_residual))
        ]
    mixing = Mixing.of(batch, _with_residual)
    layers = [mixing.to_input(t.weights.float().mean(1), t.layer) for t in batch.traces("cross")]
    decoder = batch.word_readouts(torch.stack(layers, dim=2))
    return [Attribution(*sides) for sides in zip(decoder, mixing.encoder_readouts(), strict=True)]


def _with_residual(trace: Trace) -> Tensor:
    attention = trace.weights.float().mean(1)
    return (attention + torch.eye(attention.shape[-1], device=attention.device)) / 2
