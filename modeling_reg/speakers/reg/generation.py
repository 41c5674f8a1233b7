"""Words from the encoder's states: by the stock `generate`, or a token at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache

from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.speakers.reg.seeing import RegSeen, distinct, encoded, style_ids


def run_generate(
    model: RegForConditionalGeneration,
    encoded: RegEncoderOutput,
    max_new_tokens: int,
    style_ids: Tensor | None = None,
    **options: Any,
) -> list[list[int]]:
    """Each row's tokens after the start, up to and with the end token if it was reached."""
    sequences = model.generate(
        encoder_outputs=RegEncoderOutput(**encoded),  # a copy: beam search changes it in place
        style_ids=style_ids,
        max_length=max_new_tokens + 1,
        **options,
    )
    end = model.config.eos_token_id
    rows = sequences[:, 1:].tolist()
    return [row[: row.index(end) + 1] if end in row else row for row in rows]


class RegSteps:
    def __init__(self, model: RegForConditionalGeneration, seen: Sequence[RegSeen]) -> None:
        boxes, self.index = distinct(seen)
        self.model, self.encoded, self.style_ids = model, encoded(model, boxes), style_ids(seen)
        self.cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self.advance(torch.full_like(self.index, model.config.decoder_start_token_id))

    @torch.no_grad()
    def advance(self, ids: Tensor, order: Tensor | None = None) -> None:
        if order is not None:  # cross-attention is the same for rows that saw the same
            self.cache.self_attention_cache.reorder_cache(order)
        states = self.model.decoder(
            ids[:, None], self.encoded, None, self.index, self.style_ids, self.cache
        )[-1]
        self.log_probs = self.model.head(states[:, -1]).float().log_softmax(-1)
