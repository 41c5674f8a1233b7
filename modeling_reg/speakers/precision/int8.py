"""Linear maps and convolutions in int8, by dynamic quantisation.

Weights are quantised once, with a scale for each output. Inputs are quantised as they come, with a
scale for each token or picture, so no result depends on its batch and nothing is calibrated.
Without oneDNN's kernels, the same integers are multiplied as floats.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from modeling_reg.speakers.precision import onednn

# CPUs without VNNI add two products in 16 bits, which saturate silently above 2 × 255 × 64.
LARGEST_WEIGHT = 64
SIGNED_ZERO_POINT = 128  # the byte that stands for zero, where inputs may be negative
ROTATED_CHANNELS = 32
_SMALLEST_SCALE = 1e-20  # for what is all zero

Kernel = Callable[[Tensor], Tensor]


@cache
def _hadamard(size: int, device: torch.device) -> Tensor:
    """With signs that keep a constant input from gathering in one channel."""
    matrix, pair = torch.ones(1, 1), torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    while len(matrix) < size:
        matrix = torch.kron(pair, matrix)
    signs = torch.tensor([(-1.0) ** (row & (row >> 1)).bit_count() for row in range(size)])
    return (signs[:, None] * matrix / size**0.5).to(device)


def _rotated(rows: Tensor) -> Tensor:
    """Rotates each run of channels. Done to inputs and weights alike it changes no product, and
    spreads out the few large channels of a transformer: that halves SigLIP's rounding error.
    """
    size = math.gcd(rows.shape[1], ROTATED_CHANNELS)
    return (rows.float().reshape(-1, size) @ _hadamard(size, rows.device)).view(rows.shape)


class Quantized(NamedTuple):
    """The values are about (`integers` - `zero_point`) × `scales`."""

    integers: Tensor
    scales: Tensor
    zero_point: int


def _quantize(
    values: Tensor, scales: Tensor, zero_point: int, out: Tensor | None = None
) -> Quantized:
    # From 2²³ on a float is whole, and its last byte is what was added. This takes half the time
    # of converting it. With a second scalar operand, `addcmul` would not be vectorised.
    offsets = values.new_full((values.shape[1], *[1] * (values.ndim - 2)), 2**23 + zero_point)
    shifted = torch.addcmul(offsets, values, 1 / scales, out=out)
    return Quantized(shifted.view(torch.int32).to(torch.uint8), scales, zero_point)


def quantize_tokens(inputs: Tensor) -> Quantized:
    rows = _rotated(inputs.reshape(-1, inputs.shape[-1]))
    largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    scales = (largest / (SIGNED_ZERO_POINT - 1)).clamp_min_(_SMALLEST_SCALE)
    return _quantize(rows, scales, SIGNED_ZERO_POINT, out=rows)


def quantize_pictures(inputs: Tensor) -> Quantized:
    """After a ReLU nothing is negative, and all 256 values go to the rest. The kernels take one
    zero point for a batch, which does no harm: whether a map has signs depends on its layer.
    """
    maps = inputs.float().contiguous(memory_format=torch.channels_last)
    flat = maps.permute(0, 2, 3, 1).flatten(1)
    low, high = flat.amin(1), flat.amax(1)
    zero_point = SIGNED_ZERO_POINT if low.min() < 0 else 0
    scales = (torch.maximum(high, -low) / (255 - zero_point)).clamp_min_(_SMALLEST_SCALE)
    return _quantize(maps, scales[:, None, None, None], zero_point)


def _quantize_weights(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The integers, still as floats, and each row's scale."""
    scales = (rows.abs().amax(1) / LARGEST_WEIGHT).clamp_min_(_SMALLEST_SCALE)
    return (rows / scales[:, None]).round_(), scales


class Int8Linear:
    kernel: Kernel  # from an input's integers to [tokens, outputs], in units of each token's scale

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        integers, scales = _quantize_weights(_rotated(weight))
        self.bias = torch.zeros_like(scales) if bias is None else bias.float()
        if onednn.supports(torch.int8, weight.device):
            offsets = -SIGNED_ZERO_POINT * integers.sum(1) * scales
            self.kernel = onednn.pack_int8_linear(integers.to(torch.int8), scales, offsets)
        else:
            self.kernel = lambda rows: F.linear(rows.float() - SIGNED_ZERO_POINT, integers) * scales

    def __call__(self, inputs: Quantized) -> Tensor:
        sums = self.kernel(inputs.integers)
        return torch.addcmul(self.bias, sums, inputs.scales, out=sums)


class Int8Conv2d:
    def __init__(self, weight: Tensor, bias: Tensor | None, options: onednn.ConvOptions) -> None:
        integers, self.scales = _quantize_weights(weight.float().flatten(1))
        self.bias = torch.zeros_like(self.scales) if bias is None else bias.float()
        self.options, self.is_packed = options, onednn.supports(torch.int8, weight.device)
        dtype = torch.int8 if self.is_packed else torch.float32
        self.integers = integers.view(weight.shape).to(dtype)
        self.kernels: dict[int, Kernel] = {}  # by the inputs' zero point

    def __call__(self, inputs: Quantized) -> Tensor:
        maps, scales, zero_point = inputs
        if self.is_packed:
            if zero_point not in self.kernels:
                self.kernels[zero_point] = onednn.pack_int8_conv2d(
                    self.integers, self.scales, self.options, maps.shape, zero_point
                )
            sums = self.kernels[zero_point](maps)
        else:
            sums = F.conv2d(maps.float() - zero_point, self.integers, None, *self.options)
            sums *= self.scales[:, None, None]
        return torch.addcmul(self.bias[:, None, None], sums, scales, out=sums)
