"""Pre-norm transformer blocks.

They differ from the textbook's in one way, which follows the authors' code: positions are added to
queries and keys in every layer, after the norm, and never to values.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import EncoderDecoderCache

from .configuration_reg import RegConfig

BlockKind = Literal["encoder", "self", "cross"]


@dataclass
class AttentionTrace:
    """What one attention block computed: `outputs = inputs + block.project(weights @ values)`."""

    block: "Attention"
    inputs: Tensor  # [batch, queries, width], the residual stream
    get_values: Callable[[], Tensor]  # they may have to be computed, and most readouts need none
    weights: Tensor  # [batch, heads, queries, keys]
    outputs: Tensor  # [batch, queries, width]
    embeddings: Tensor | None = None  # [batch, keys, embedding]: further values, alike in all heads
    gains: Tensor | None = None  # [heads]: the factor with which each head passes those on

    @cached_property
    def values(self) -> Tensor:  # [batch, heads, keys, head width]
        return self.get_values()


class UnprojectedMemory(NamedTuple):
    """What cross-attention's keys and values are projections of, each [batch, keys, width]."""

    with_positions: Tensor
    states: Tensor


AttentionObserver = Callable[[AttentionTrace], None]
"""Sees each attention block as it runs, so that a readout need not keep every layer's maps."""


class XavierLinear(nn.Linear):
    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.xavier_uniform_(self.weight)


class AttentionLinear(nn.Linear):
    """Starts as in `nn.MultiheadAttention`, where query, key and value are one Xavier matrix."""

    def __init__(self, width: int, gain: float) -> None:
        self.gain = gain
        super().__init__(width, width)

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight, gain=self.gain)
        nn.init.zeros_(self.bias)


class XavierEmbedding(nn.Embedding):
    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)


def sinusoids(length: int, like: Tensor) -> Tensor:
    """[length, width], in the width, type and place of `like`."""
    width = like.shape[-1]
    rates = 10000 ** (-torch.arange(0, width, 2, device=like.device) / width)
    angles = torch.arange(length, device=like.device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1).to(like.dtype)


