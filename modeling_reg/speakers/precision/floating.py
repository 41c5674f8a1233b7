"""Layers in a floating-point type, with their weights converted and packed once."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from modeling_reg.model.folding import add_and_relu
from modeling_reg.speakers.precision import onednn

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


def _has_kernels(weight: Tensor) -> bool:
    return weight.dtype is not torch.float16 and onednn.supports(weight.dtype, weight.device)


def _converted(
    weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    return weight.detach().to(dtype), None if bias is None else bias.detach().to(dtype)


def prepare_linear(
    weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    weight, bias = _converted(weight, bias, dtype)
    if _has_kernels(weight):
        return onednn.pack_linear(weight, bias)
    return lambda inputs: F.linear(inputs, weight, bias)


def prepare_conv2d(
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
    options: onednn.ConvOptions,
    input_shape: torch.Size,
) -> Callable[[Tensor, bool, Tensor | None], Tensor]:
    """Gives a function of the inputs and of the last two arguments of `add_and_relu`."""
    weight, bias = _converted(weight, bias, dtype)
    if _has_kernels(weight):
        return onednn.pack_conv2d(weight, bias, options, input_shape)
    return lambda inputs, relu, residual: add_and_relu(
        F.conv2d(inputs, weight, bias, *options), relu, residual
    )


def tanh_gelu(inputs: Tensor) -> Tensor:
    """By 1 + tanh(x) = 2 sigmoid(2x). PyTorch's tanh takes an x86 CPU over twice as long."""
    slopes = inputs.new_full(inputs.shape[-1:], _GELU_SLOPE)  # a scalar would not be vectorised
    gates = torch.addcmul(slopes, inputs, inputs, value=0.044715 * _GELU_SLOPE)
    return gates.mul_(inputs).sigmoid_().mul_(inputs)
