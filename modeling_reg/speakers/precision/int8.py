"""Linear maps and convolutions on whole numbers.

Weights are rounded once, with a scale for each output. Inputs are rounded as they come, with a
scale for each token or picture, so no result depends on its batch and nothing is calibrated.
"""

import math
import platform
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# CPUs without VNNI add two products in 16 bits, which saturate silently above 2 × 255 × 64.
LARGEST_WEIGHT = 64
MIDDLE = 128  # the byte that stands for zero, where inputs may be negative
MIXED_CHANNELS = 32
_TINY = 1e-20  # a scale for what is all zero


def has_kernels(device: torch.device) -> bool:
    """Elsewhere the same whole numbers are multiplied as floats."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


@cache
def _rotation(size: int, device: torch.device) -> Tensor:
    """Hadamard's matrix, with signs that keep a constant input from gathering in one channel."""
    matrix, pair = torch.ones(1, 1), torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    while len(matrix) < size:
        matrix = torch.kron(pair, matrix)
    signs = torch.tensor([(-1.0) ** (row & (row >> 1)).bit_count() for row in range(size)])
    return (signs[:, None] * matrix / size**0.5).to(device)


def _mixed(rows: Tensor) -> Tensor:
    """Rotates each run of channels. Done to inputs and weights alike it changes no product, and
    spreads out the few large channels of a transformer: that halves SigLIP's rounding error.
    """
    size = math.gcd(rows.shape[1], MIXED_CHANNELS)
    return (rows.float().reshape(-1, size) @ _rotation(size, rows.device)).view(rows.shape)


class Rounded(NamedTuple):
    """The values are about (`whole` - `zero`) × `step`."""

    whole: Tensor
    step: Tensor
    zero: int


def _rounded(values: Tensor, step: Tensor, zero: int, out: Tensor | None = None) -> Rounded:
    # From 2²³ on a float is whole, and its last byte is what was added. This takes half the time
    # of converting it. With a second scalar operand, `addcmul` would not be vectorised.
    offsets = values.new_full((values.shape[1], *[1] * (values.ndim - 2)), 2**23 + zero)
    shifted = torch.addcmul(offsets, values, 1 / step, out=out)
    return Rounded(shifted.view(torch.int32).to(torch.uint8), step, zero)


def round_tokens(inputs: Tensor) -> Rounded:
    rows = _mixed(inputs.reshape(-1, inputs.shape[-1]))
    largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    step = (largest / (MIDDLE - 1)).clamp_min_(_TINY)
    return _rounded(rows, step, MIDDLE, out=rows)


def round_pictures(inputs: Tensor) -> Rounded:
    """After a ReLU nothing is negative, and all 256 values go to the rest. The kernels take one
    zero for a batch, which does no harm: whether a map has signs depends on its layer.
    """
    maps = inputs.float().contiguous(memory_format=torch.channels_last)
    flat = maps.permute(0, 2, 3, 1).flatten(1)
    low, high = flat.amin(1), flat.amax(1)
    zero = MIDDLE if low.min() < 0 else 0
    step = (torch.maximum(high, -low) / (255 - zero)).clamp_min_(_TINY)[:, None, None, None]
    return _rounded(maps, step, zero)


class _Weights:
    def __init__(self, rows: Tensor, bias: Tensor | None) -> None:
        self.scales = (rows.abs().amax(1) / LARGEST_WEIGHT).clamp_min_(_TINY)
        self.whole = (rows / self.scales[:, None]).round_()
        self.bias = torch.zeros_like(self.scales) if bias is None else bias.float()
        self.zeros = torch.zeros_like(self.scales, dtype=torch.long)
        self.is_packed = has_kernels(rows.device)


class Int8Linear(_Weights):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(_mixed(weight), bias)
        self.of_middle = -MIDDLE * self.whole.sum(1) * self.scales
        if self.is_packed:
            self.whole = torch.ops.onednn.qlinear_prepack(self.whole.to(torch.int8), None)

    def sums(self, inputs: Rounded) -> Tensor:
        """[tokens, outputs], in each token's steps."""
        if not self.is_packed:
            return F.linear(inputs.whole.float() - MIDDLE, self.whole) * self.scales
        return torch.ops.onednn.qlinear_pointwise(
            inputs.whole, 1.0, 0, self.whole, self.scales, self.zeros, self.of_middle,
            1.0, 0, torch.float32, "none", [], "",
        )  # fmt: skip

    def __call__(self, inputs: Rounded) -> Tensor:
        sums = self.sums(inputs)
        return torch.addcmul(self.bias, sums, inputs.step, out=sums)


class Int8Convolution(_Weights):
    def __init__(self, weight: Tensor, bias: Tensor | None = None, *, shape: Any) -> None:
        """`shape` is the stride, padding, dilation and groups."""
        super().__init__(weight.float().flatten(1), bias)
        self.shape, self.whole = shape, self.whole.view(weight.shape)
        self.packed: dict[int, Tensor] = {}  # by the inputs' zero
        if self.is_packed:
            self.whole = self.whole.to(torch.int8)

    def __call__(self, inputs: Rounded) -> Tensor:
        whole, step, zero = inputs
        if self.is_packed:
            if zero not in self.packed:
                self.packed[zero] = torch.ops.onednn.qconv_prepack(
                    self.whole, self.scales, 1.0, zero, *self.shape, list(whole.shape)
                )
            sums = torch.ops.onednn.qconv2d_pointwise(
                whole, 1.0, zero, self.packed[zero], self.scales, self.zeros, None, *self.shape,
                1.0, 0, torch.float32, "none", [], "",
            )  # fmt: skip
        else:
            sums = F.conv2d(whole.float() - zero, self.whole, None, *self.shape)
            sums *= self.scales[:, None, None]
        return torch.addcmul(self.bias[:, None, None], sums, step, out=sums)
