"""Ferrando et al. (2022): contributions to each attention block's output, chained over layers."""

from collections.abc import Iterator

import torch
from torch import Tensor

from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.mixing import Mixing, chained
from modeling_reg.attribution.norm import projected_values, weights_by_key
from modeling_reg.attribution.result import Attribution
from modeling_reg.core.layout import normalise
from modeling_reg.speakers.traces import BlockTrace, pieces


def attribute(batch: Batch) -> list[Attribution]:
    if not batch.has_encoder:
        return _without_encoder(batch)
    mixing = Mixing.of(batch, contributions)
    source = batch.log_probs.new_zeros(*batch.log_probs.shape, batch.visible.shape[1])
    prefix = torch.ones_like(source[..., :1])  # summed over its tokens from the start
    for self_attention, cross in zip(batch.traces("self"), batch.traces("cross"), strict=True):
        from_states, residual = contributions(cross).split([source.shape[-1], 1], dim=-1)
        carried = residual * contributions(self_attention)
        source = mixing.to_input(from_states, cross.layer) + carried @ source
        prefix = carried @ prefix
    return [
        Attribution(decoder, encoder, prefix=text)
        for decoder, encoder, text in zip(
            batch.readouts(map(normalise, batch.by_word(batch.within(source)))),
            mixing.encoder_readouts(),
            batch.by_word(prefix[..., 0]),
            strict=True,
        )
    ]


def _without_encoder(batch: Batch) -> list[Attribution]:
    source = chained(batch, contributions)[:, :, -1]
    triples = zip(batch.word_readouts(source), batch.by_word(source), batch.encodings, strict=True)
    return [
        Attribution(readout, prefix=words[:, encoding.layout.length :].sum(1))
        for readout, words, encoding in triples
    ]


def contributions(trace: BlockTrace) -> Tensor:
    """max(0, ‖y‖₁ − ‖y − T‖₁) for each of `terms`, rows normalised: [batch, queries, columns]."""
    count, _, queries, keys = trace.weights.shape
    outputs = trace.outputs.float()[:, None]
    sizes = outputs.abs()
    losses = outputs.new_empty(count, keys + (trace.kind == "cross"), queries)
    for rows, columns, piece in terms(trace):
        # Subtracting before summing keeps small terms precise, and those of zero exactly zero.
        losses[rows, columns] = piece.sub_(outputs[rows]).abs_().sub_(sizes[rows]).sum(-1)
    return normalise(losses.neg_().clamp_(min=0).mT)


def terms(trace: BlockTrace) -> Iterator[tuple[slice, slice, Tensor]]:
    """The terms T, in pieces [rows, columns, queries, width] that the caller may overwrite.

    With the output bias they sum over columns to the block's output. There is a column for each
    key. The residual joins the diagonal in self-attention and is a last column in cross-attention.
    """
    count, heads, queries, keys = trace.weights.shape
    width, device = trace.outputs.shape[-1], trace.outputs.device
    for rows in pieces(count, keys * max(queries, heads) * width, device):
        values, weights = projected_values(trace, rows), weights_by_key(trace, rows)
        residual = trace.inputs[rows].float()
        for columns in pieces(keys, residual.numel(), device):
            piece = weights[:, columns] @ values[:, columns]
            if trace.kind != "cross":
                piece.diagonal(columns.start, dim1=1, dim2=2).add_(residual[:, columns].mT)
            yield rows, columns, piece
        if trace.kind == "cross":
            yield rows, slice(keys, keys + 1), residual[:, None].clone()
