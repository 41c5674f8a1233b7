"""Watching the language model's attention blocks, and finding out how far they can be read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils._pytree import tree_map_only
from transformers import DynamicCache

from modeling_reg.speakers.abilities import (
    AdditiveBlocks,
    AttentionValues,
    AttentionWeights,
    NeutralRequest,
    PromptTraces,
    Stepwise,
)
from modeling_reg.speakers.traces import BlockTrace, Observer, Trace, TraceKind

PROBED = {Stepwise, AttentionWeights, PromptTraces, NeutralRequest, AttentionValues, AdditiveBlocks}


@contextmanager
def traced(
    decoder: Any, cache: Any, observer: Observer, kind: TraceKind, last: int, values: bool
) -> Iterator[None]:
    """A pass within the block shows `observer` its `last` queries, under eager attention."""

    def keep_inputs(layer: Any, args: Any, kwargs: Any) -> None:
        inputs[:] = [args[0] if args else kwargs["hidden_states"]]

    def show(index: int, block: Any, _: Any, output: Any) -> None:
        tensors = {"weights": output[1][:, :, -last:].float().to(decoder.device)}
        if not values:
            return observer(Trace(kind, index, **tensors))
        layer, states = decoder.layers[index], cache.layers[index].values
        tensors["values"] = states.repeat_interleave(output[1].shape[1] // states.shape[1], dim=1)
        tensors["inputs"] = inputs[0][:, -last:].float()
        tensors["outputs"] = tensors["inputs"] + output[0][:, -last:].to(inputs[0].device)
        tensors = {name: value.float().to(decoder.device) for name, value in tensors.items()}
        rest = _Rest(layer, tensors["inputs"])
        parts: dict[str, Any] = {
            "projection": projections[0],
            "feed_forward": rest,
            "gain": gains[index],
        }
        return observer(BlockTrace(kind, index, **tensors, **parts))

    def keep_projection(linear: Any, *_: Any) -> None:
        projections[:] = [linear.weight.to(decoder.device)]

    inputs: list[Tensor] = []
    projections: list[Tensor] = []
    ones = torch.ones(decoder.config.hidden_size, device=decoder.device)
    gains = [_gain(layer, ones) for layer in decoder.layers] if values else []
    with ExitStack() as stack:
        stack.callback(decoder.set_attn_implementation, decoder.config._attn_implementation)
        decoder.set_attn_implementation("eager")
        for index, layer in enumerate(decoder.layers):
            stack.enter_context(layer.register_forward_pre_hook(keep_inputs, with_kwargs=True))
            stack.enter_context(layer.self_attn.register_forward_hook(partial(show, index)))
            if values:
                stack.enter_context(layer.self_attn.o_proj.register_forward_hook(keep_projection))
        yield


def _gain(layer: Any, ones: Tensor) -> Tensor | None:
    """What each of attention's outputs is multiplied by on its way to the residual stream, as by
    the RMS norm of Gemma 3 and GLM-4V. None where they arrive as they are.
    """
    added = torch.stack([ones, 2 * ones])[None]  # a norm whose weight is 1 would pass the first
    arrived = _residual(layer, torch.zeros_like(added), added)
    return None if torch.allclose(arrived, added) else arrived[0, 0]


def _residual(layer: Any, inputs: Tensor, outputs: Tensor) -> Tensor:
    """The residual stream after attention: the layer's result with its feed-forward silenced."""

    def silence(_: Any, __: Any, output: Any) -> Any:
        return tree_map_only(Tensor, torch.zeros_like, output)

    with ExitStack() as stack:
        for part in layer.children():
            if part is not layer.self_attn and any(w.ndim > 1 for w in part.parameters()):
                stack.enter_context(part.register_forward_hook(silence))
        return _Rest(layer, inputs)(outputs)


class _Given(nn.Module):
    def __init__(self, added: Tensor) -> None:
        super().__init__()
        self.added = added

    def forward(self, *_: Any, **__: Any) -> tuple[Tensor, None]:
        return self.added, None


