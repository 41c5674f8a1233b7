"""Running any network's linear maps and convolutions in a lower precision, without changing it."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from modeling_reg.core.errors import InputError
from modeling_reg.model.folding import FoldingConv2d, finished
from modeling_reg.speakers.precision.half import HalfConvolution, HalfLinear
from modeling_reg.speakers.precision.int8 import (
    Int8Convolution,
    Int8Linear,
    Rounded,
    round_pictures,
    round_tokens,
)

# Smaller layers, and those that read pixels, cost too little to be worth their rounding error.
NARROWEST_LINEAR, NARROWEST_CONVOLUTION = 256, 16
_SAMPLE = 64


class Arithmetic:
    """Keeps rounded copies of the weights. The model's own stay as they are, for saving, for
    gradients, and for the methods that measure small changes.
    """

    def __init__(self, precision: str = "float32") -> None:
        self.precision = precision
        self.kept = WeakIdKeyDictionary()

    @contextmanager
    def layers(self) -> Iterator[None]:
        """Each wide layer runs in the precision, and gives float32."""
        if self.precision == "float32":
            yield
            return
        with torch.no_grad(), _Int8(self) if self.precision == "int8" else _Half(self):
            yield

    @contextmanager
    def backbone(self, device: torch.device) -> Iterator[None]:
        """For a network that nothing is read from, so half precision may reach all of it."""
        if self.precision in ("float32", "int8"):
            with self.layers():
                yield
            return
        autocast = torch.autocast(device.type, getattr(torch, self.precision))
        with torch.no_grad(), autocast, _Half(self, widen=False):
            yield

    def marked(self, fingerprint: str) -> str:
        """Under float32 it stays what saved results hold."""
        if self.precision == "float32":
            return fingerprint
        return hashlib.sha256(f"{fingerprint}{self.precision}".encode()).hexdigest()[:16]

    def once(self, weight: Tensor, make: Callable[[], Any]) -> Any:
        """Made again if the weight was trained or moved. Edits of `.data` show only in values."""
        sample = weight.detach()[:: max(1, len(weight) // _SAMPLE), 0]
        mark = weight.device, weight.data_ptr(), weight._version
        known = self.kept.get(weight)
        if known is None or known[0] != mark or (weight.is_cpu and not known[1].equal(sample)):
            known = self.kept[weight] = mark, sample.clone(), make()
        return known[2]


def precision_of(model: Any, asked: str) -> tuple[str, Arithmetic]:
    """Its name, and what is left to do: weights in half precision need nothing more."""
    held = str(model.dtype).removeprefix("torch.")
    if held == "float32":
        return asked, Arithmetic(asked)
    if asked not in ("float32", held):
        raise InputError(f"The model was loaded in {held}. Load it in float32 for {asked}.")
    return held, Arithmetic()


def quantization_of(model: Any) -> str | None:
    """Such as "bitsandbytes-4bit". A quantised model's `dtype` is that of its other weights."""
    settings = getattr(model.config, "quantization_config", None)
    if not settings:  # it may have been quantised after it was loaded
        return None if all(map(_is_plain, model.parameters())) else "quantised"
    settings = settings if isinstance(settings, dict) else settings.to_dict()
    method = settings.get("quant_method") or "quantised"
    bits = next((n for n in (4, 8) if settings.get(f"load_in_{n}bit")), settings.get("bits"))
    return getattr(method, "value", method) + (f"-{bits}bit" if bits else "")


def reported_precision(model: Any, precision: str) -> str:
    quantization = quantization_of(model)
    return f"{quantization}-{precision}".removesuffix("-float32") if quantization else precision


def cast_weights(model: nn.Module, dtype: torch.dtype) -> None:
    """Unlike `to`, this leaves quantised layers alone, and buffers such as rotary frequencies."""
    for module in model.modules():
        if all(map(_is_plain, weights := list(module.parameters(recurse=False)))):
            for weight in weights:
                weight.data = weight.data.to(dtype)


def _is_plain(weight: Tensor) -> bool:
    return type(weight) is nn.Parameter and weight.is_floating_point() and weight.itemsize > 1


def _is_wide(weight: Tensor, least: int) -> bool:
    return isinstance(weight, nn.Parameter) and weight.ndim > 1 and min(weight.shape[:2]) >= least


class _Mode(TorchFunctionMode, ABC):
    def __init__(self, arithmetic: Arithmetic) -> None:
        super().__init__()
        self.once = arithmetic.once

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs and _is_wide(args[1], NARROWEST_LINEAR):
            return self.linear(*args)
        if func is FoldingConv2d.forward and _is_wide(args[0].weight, NARROWEST_CONVOLUTION):
            own = args[0]
            shape = own.stride, own.padding, own.dilation, own.groups
            return self.convolution(args[1], own.weight, own.folded, shape, args[2:])
        is_plain = func is F.conv2d and len(args) == 7 and isinstance(args[4], tuple)
        if is_plain and _is_wide(args[1], NARROWEST_CONVOLUTION):
            return self.convolution(args[0], args[1], lambda: args[1:3], args[3:], (False, None))
        if func is F.gelu:  # within 5e-4 of the tanh form, which takes a CPU five times as long
            return F.gelu(args[0])
        return func(*args, **(kwargs or {}))

    @abstractmethod
    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor: ...

    @abstractmethod
    def convolution(
        self, inputs: Tensor, key: Tensor, weights: Any, shape: Any, then: Any
    ) -> Tensor:
        """`weights` gives the weight and the bias that are made of the parameter `key`.
        `then` are the last arguments of `finished`.
        """


class _Half(_Mode):
    """Autocast alone would convert every weight again in each pass."""

    def __init__(self, arithmetic: Arithmetic, widen: bool = True) -> None:
        super().__init__(arithmetic)
        self.dtype, self.widen = getattr(torch, arithmetic.precision), widen

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        found = self.once(weight, lambda: HalfLinear(weight, bias, self.dtype))(inputs)
        return found.float() if self.widen else found

    def convolution(
        self, inputs: Tensor, key: Tensor, weights: Any, shape: Any, then: Any
    ) -> Tensor:
        how = {"dtype": self.dtype, "shape": shape, "like": inputs}
        found = self.once(key, lambda: HalfConvolution(*weights(), **how))(inputs, *then)
        return found.float() if self.widen else found


class _Int8(_Mode):
    last: tuple[Tensor, int, Any, Rounded] | None = None

    def rounded(self, inputs: Tensor, round_off: Callable[[Tensor], Rounded]) -> Rounded:
        """Queries, keys and values often have one input."""
        if inputs.is_inference():  # which has no version to show a change in place
            return round_off(inputs)
        last = self.last
        if not (last and last[0] is inputs and last[1:3] == (inputs._version, round_off)):
            last = self.last = inputs, inputs._version, round_off, round_off(inputs)
        return last[3]

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        own = self.once(weight, lambda: Int8Linear(weight, bias))
        return own(self.rounded(inputs, round_tokens)).view(*inputs.shape[:-1], len(weight))

    def convolution(
        self, inputs: Tensor, key: Tensor, weights: Any, shape: Any, then: Any
    ) -> Tensor:
        own = self.once(key, lambda: Int8Convolution(*weights(), shape=shape))
        return finished(own(self.rounded(inputs, round_pictures)), *then)