class Attention(nn.Module):
    """Norm, attention and residual. Hidden keys get exactly zero, also when all are hidden."""

    def __init__(self, config: RegConfig, kind: BlockKind, layer: int) -> None:
        super().__init__()
        self.kind, self.layer, self.heads = kind, layer, config.num_attention_heads
        self.dropout, self.attention_dropout = config.dropout, config.attention_dropout
        self.norm = nn.LayerNorm(config.hidden_size)
        self.q_proj = AttentionLinear(config.hidden_size, gain=0.5**0.5)
        self.k_proj = AttentionLinear(config.hidden_size, gain=0.5**0.5)
        self.v_proj = AttentionLinear(config.hidden_size, gain=0.5**0.5)
        self.out_proj = AttentionLinear(config.hidden_size, gain=1.0)

    def split(self, states: Tensor) -> Tensor:  # -> [batch, heads, length, head width]
        return states.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def project(self, mixed: Tensor) -> Tensor:  # [batch, heads, queries, head width] ->
        return self.out_proj(mixed.transpose(1, 2).flatten(2))

    def keys_and_values(self, states: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        return self.split(self.k_proj(states + positions)), self.split(self.v_proj(states))

    def can_absorb(self) -> bool:
        """Whether it takes an `UnprojectedMemory`, for which it reads two layers' weights instead
        of calling them. A layer with a hook or an adapter, or a quantised one, is more than that.
        """
        return not (self.training or torch.is_grad_enabled()) and all(
            type(layer) is AttentionLinear
            and not (layer._forward_hooks or layer._forward_pre_hooks)
            and type(layer.weight) is nn.Parameter
            and (layer.weight.device.type, layer.weight.dtype) == ("cpu", torch.float32)
            for layer in (self.k_proj, self.v_proj)
        )

    def forward(
        self,
        states: Tensor,
        positions: Tensor,
        mask: Tensor,  # [batch or 1, 1, queries or 1, keys], true where a key may be seen
        memory: tuple[Tensor, Tensor] | None = None,  # keys and values, or `UnprojectedMemory`
        cache: EncoderDecoderCache | None = None,
        observer: AttentionObserver | None = None,
    ) -> Tensor:
        normed = self.norm(states)
        queries = self.split(self.q_proj(normed + positions))
        keys, values = memory or self.keys_and_values(normed, positions)
        if cache is not None:
            keys, values = cache.self_attention_cache.update(keys, values, self.layer)

        sees_any = mask.any(-1, keepdim=True)
        mask = mask | ~sees_any  # a softmax over nothing would be NaN
        dropout = self.attention_dropout if self.training else 0.0
        slow_when_fused = queries.is_cpu and queries.requires_grad  # measured: its backward pass
        if isinstance(memory, UnprojectedMemory):
            weights, mixed = self._attend_absorbed(queries, memory, mask, sees_any)
        elif observer is None and not slow_when_fused:
            mixed = F.scaled_dot_product_attention(queries, keys, values, mask, dropout) * sees_any
        else:
            scores = (queries * queries.shape[-1] ** -0.5) @ keys.transpose(-1, -2)
            weights = _masked_softmax(scores, mask, sees_any)
            mixed = F.dropout(weights, dropout, self.training) @ values
        outputs = states + F.dropout(self.project(mixed), self.dropout, self.training)
        if observer is not None:

            def get_values() -> Tensor:
                if isinstance(memory, UnprojectedMemory):
                    return self.split(self.v_proj(memory.states))
                return values

            observer(AttentionTrace(self, states, get_values, weights, outputs))
        return outputs

    def _attend_absorbed(
        self, queries: Tensor, memory: UnprojectedMemory, mask: Tensor, sees_any: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The weights and the mixed values, by weight absorption: q·(Kx) is (Kᵀq)·x, and a mean of
        Vx is V times the mean of x. So a few queries are projected, and not the whole memory.
        The keys' bias adds the same to all of a query's scores, and drops out.
        """
        key_maps, value_maps = (
            layer.weight.unflatten(0, (self.heads, -1)) for layer in (self.k_proj, self.v_proj)
        )  # [heads, head width, width]
        batch, heads, length, head_width = queries.shape
        absorbed = torch.einsum("bhqd,hdw->bhqw", queries * head_width**-0.5, key_maps)
        scores = absorbed.flatten(1, 2) @ memory.with_positions.mT
        weights = _masked_softmax(scores.view(batch, heads, length, -1), mask, sees_any)
        means = (weights.flatten(1, 2) @ memory.states).view(batch, heads, length, -1)
        mixed = torch.einsum("bhqw,hdw->bhqd", means, value_maps)
        return weights, mixed + self.v_proj.bias.view(heads, 1, -1) * sees_any


def _masked_softmax(scores: Tensor, mask: Tensor, sees_any: Tensor) -> Tensor:
    """Overwrites `scores`, which spares a CPU the page faults of a second tensor of their size."""
    scores.add_(torch.where(mask, 0.0, -torch.inf))
    in_place = scores.is_cpu and not torch.is_grad_enabled()
    weights = torch.softmax(scores, -1, out=scores) if in_place else scores.softmax(-1)
    return weights if sees_any.all() else weights * sees_any


class FeedForward(nn.Module):
    """Norm, two linear maps and residual."""

    def __init__(self, config: RegConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.hidden_size)
        self.fc1 = XavierLinear(config.hidden_size, config.intermediate_size)
        self.fc2 = XavierLinear(config.intermediate_size, config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, states: Tensor) -> Tensor:
        return states + self.dropout(self.fc2(self.fc1(self.norm(states)).relu_()))


class EncoderLayer(nn.Module):
    def __init__(self, config: RegConfig, layer: int) -> None:
        super().__init__()
        self.self_attn = Attention(config, "encoder", layer)
        self.feed_forward = FeedForward(config)


class DecoderLayer(nn.Module):
    def __init__(self, config: RegConfig, layer: int) -> None:
        super().__init__()
        self.self_attn = Attention(config, "self", layer)
        self.cross_attn = Attention(config, "cross", layer)
        self.feed_forward = FeedForward(config)


class ViewMixer:
    """An observer that lets a block carry the views' embeddings, which an open vocabulary names.

    A token holds a share of each view's embedding. Each head mixes the keys' shares by its
    weights, as it does their values, and passes them on with its gain.
    """

    mixed: Tensor  # [batch, queries, views]

    def __init__(
        self,
        shares: Tensor,  # [batch, keys, views]
        views: Tensor | None,  # [batch, views, embedding], for an observer that reads values
        gains: Tensor,  # [heads]
        observer: AttentionObserver | None,
    ) -> None:
        self.shares, self.views, self.gains, self.observer = shares, views, gains, observer

    def __call__(self, trace: AttentionTrace) -> None:
        by_head = trace.weights.to(self.shares).flatten(1, 2) @ self.shares
        self.mixed = (by_head.unflatten(1, (len(self.gains), -1)) * self.gains[:, None, None]).sum(
            1
        )
        if self.observer is not None:
            embeddings = None if self.views is None else self.shares @ self.views
            self.observer(replace(trace, embeddings=embeddings, gains=self.gains))


class WeightRecorder:
    """An observer that keeps the weights for `output_attentions`, and passes each trace on."""

    def __init__(self, observer: AttentionObserver | None) -> None:
        self.observer = observer
        self.weights: dict[BlockKind, tuple[Tensor, ...]] = {"encoder": (), "self": (), "cross": ()}

    def __call__(self, trace: AttentionTrace) -> None:
        self.weights[trace.block.kind] += (trace.weights,)
        if self.observer is not None:
            self.observer(trace)
