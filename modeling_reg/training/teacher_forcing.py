"""The decoder on many sentences per referent, at the cost of their words alone."""

import torch
from torch import Tensor

from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.modeling_reg import IGNORED, RegForConditionalGeneration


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
