"""Pictures to grids of features. Networks are built empty; `checkpoints` fetches their weights."""

from importlib import import_module
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from modeling_reg.core.errors import InputError

from .configuration_reg import RegConfig
from .folding import fold_frozen_norms

UNTRAINED_RESNET_STAGES = ("conv1", "layer1")
CPU_PICTURES_PER_EARLY_PASS = 2


class Backbone(nn.Module):
    """[batch, 3, size, size] -> [batch, grid * grid, channels], row-major."""

    body: nn.Module

    def __init__(self, config: RegConfig) -> None:
        super().__init__()
        self.grid_size, self.colour_bins = config.grid_size, config.colour_bins
        self.frozen = config.freeze_backbone
        self.channels = self.build(config) + config.colour_bins**3

    def build(self, config: RegConfig) -> int:
        """Create `self.body` and return its number of channels."""
        raise NotImplementedError

    def feature_map(self, pixel_values: Tensor) -> Tensor:  # [batch, channels, rows, columns]
        return self.body(pixel_values)

    def forward(self, pixel_values: Tensor) -> Tensor:
        features = self.feature_map(pixel_values)
        if features.shape[-1] != self.grid_size:
            features = pool_to_grid(features, self.grid_size)
        if self.colour_bins:
            colours = colour_histograms(pixel_values, self.colour_bins, self.grid_size)
            features = torch.cat([features, colours.to(features.dtype)], dim=1)
        return features.flatten(2).transpose(1, 2)

    def freeze(self) -> None:
        """Mark what is not trained."""
        self.requires_grad_(not self.frozen)

    def train(self, mode: bool = True) -> "Backbone":
        return super().train(mode and not self.frozen)


def pool_to_grid(maps: Tensor, grid_size: int) -> Tensor:
    """Adaptive average pooling, which MPS has only for sizes that the grid divides."""
    if not any(length % grid_size for length in maps.shape[-2:]):
        return F.adaptive_avg_pool2d(maps, grid_size)
    for _ in ("columns", "rows"):
        length = maps.shape[-1]
        ends = [
            (i * length // grid_size, -(-(i + 1) * length // grid_size)) for i in range(grid_size)
        ]
        maps = torch.stack([maps[..., start:end].mean(-1) for start, end in ends], dim=-1).mT
    return maps


def colour_histograms(pixel_values: Tensor, bins: int, grid_size: int) -> Tensor:
    """A soft RGB histogram per cell. Pretrained features learn to ignore colour; speakers don't."""
    rgb = _as_rgb(F.avg_pool2d(pixel_values, 4))
    centres = torch.arange(bins, device=rgb.device)[:, None, None]
    red, green, blue = (1 - (rgb[:, :, None] * (bins - 1) - centres).abs()).relu().unbind(1)
    joint = red[:, :, None, None] * green[:, None, :, None] * blue[:, None, None, :]
    histograms = pool_to_grid(joint.flatten(1, 3), grid_size)
    return 4 * bins * histograms.sqrt()  # on the scale of the learned features beside them


def _as_rgb(pixel_values: Tensor) -> Tensor:  # from 0 to 1
    mean, deviation = pixel_values.new_tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])
    return pixel_values * deviation[:, None, None] + mean[:, None, None]


def _as_map(tokens: Tensor) -> Tensor:
    side = round(tokens.shape[1] ** 0.5)
    return tokens.transpose(1, 2).unflatten(2, (side, side))


