"""Running any network's costly layers in a precision, with fast kernels, without changing it."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from modeling_reg.core.errors import InputError
from modeling_reg.model.folding import FoldingConv2d, add_and_relu
from modeling_reg.speakers.precision import onednn
from modeling_reg.speakers.precision.floating import prepare_conv2d, prepare_linear, tanh_gelu
from modeling_reg.speakers.precision.int8 import (
    Int8Conv2d,
    Int8Linear,
    Quantized,
    quantize_pictures,
    quantize_tokens,
)

# Smaller layers, and those that read pixels, cost too little to be worth their rounding error.
NARROWEST_LINEAR, NARROWEST_CONVOLUTION = 256, 16

Prepared = TypeVar("Prepared")


class Arithmetic:
    """Keeps rounded or packed copies of the weights. The model's own stay as they are, for saving,
    for gradients, and for the methods that measure small changes.
    """

    def __init__(self, precision: str = "float32") -> None:
        self.precision = precision
        self._weights = _WeightCache()

    @contextmanager
    def layers(self) -> Iterator[None]:
        """Each wide layer runs in the precision, and what lies between blocks stays in float32."""
        if self.precision == "float32":
            yield
        elif self.precision == "int8":
            with torch.no_grad(), _Int8Mode(self._weights):
                yield
        else:
            dtype = getattr(torch, self.precision)
            with torch.no_grad(), _HalfMode(self._weights, dtype, upcast=True):
                yield

    @contextmanager
    def backbone(self, device: torch.device) -> Iterator[None]:
        """For a network that nothing is read from, so half precision may reach all of it."""
        if self.precision in ("bfloat16", "float16"):
            dtype = getattr(torch, self.precision)
            mode = _HalfMode(self._weights, dtype, upcast=False)
            with torch.no_grad(), torch.autocast(device.type, dtype), mode:
                yield
        elif self.precision == "float32" and _Float32Mode.applies(device):
            with _Float32Mode(self._weights):
                yield
        else:
            with self.layers():
                yield

    def drop_edited(self) -> None:
        """After a user has had the model. An edit of a weight's `.data` shows only in its values,
        which are too many to read in every pass.
        """
        self._weights.drop_edited()

    def marked(self, fingerprint: str) -> str:
        """Under float32 it stays what saved results hold."""
        if self.precision == "float32":
            return fingerprint
        return hashlib.sha256(f"{fingerprint}{self.precision}".encode()).hexdigest()[:16]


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


class _Entry(NamedTuple):
    versions: list[tuple[Any, ...]]  # of the weight and the vectors
    vectors: list[Tensor]
    checksum: int | None  # of their values, on a CPU
    prepared: Any


class _WeightCache:
    """What was prepared from a layer's tensors, until one of them is trained, edited or moved."""

    def __init__(self) -> None:
        self.entries = WeakIdKeyDictionary()

    def get(
        self, prepare: Callable[[], Prepared], weight: Tensor, *optional: Tensor | None
    ) -> Prepared:
        vectors = [vector for vector in optional if vector is not None]
        versions = [
            (tensor.device, tensor.data_ptr(), tensor.is_inference() or tensor._version)
            for tensor in (weight, *vectors)
        ]
        entry = self.entries.get(weight)
        if entry is None or entry.versions != versions:
            entry = _Entry(versions, vectors, _checksum(weight, *vectors), prepare())
            self.entries[weight] = entry
        return entry.prepared

    def drop_edited(self) -> None:
        for weight, entry in list(self.entries.items()):
            if entry.checksum is None or entry.checksum != _checksum(weight, *entry.vectors):
                del self.entries[weight]


def _checksum(*tensors: Tensor) -> int | None:
    """None on an accelerator, where preparing a layer again is quicker than reading it."""
    if not all(tensor.is_cpu for tensor in tensors):
        return None
    checksum = xxhash.xxh3_64()
    for tensor in tensors:
        as_stored = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        checksum.update(
            tensor.detach().permute(as_stored).reshape(-1).view(torch.uint8).numpy().data
        )
    return checksum.intdigest()