@dataclass(frozen=True)
class _Rest:
    """The layer itself, with its attention's result given. It runs in float32, because half
    precision would round away the small changes that are measured with it.
    """

    layer: Any
    inputs: Tensor

    def __call__(self, outputs: Tensor) -> Tensor:
        layer, block = self.layer, self.layer.self_attn
        device = next(layer.parameters()).device
        layer.self_attn = _Given((outputs - self.inputs).to(device))
        try:
            exact = {name: weight.float() for name, weight in layer.named_parameters()}
            result = functional_call(
                layer, exact, self.inputs.to(device), {"position_embeddings": None}
            )
        finally:
            layer.self_attn = block
        return result.to(outputs.device)


def joined(rows: Sequence[Trace]) -> Trace:
    """One layer's traces of single rows as one, padded with zeros."""

    def padded(name: str) -> Tensor:
        tensors = [getattr(trace, name)[0] for trace in rows]
        return tensors[0][None] if len(tensors) == 1 else _padded(tensors)

    first = rows[0]
    if not isinstance(first, BlockTrace):
        return replace(first, weights=padded("weights"))
    whole: dict[str, Any] = {n: padded(n) for n in ("weights", "inputs", "values", "outputs")}
    assert isinstance(first.feed_forward, _Rest)
    return replace(first, **whole, feed_forward=replace(first.feed_forward, inputs=whole["inputs"]))


def _padded(rows: Sequence[Tensor]) -> Tensor:
    shape = torch.tensor([row.shape for row in rows]).amax(0).tolist()
    whole = rows[0].new_zeros(len(rows), *shape)
    for place, row in zip(whole, rows, strict=True):
        place[tuple(map(slice, row.shape))] = row
    return whole


@torch.no_grad()
def supported_abilities(model: Any) -> set[type]:
    """Those of `PROBED`. They are tried on three tokens, so that no method rests on a guess about
    the architecture.
    """
    decoder = model.get_decoder()
    abilities: set[type] = set()
    layers = getattr(decoder, "layers", ())
    if not layers or not all(hasattr(layer, "self_attn") for layer in layers):
        return abilities
    traces: list[Any] = []
    results: list[Tensor] = []

    def run(values: bool) -> bool:
        cache, ids = DynamicCache(), torch.tensor([[3, 4, 5]], device=model.device)
        traces.clear()
        with traced(decoder, cache, traces.append, "whole", 3, values):
            ends = [
                layer.register_forward_hook(lambda *io: results.append(io[2])) for layer in layers
            ]
            try:
                decoder(input_ids=ids, cache=cache, use_cache=True)
            finally:
                for end in ends:
                    end.remove()
        return len(traces) == len(cache.layers) == len(layers)

    if _holds(lambda: run(values=False)):
        abilities |= {Stepwise, AttentionWeights, PromptTraces, NeutralRequest}
        results.clear()
        if _holds(lambda: run(values=True) and all(map(_adds_up, traces, results, layers))):
            abilities |= {AttentionValues}
            abilities |= {AdditiveBlocks} if all(trace.gain is None for trace in traces) else set()
    return abilities


def _holds(check: Callable[[], bool]) -> bool:
    try:
        return check()
    except Exception:  # a layer of another make fails in any way
        return False


def _adds_up(trace: BlockTrace, result: Tensor, layer: Any) -> bool:
    """The trace gives back the block's output, what of it joins the residual, and the layer's."""
    mixed = (trace.weights @ trace.values).transpose(1, 2).flatten(2)
    added, bias = mixed @ trace.projection.float().T, layer.self_attn.o_proj.bias
    added = added if bias is None else added + bias.to(added)
    expected, arrived = added, _residual(layer, trace.inputs, trace.outputs) - trace.inputs
    if trace.gain is not None:  # a norm also has a factor for each query, which moves no share
        expected, arrived = (
            F.normalize(vector, dim=-1) for vector in (added * trace.gain, arrived)
        )
    pairs = (
        (added, trace.outputs - trace.inputs),
        (expected, arrived),
        (trace.feed_forward(trace.outputs), result.to(added)),
    )
    tolerance = 1e-2 if result.dtype == torch.float32 else 0.1
    return all((ours - theirs).norm() <= tolerance * theirs.norm() for ours, theirs in pairs)