class TimmBackbone(Backbone):
    """Any timm network, with batch norm frozen. ResNets run at output stride 16."""

    def build(self, config: RegConfig) -> int:
        # transformers demands every package that saved code names in an import statement.
        timm = import_module("timm")
        name = config.backbone.removeprefix("timm/")
        if not timm.is_model(name):
            raise InputError(f"timm has no network '{name}'. See timm.list_models().")
        self.is_resnet = name.split(".")[0] in timm.list_models(module="resnet")
        defaults = {"output_stride": 16, "zero_init_last": False} if self.is_resnet else {}
        options = defaults | (config.backbone_options or {})
        try:
            body = timm.create_model(name, pretrained=False, num_classes=0, **options)
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"timm cannot build '{name}' with {options}: {error} "
                "Check the name's tag and backbone_options."
            ) from error
        self.body = import_module("timm.layers").freeze_batch_norm_2d(body)
        if self.is_resnet:
            fold_frozen_norms(self.body)
        return body.num_features

    def feature_map(self, pixel_values: Tensor) -> Tensor:
        pixel_values = pixel_values.contiguous(memory_format=torch.channels_last)
        if self.is_resnet and pixel_values.is_cpu and not torch.is_grad_enabled():
            return self._resnet_in_pieces(pixel_values)
        features = self.body.forward_features(pixel_values)  # type: ignore[operator]
        if features.ndim == 3:
            return _as_map(features[:, getattr(self.body, "num_prefix_tokens", 0) :])
        channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        return features.permute(0, 3, 1, 2) if channels_last else features

    def _resnet_in_pieces(self, pixel_values: Tensor) -> Tensor:
        """The early stages have large maps, which should stay in the processor's cache. The late
        ones have large weights, which should be read once for all pictures.
        """
        body: Any = self.body
        pieces = [
            body.layer2(body.layer1(body.maxpool(body.act1(body.bn1(body.conv1(pictures))))))
            for pictures in pixel_values.split(CPU_PICTURES_PER_EARLY_PASS)
        ]
        return body.layer4(body.layer3(torch.cat(pieces)))

    def freeze(self) -> None:
        super().freeze()
        for stage in UNTRAINED_RESNET_STAGES if self.is_resnet else ():
            self.body.get_submodule(stage).requires_grad_(False)


class Dinov2Backbone(Backbone):
    """Each token is a patch's features beside those of its view's class token."""

    def build(self, config: RegConfig) -> int:
        from transformers import Dinov2Config, Dinov2Model

        network = Dinov2Config(**(config.backbone_options or {}))
        self.body = Dinov2Model(network)
        return 2 * network.hidden_size

    def feature_map(self, pixel_values: Tensor) -> Tensor:
        tokens = self.body(pixel_values).last_hidden_state
        patches = tokens[:, 1:]
        return _as_map(torch.cat([patches, tokens[:, :1].expand_as(patches)], dim=-1))


class SiglipBackbone(Backbone):
    """Each token is a patch's features beside its view's embedding, which text is compared with."""

    def build(self, config: RegConfig) -> int:
        from transformers import SiglipVisionConfig, SiglipVisionModel

        network = SiglipVisionConfig(**(config.backbone_options or {}))
        self.body = SiglipVisionModel(network)
        self.width: int = network.hidden_size
        return 2 * self.width

    def feature_map(self, pixel_values: Tensor) -> Tensor:
        body: Any = self.body
        patches = body.embeddings.patch_embedding(2 * _as_rgb(pixel_values) - 1)
        # On small views SigLIP names 37% of COCO's objects with these, and 11% with blended ones.
        table = _as_map(body.embeddings.position_embedding.weight[None])
        patches = patches + F.interpolate(table, patches.shape[-2:], mode="nearest-exact")
        tokens = body.post_layernorm(body.encoder(patches.flatten(2).mT).last_hidden_state)
        # Token by token in memory, or the head's attention multiplies each with its own weights.
        pooled = body.head(tokens.transpose(0, 1).contiguous().transpose(0, 1))
        whole = F.normalize(pooled, dim=-1)[:, None] * self.width**0.5
        tokens = F.layer_norm(tokens, (self.width,))
        return _as_map(torch.cat([tokens, whole.expand_as(tokens)], dim=-1))

    def embeddings(self, features: Tensor) -> Tensor:
        """Each cell's copy of its view's embedding, at length 1."""
        return features[..., self.width : 2 * self.width] * self.width**-0.5


class ConvBackbone(Backbone):
    """Three strided convolutions, trained from nothing: enough for the synthetic scenes."""

    def build(self, config: RegConfig) -> int:
        widths = (3, 16, 32, 64)
        self.body = nn.Sequential()
        for before, after in pairwise(widths):
            self.body.extend([nn.Conv2d(before, after, 4, 2, 1), nn.GroupNorm(4, after), nn.ReLU()])
        return widths[-1]


BACKBONES = {
    "timm": TimmBackbone,
    "dinov2": Dinov2Backbone,
    "siglip": SiglipBackbone,
    "conv": ConvBackbone,
}
