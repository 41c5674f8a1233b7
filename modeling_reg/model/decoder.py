"""Words so far and the encoder's states in, a state for each next word out."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import EncoderDecoderCache

from .configuration_reg import RegConfig
from .encoder import RegEncoderOutput
from .errors import InputError
from .layers import Attention, DecoderLayer, Observer, XavierEmbedding, sinusoids


class RegDecoder(nn.Module):
    def __init__(self, config: RegConfig) -> None:
        super().__init__()
        width, self.slots = config.hidden_size, config.max_position_embeddings
        self.word_embeddings = XavierEmbedding(config.vocab_size, width)
        self.position_embeddings = XavierEmbedding(self.slots, width)
        styles = len(config.styles or ())
        self.style_embeddings = XavierEmbedding(styles, width) if styles > 1 else None
        self.embedding_norm = nn.LayerNorm(width, eps=1e-12)
        self.dropout = nn.Dropout(config.dropout)
        self.layers: Any = nn.ModuleList(
            DecoderLayer(config, layer) for layer in range(config.decoder_layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(
        self,
        input_ids: Tensor,  # [sentences, length]
        encoded: RegEncoderOutput,
        attention_mask: Tensor | None = None,  # [sentences, cached + length]
        referent_index: Tensor | None = None,  # [sentences]: each one's row of `encoded`
        style_ids: Tensor | None = None,  # [sentences] or one per token; by default the first style
        cache: EncoderDecoderCache | None = None,
        observer: Observer | None = None,
        position_ids: Tensor | None = None,  # several sentences in a row: each counts from 0
    ) -> tuple[Tensor, ...]:
        """The states before each layer, and last the normed output [sentences, length, width]."""
        start = cache.get_seq_length() if cache is not None else 0
        slots = torch.arange(start + input_ids.shape[1], device=input_ids.device)
        self_mask = (slots <= slots[start:, None])[None, None]
        if position_ids is not None:
            sentence = (position_ids == 0).cumsum(1)[:, None]
            self_mask = self_mask & (sentence[..., None] == sentence[:, :, None])
        elif len(slots) > self.slots:
            raise InputError(f"The model holds {self.slots} tokens. Use a shorter expression.")

        positions = self.position_embeddings(
            slots[start:] if position_ids is None else position_ids
        )
        states = self.word_embeddings(input_ids) + positions
        if self.style_embeddings is not None:
            style_ids = input_ids.new_zeros(1) if style_ids is None else style_ids
            states = states + self.style_embeddings(style_ids.reshape(len(style_ids), -1))
        states = self.dropout(self.embedding_norm(states))

        if attention_mask is not None:
            self_mask = self_mask & attention_mask.bool()[:, None, None]
        visible = encoded["attention_mask"]
        cross_mask = (visible if referent_index is None else visible[referent_index])[:, None, None]

        history = []
        for layer in self.layers:
            history.append(states)
            memory = _memory(layer.cross_attn, encoded, referent_index, cache)
            states = layer.self_attn(states, positions, self_mask, cache=cache, observer=observer)
            states = layer.cross_attn(states, positions, cross_mask, memory, observer=observer)
            states = layer.feed_forward(states)
        return (*history, self.norm(states))


def _memory(
    block: Attention,
    encoded: RegEncoderOutput,
    referent_index: Tensor | None,
    cache: EncoderDecoderCache | None,
) -> tuple[Tensor, Tensor]:
    """Cross-attention's keys and values, projected once per referent and once per generation."""
    if cache is not None and cache.is_updated.get(block.layer):
        kept = cache.cross_attention_cache.layers[block.layer]
        return kept.keys, kept.values
    layers = encoded.layer_states
    states = encoded["last_hidden_state"] if layers is None else layers[:, block.layer]
    keys, values = block.keys_and_values(states, sinusoids(states.shape[1], states))
    if referent_index is not None:
        keys, values = keys.index_select(0, referent_index), values.index_select(0, referent_index)
    if cache is not None:
        keys, values = cache.cross_attention_cache.update(keys, values, block.layer)
        cache.is_updated[block.layer] = True
    return keys, values
