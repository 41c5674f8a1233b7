"""Words so far and the encoder's states in, a state for each next word out."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import EncoderDecoderCache

from modeling_reg.core.errors import InputError

from .configuration_reg import RegConfig
from .encoder import RegEncoderOutput
from .layers import (
    AttentionObserver,
    DecoderLayer,
    UnprojectedMemory,
    ViewMixer,
    XavierEmbedding,
    sinusoids,
)

NOUN_DROPOUT = 0.15


class RegDecoder(nn.Module):
    is_noun: Tensor

    def __init__(self, config: RegConfig) -> None:
        super().__init__()
        width, self.slots = config.hidden_size, config.max_position_embeddings
        self.word_embeddings = XavierEmbedding(config.vocab_size, width)
        self.position_embeddings = XavierEmbedding(self.slots, width)
        styles = len(config.styles or ())
        self.style_embeddings = XavierEmbedding(styles, width) if styles > 1 else None
        self.config = config
        if config.kinds:
            # All nouns share a vector, by which one that was never trained on is still read.
            self.noun_embedding = XavierEmbedding(1, width)
            self.register_buffer("is_noun", torch.zeros(config.vocab_size))
        if config.free_nouns:
            heads = config.num_attention_heads
            self.view_gains = nn.Parameter(torch.full((heads,), 0.5 / heads))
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
        observer: AttentionObserver | None = None,
        position_ids: Tensor | None = None,  # several sentences in a row: each counts from 0
    ) -> tuple[Tensor, ...]:
        """The states before each layer, and last the normed output [sentences, length, width].
        With an open vocabulary, that is followed by the mixture of the views' embeddings.
        """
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
        states = self._embed(input_ids) + positions
        if self.style_embeddings is not None:
            style_ids = input_ids.new_zeros(1) if style_ids is None else style_ids
            states = states + self.style_embeddings(style_ids.reshape(len(style_ids), -1))
        states = self.dropout(self.embedding_norm(states))

        if attention_mask is not None:
            self_mask = self_mask & attention_mask.bool()[:, None, None]
        visible = encoded["attention_mask"]
        cross_mask = (visible if referent_index is None else visible[referent_index])[:, None, None]

        history = []
        mixer = self._mixer(encoded, referent_index, observer) if self.config.kinds else None
        memories = self._memories(encoded, input_ids.numel(), referent_index, cache)
        for layer, memory in zip(self.layers, memories, strict=True):
            history.append(states)
            states = layer.self_attn(states, positions, self_mask, cache=cache, observer=observer)
            watching = mixer if mixer and layer is self.layers[-1] else observer
            states = layer.cross_attn(states, positions, cross_mask, memory, observer=watching)
            states = layer.feed_forward(states)
        states = self.norm(states)
        if mixer and mixer.views is not None:
            states = torch.cat([states, (mixer.mixed @ mixer.views).to(states)], -1)
        return (*history, states)

    def _embed(self, input_ids: Tensor) -> Tensor:
        words = self.word_embeddings(input_ids)
        if not self.config.kinds:
            return words
        is_noun = self.is_noun[input_ids, None]
        if self.training:
            words = words * (1 - is_noun * (torch.rand_like(is_noun) < NOUN_DROPOUT))
        return words + is_noun * self.noun_embedding.weight

    def _mixer(
        self,
        encoded: RegEncoderOutput,
        referent_index: Tensor | None,
        observer: AttentionObserver | None,
    ) -> ViewMixer:
        rows = slice(None) if referent_index is None else referent_index
        shares, views = encoded["view_shares"][rows], encoded["view_embeddings"][rows]
        heads = self.config.num_attention_heads
        gains = self.view_gains if self.config.free_nouns else views.new_full((heads,), 1 / heads)
        return ViewMixer(shares, views, gains, observer)

    def _memories(
        self,
        encoded: RegEncoderOutput,
        tokens: int,
        referent_index: Tensor | None,
        cache: EncoderDecoderCache | None,
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """What each layer's cross-attention reads. Keys and values are projected once per referent
        and once per generation, or not at all where the `tokens` that read them are few.
        """
        last = encoded["last_hidden_state"]
        referents, length, width = last.shape

        def by_sentence(tensors: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
            if referent_index is None:
                return tensors
            return tuple(tensor.index_select(0, referent_index) for tensor in tensors)

        def positions() -> Tensor:
            if encoded.position_ids is None:
                return sinusoids(length, last)
            return sinusoids(self.config.layout.length, last)[encoded.position_ids]

        unprojected = None
        for index, layer in enumerate(self.layers):
            block = layer.cross_attn
            if cache is not None and cache.is_updated.get(index):
                cached = cache.cross_attention_cache.layers[index]
                yield cached.keys, cached.values
                continue
            states = last if encoded.layer_states is None else encoded.layer_states[:, index]
            # Absorbing takes as many products as projecting at `width / heads` tokens a referent.
            if 2 * tokens * block.heads <= referents * width and block.can_absorb():
                if unprojected is None or encoded.layer_states is not None:
                    unprojected = UnprojectedMemory(*by_sentence((states + positions(), states)))
                yield unprojected
                continue
            keys, values = by_sentence(block.keys_and_values(states, positions()))
            if cache is not None:
                keys, values = cache.cross_attention_cache.update(keys, values, index)
                cache.is_updated[index] = True
            yield keys, values