class _Conv2dCall(NamedTuple):
    """A call to `F.conv2d` or to a `FoldingConv2d`."""

    inputs: Tensor
    tensors: tuple[Any, ...]  # the layer's weight, and its bias or its norm's statistics
    weight_and_bias: Callable[[], tuple[Tensor, Tensor | None]]
    options: onednn.ConvOptions
    relu: bool = False
    residual: Tensor | None = None

    @classmethod
    def of(cls, func: Any, args: tuple[Any, ...]) -> "_Conv2dCall | None":
        """None for any other call, and for a narrow layer."""
        if func is FoldingConv2d.forward and _is_wide(args[0].weight, NARROWEST_CONVOLUTION):
            conv, inputs, relu, residual = args
            options = onednn.ConvOptions(conv.stride, conv.padding, conv.dilation, conv.groups)
            tensors = conv.weight, *conv.norm[0].buffers()
            return cls(inputs, tensors, conv.folded, options, relu, residual)
        is_plain = func is F.conv2d and len(args) == 7 and isinstance(args[4], tuple)
        if is_plain and _is_wide(args[1], NARROWEST_CONVOLUTION):
            return cls(args[0], args[1:3], lambda: args[1:3], onednn.ConvOptions(*args[3:]))
        return None

    def run_in(self, dtype: torch.dtype, weights: _WeightCache) -> Tensor:
        conv2d = weights.get(
            lambda: prepare_conv2d(*self.weight_and_bias(), dtype, self.options, self.inputs.shape),
            *self.tensors,
        )
        residual = None if self.residual is None else self.residual.to(dtype)
        return conv2d(self.inputs.to(dtype), self.relu, residual)


class _Float32Mode(TorchFunctionMode):
    """Linear maps are left alone: packed, they gain little, and a tower's memory would double."""

    def __init__(self, weights: _WeightCache) -> None:
        super().__init__()
        self.weights = weights

    @staticmethod
    def applies(device: torch.device) -> bool:
        is_plain_inference = not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        return (
            is_plain_inference
            and bool(torch.backends.mkldnn.enabled)
            and onednn.is_available(device)
        )

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.gelu and kwargs == {"approximate": "tanh"} and args[0].dtype is torch.float32:
            return tanh_gelu(args[0])
        is_folded = func is FoldingConv2d.forward and args[1].dtype is torch.float32
        call = _Conv2dCall.of(func, args) if is_folded else None
        if call and onednn.supports(torch.float32, call.inputs.device):
            return call.run_in(torch.float32, self.weights)
        return func(*args, **(kwargs or {}))


class _RoundingMode(TorchFunctionMode, ABC):
    def __init__(self, weights: _WeightCache) -> None:
        super().__init__()
        self.weights = weights

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs and _is_wide(args[1], NARROWEST_LINEAR):
            return self.linear(*args)
        if call := _Conv2dCall.of(func, args):
            return self.conv2d(call)
        if func is F.gelu:  # within 5e-4 of the tanh form, which takes a CPU five times as long
            return F.gelu(args[0])
        return func(*args, **(kwargs or {}))

    @abstractmethod
    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor: ...

    @abstractmethod
    def conv2d(self, call: _Conv2dCall) -> Tensor: ...


class _HalfMode(_RoundingMode):
    """Autocast alone would convert every weight again in each pass."""

    def __init__(self, weights: _WeightCache, dtype: torch.dtype, upcast: bool) -> None:
        super().__init__(weights)
        self.dtype, self.upcast = dtype, upcast

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        linear = self.weights.get(lambda: prepare_linear(weight, bias, self.dtype), weight, bias)
        outputs = linear(inputs.to(self.dtype))
        # A feed-forward block's hidden units would only be rounded again, by its second map.
        is_hidden = outputs.shape[-1] > inputs.shape[-1]
        return outputs.float() if self.upcast and not is_hidden else outputs

    def conv2d(self, call: _Conv2dCall) -> Tensor:
        outputs = call.run_in(self.dtype, self.weights)
        return outputs.float() if self.upcast else outputs


class _Int8Mode(_RoundingMode):
    last: tuple[Tensor, int, Any, Quantized] | None = None

    def quantized(self, inputs: Tensor, quantize: Callable[[Tensor], Quantized]) -> Quantized:
        """Queries, keys and values often have one input."""
        if inputs.is_inference():  # which has no version to show a change in place
            return quantize(inputs)
        last = self.last
        if not (last and last[0] is inputs and last[1:3] == (inputs._version, quantize)):
            last = self.last = inputs, inputs._version, quantize, quantize(inputs)
        return last[3]

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        linear = self.weights.get(lambda: Int8Linear(weight, bias), weight, bias)
        return linear(self.quantized(inputs, quantize_tokens)).view(*inputs.shape[:-1], len(weight))

    def conv2d(self, call: _Conv2dCall) -> Tensor:
        conv2d = self.weights.get(
            lambda: Int8Conv2d(*call.weight_and_bias(), call.options), *call.tensors
        )
        outputs = conv2d(self.quantized(call.inputs, quantize_pictures))
        return add_and_relu(outputs, call.relu, call.residual)
