"""oneDNN's kernels for weights that are packed, which is to say laid out for them, only once.

PyTorch's public functions pack weights again in each call, and it has these kernels only as the
private operators that `torch.compile` emits. No other module calls them, and they are used only if
they pass a check here. So a release that changes them costs speed, and nothing else.
"""

import logging
import platform
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

logger = logging.getLogger(__name__)

_USUAL_ROWS = 256
_NO_ACTIVATION: tuple[str, list[float], str] = "none", [], ""
_AS_FLOATS = 1.0, 0, torch.float32  # the scale, zero point and type of an int8 kernel's output


class ConvOptions(NamedTuple):
    """In the order of `F.conv2d`."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


def is_available(device: torch.device) -> bool:
    is_x86 = device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and torch.backends.mkldnn.is_available()


def supports(dtype: torch.dtype, device: torch.device) -> bool:
    return is_available(device) and _passes_check(dtype)


def pack_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, *_NO_ACTIVATION)


def pack_conv2d(
    weight: Tensor, bias: Tensor | None, options: ConvOptions, input_shape: torch.Size
) -> Callable[[Tensor, bool, Tensor | None], Tensor]:
    """The kernel also adds a residual and applies a ReLU. It takes inputs of other shapes too."""
    settings = options.padding, options.stride, options.dilation, options.groups
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *settings, list(input_shape))
    kernel = torch.ops.mkldnn._convolution_pointwise

    def conv2d(inputs: Tensor, relu: bool, residual: Tensor | None) -> Tensor:
        if residual is None:
            return kernel(inputs, packed, bias, *settings, "relu" if relu else "none", [], "")
        activation = "relu" if relu else None
        return kernel.binary(
            inputs, residual, packed, bias, *settings, "add", None, activation, [], ""
        )

    return conv2d


def pack_int8_linear(weight: Tensor, scales: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """From uint8 to float32, with int8 weights and a scale for each output."""
    packed = torch.ops.onednn.qlinear_prepack(weight, None)
    zero_points = torch.zeros_like(scales, dtype=torch.long)
    return lambda inputs: torch.ops.onednn.qlinear_pointwise(
        inputs, 1.0, 0, packed, scales, zero_points, bias, *_AS_FLOATS, *_NO_ACTIVATION
    )


def pack_int8_conv2d(
    weight: Tensor, scales: Tensor, options: ConvOptions, input_shape: torch.Size, zero_point: int
) -> Callable[[Tensor], Tensor]:
    """As `pack_int8_linear`, for inputs with that zero point."""
    packed = torch.ops.onednn.qconv_prepack(
        weight, scales, 1.0, zero_point, *options, list(input_shape)
    )
    weights = packed, scales, torch.zeros_like(scales, dtype=torch.long), None
    return lambda inputs: torch.ops.onednn.qconv2d_pointwise(
        inputs, 1.0, zero_point, *weights, *options, *_AS_FLOATS, *_NO_ACTIVATION
    )


@cache
def _passes_check(dtype: torch.dtype) -> bool:
    """Whether the kernels give what the public functions do, on numbers that every type holds."""
    try:
        if dtype is torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        with torch.device("cpu"), torch.no_grad(), torch.autocast("cpu", enabled=False):
            pairs = _int8_examples() if dtype is torch.int8 else _floating_examples(dtype)
        if all(packed.float().equal(public) for packed, public in pairs):
            return True
        fault = "they give other results"
    except (AttributeError, RuntimeError, TypeError) as error:
        fault = f"{error!s:.100}"
    logger.warning(
        f"The fast kernels for {dtype} do not work with PyTorch {torch.__version__} ({fault}), "
        "so slower ones are used."
    )
    return False


_EXAMPLE_OPTIONS = ConvOptions(stride=(2, 2), padding=(1, 1), dilation=(3, 3), groups=1)


def _example(*shape: int) -> Tensor:
    """Of -1, 0 and 1. Random ones would move the global generator."""
    return (torch.arange(torch.Size(shape).numel()) % 7 % 3 - 1).view(shape).float()


def _floating_examples(dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
    weight, bias, rows = _example(16, 16, 3, 3), _example(16), _example(3, 144)
    maps = _example(2, 9, 9, 16).permute(0, 3, 1, 2)
    convolved = F.conv2d(maps, weight, bias, *_EXAMPLE_OPTIONS)
    residual = torch.ones_like(convolved, dtype=dtype)
    linear = pack_linear(weight.flatten(1).to(dtype), bias.to(dtype))
    conv2d = pack_conv2d(weight.to(dtype), bias.to(dtype), _EXAMPLE_OPTIONS, maps.shape)
    return [
        (linear(rows.to(dtype)), F.linear(rows, weight.flatten(1), bias)),
        (conv2d(maps.to(dtype), True, None), convolved.relu()),
        (conv2d(maps.to(dtype), True, residual), (convolved + 1).relu()),
    ]


def _int8_examples() -> list[tuple[Tensor, Tensor]]:
    weight, bias, rows = _example(16, 16, 3, 3), _example(16), _example(3, 144) + 1
    maps, scales = _example(2, 9, 9, 16).permute(0, 3, 1, 2), _example(16) + 2
    scaled = weight * scales[:, None, None, None]
    linear = pack_int8_linear(weight.flatten(1).to(torch.int8), scales, bias)
    conv2d = pack_int8_conv2d(weight.to(torch.int8), scales, _EXAMPLE_OPTIONS, maps.shape, 128)
    return [
        (linear(rows.byte()), F.linear(rows, scaled.flatten(1), bias)),
        (conv2d((maps + 128).byte()), F.conv2d(maps, scaled, None, *_EXAMPLE_OPTIONS)),
    ]
