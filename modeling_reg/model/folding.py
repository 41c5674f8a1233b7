"""Frozen batch norm computed inside the convolution before it. The saved tensors stay apart."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function_unary


class FoldedNorm(nn.Module):
    """Holds a frozen norm's statistics. Its convolution has already applied them."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.eps: float = norm.eps  # type: ignore[assignment]
        for name in ("weight", "bias", "running_mean", "running_var"):
            self.register_buffer(name, getattr(norm, name))

    def forward(self, features: Tensor) -> Tensor:
        return features


class FoldingConv2d(nn.Conv2d):
    norm: tuple[FoldedNorm]  # in a tuple, so that the norm is not saved a second time

    def folded(self) -> tuple[Tensor, Tensor]:
        (norm,) = self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight = self.weight * scale[:, None, None, None]
        weight = weight.contiguous(memory_format=torch.channels_last)
        return weight, norm.bias - norm.running_mean * scale

    def forward(
        self, features: Tensor, relu: bool = False, residual: Tensor | None = None
    ) -> Tensor:
        if has_torch_function_unary(features):  # a mode may keep what is folded
            arguments = self, features, relu, residual
            return handle_torch_function(FoldingConv2d.forward, (features,), *arguments)
        return add_and_relu(self._conv_forward(features, *self.folded()), relu, residual)


def add_and_relu(maps: Tensor, relu: bool, residual: Tensor | None) -> Tensor:
    """In place."""
    maps = maps if residual is None else maps.add_(residual)
    return maps.relu_() if relu else maps


class FoldingBottleneck(nn.Module):
    """timm's plain block. Its convolutions are told what follows, as some kernels do it in one."""

    conv1: FoldingConv2d
    conv2: FoldingConv2d
    conv3: FoldingConv2d
    downsample: nn.Module | None

    @staticmethod
    def stands_for(block: nn.Module) -> bool:
        parts = [type(part) for part in block.children() if type(part) is not nn.Identity]
        plain = [FoldingConv2d, FoldedNorm, nn.ReLU] * 3
        return type(block).__name__ == "Bottleneck" and parts in (plain, [*plain, nn.Sequential])

    def forward(self, features: Tensor) -> Tensor:
        shortcut = features if self.downsample is None else self.downsample(features)
        return self.conv3(self.conv2(self.conv1(features, True), True), True, shortcut)


def fold_frozen_norms(network: nn.Module) -> None:
    """For networks in which a norm that follows a convolution among siblings also runs after it."""
    for parent in list(network.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            frozen = type(norm).__name__ == "FrozenBatchNorm2d"
            if frozen and type(conv) is nn.Conv2d and conv.bias is None:
                folded = FoldedNorm(norm)
                setattr(parent, name, folded)
                conv.__class__ = FoldingConv2d
                conv.norm = (folded,)  # type: ignore[assignment]
        if FoldingBottleneck.stands_for(parent):
            parent.__class__ = FoldingBottleneck
