"""The paper's method: raw attention weights, summed over each partition."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.result import Attribution, Readout
from modeling_reg.model.layers import AttentionTrace


def attribute(batch: Batch) -> list[Attribution]:
    weights = _mean_over_slots(batch) if batch.protocol == "original" else _own_query(batch)
    assert batch.encoding.received is not None
    return [
        Attribution(decoder=_readout(batch, words), encoder=_readout(batch, encoder))
        for words, encoder in zip(
            batch.by_word(weights), batch.by_sentence(batch.encoding.received), strict=True
        )
    ]


def _own_query(batch: Batch) -> Tensor:  # [sentences, tokens, layers, heads, positions]
    return torch.stack([trace.weights.transpose(1, 2) for trace in batch.traces("cross")], dim=2)


def _mean_over_slots(batch: Batch) -> Tensor:
    """The authors' code: at each step, the mean over all decoder slots, padding included."""
    config, ids = batch.model.config, batch.input_ids
    slots = torch.arange(config.max_position_embeddings, device=ids.device)
    layers: list[Tensor] = []

    def reduce(trace: AttentionTrace) -> None:
        if trace.block.kind == "cross":
            layers.append(trace.weights.mean(2))

    shape = (config.decoder_layers, config.num_attention_heads, batch.layout.length)
    weights = torch.zeros(*ids.shape, *shape, device=ids.device)
    for step in range(ids.shape[1]):
        rows = torch.nonzero(batch.labels[:, step] >= 0)[:, 0]
        padded = F.pad(ids[rows, : step + 1], (0, len(slots) - step - 1), value=config.pad_token_id)
        layers.clear()
        batch.model.decoder(
            padded,
            batch.encoding.outputs.select(batch.referent_index[rows]),
            attention_mask=(slots <= step).expand_as(padded),
            style_ids=None if batch.style_ids is None else batch.style_ids[rows],
            observer=reduce,
        )
        weights[rows, step] = torch.stack(layers, dim=1).float()
    return weights


def _readout(batch: Batch, head_maps: np.ndarray) -> Readout:  # [samples, layers, heads, positions]
    readout = batch.layer_readout(head_maps.mean(2))
    readout.head_shares = batch.layout.shares(head_maps)
    readout.head_maps = head_maps if batch.head_maps else None
    return readout
