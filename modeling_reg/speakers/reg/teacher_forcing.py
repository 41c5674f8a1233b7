"""The decoder on many sentences per referent, at the cost of their words alone."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.layers import AttentionTrace
from modeling_reg.model.modeling_reg import IGNORED, RegForConditionalGeneration

TOKENS_PER_PASS = 2048  # bounds the logits, which are [tokens, vocabulary]
LINES_PER_PASS = 128  # bounds cross-attention's keys and values, of which each line has a copy
TOKENS_PER_LINE = 128  # self-attention costs its square


def decode(
    model: RegForConditionalGeneration,
    encoded: RegEncoderOutput,
    labels: Tensor,  # [sentences, tokens]
    rows: Tensor,  # [sentences]: each one's row of `encoded`
    style_ids: Tensor,  # [sentences]
    mask_padding: bool = False,
) -> Tensor:
    """The decoder's output [sentences, tokens, width]; zero where a label is ignored.

    A referent's sentences are laid end to end in one row, where they share its keys and values.
    `mask_padding` is for the authors' way, in which padding has labels and is no key.
    """
    ids = model.prepare_decoder_input_ids_from_labels(labels)
    if mask_padding:
        return model.decoder(ids, encoded, ids != model.config.pad_token_id, rows, style_ids)[-1]

    used, rows = rows.unique(return_inverse=True)
    sentence, position = (labels != IGNORED).nonzero().T
    row = rows[sentence]
    in_row = row[:, None] == torch.arange(len(used), device=row.device)  # [tokens, rows]
    column = in_row.cumsum(0).gather(1, row[:, None])[:, 0] - 1

    def laid_out(values: Tensor) -> Tensor:
        return values.new_zeros(len(used), int(column.max()) + 1).index_put_((row, column), values)

    states = model.decoder(
        laid_out(ids[sentence, position]),
        encoded if len(used) == len(encoded["attention_mask"]) else encoded.select(used),
        style_ids=laid_out(style_ids[sentence]),
        position_ids=laid_out(position),
    )[-1]
    outputs = states.new_zeros(*labels.shape, states.shape[-1])
    return outputs.index_put((sentence, position), states[row, column])


def passes(rows: list[int], lengths: list[int]) -> Iterator[list[list[int]]]:
    """Any number of sentences, as lines for `decode` of bounded size. A line is of one row."""
    by_row: dict[int, list[list[int]]] = {}

    def tokens(line: list[int]) -> int:
        return sum(lengths[sentence] for sentence in line)

    for sentence, row in enumerate(rows):
        own = by_row.setdefault(row, [[]])
        if own[-1] and tokens(own[-1]) + lengths[sentence] > TOKENS_PER_LINE:
            own.append([])
        own[-1].append(sentence)
    waiting = sorted((line for own in by_row.values() for line in own), key=tokens, reverse=True)
    while waiting:
        size = max(1, min(LINES_PER_PASS, TOKENS_PER_PASS // tokens(waiting[0])))
        yield waiting[:size]
        del waiting[:size]


def mean_over_slots(
    model: RegForConditionalGeneration,
    encoded: RegEncoderOutput,
    labels: Tensor,
    rows: Tensor,
    style_ids: Tensor,
) -> Tensor:
    """Cross-attention as the authors' code reads it: at each step, the mean over all decoder
    slots, padding included. [layers, sentences, heads, tokens, positions].
    """
    config, ids = model.config, model.prepare_decoder_input_ids_from_labels(labels)
    slots = torch.arange(config.max_position_embeddings, device=ids.device)
    shape = (config.decoder_layers, config.num_attention_heads, config.layout.length)
    weights = torch.zeros(*ids.shape, *shape, device=ids.device)
    layers: list[Tensor] = []

    def reduce(trace: AttentionTrace) -> None:
        if trace.block.kind == "cross":
            layers.append(trace.weights.mean(2))

    for step in range(ids.shape[1]):
        going = torch.nonzero(labels[:, step] != IGNORED)[:, 0]
        padded = F.pad(
            ids[going, : step + 1], (0, len(slots) - step - 1), value=config.pad_token_id
        )
        layers.clear()
        model.decoder(
            padded,
            encoded.select(rows[going]),
            attention_mask=(slots <= step).expand_as(padded),
            style_ids=style_ids[going],
            observer=reduce,
        )
        weights[going, step] = torch.stack(layers, dim=1).float()
    return weights.permute(2, 0, 3, 1, 4)
