"""Linear maps and convolutions in half precision, with weights laid out once for the kernels.

PyTorch's plain functions do that again in each call, which takes a third of a CPU's time.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from modeling_reg.model.folding import finished
from modeling_reg.speakers.precision.int8 import has_kernels

_USUAL_ROWS = 256


def can_pack(dtype: torch.dtype, device: torch.device) -> bool:
    is_for_it = dtype is torch.bfloat16 and has_kernels(device)
    return is_for_it and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class _Weights:
    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.dtype, self.weight = dtype, weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.is_packed = can_pack(dtype, weight.device)


class HalfLinear(_Weights):
    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__(weight, bias, dtype)
        if self.is_packed:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _USUAL_ROWS)

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.dtype)
        if not self.is_packed:
            return F.linear(inputs, self.weight, self.bias)
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")


class HalfConvolution(_Weights):
    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, shape: Any, like: Tensor
    ) -> None:
        """`shape` is the stride, padding, dilation and groups. `like` is a usual input."""
        super().__init__(weight, bias, dtype)
        self.shape = shape
        if self.is_packed:
            self.shape = shape[1], shape[0], *shape[2:]
            self.weight = torch.ops.mkldnn._reorder_convolution_weight(
                self.weight, *self.shape, list(like.shape)
            )

    def __call__(
        self, inputs: Tensor, rectify: bool = False, added: Tensor | None = None
    ) -> Tensor:
        inputs = inputs.to(self.dtype)
        own: Any = self.weight, self.bias, *self.shape
        if not self.is_packed:
            return finished(F.conv2d(inputs, *own), rectify, added)
        kernel, then = torch.ops.mkldnn._convolution_pointwise, "relu" if rectify else None
        if added is None:
            return kernel(inputs, *own, then or "none", [], "")
        return kernel.binary(inputs, added.to(self.dtype), *own, "add", None, then, [], "")
