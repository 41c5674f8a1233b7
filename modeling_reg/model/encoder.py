"""Partitions to tokens, and self-attention over the visible ones."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.utils import ModelOutput

from modeling_reg.core.packing import Packing

from .backbone import BACKBONES
from .comparison import LOCATION_COMPARISON, VISUAL_COMPARISON, look_difference, scaled
from .configuration_reg import VISUAL_PARTITIONS, RegConfig
from .layers import AttentionObserver, EncoderLayer, WeightRecorder, sinusoids


@dataclass
class RegEncoderOutput(ModelOutput):
    """Every tensor is batch-first, so that `generate` can repeat it for beams."""

    last_hidden_state: Tensor | None = None  # [batch, positions, width]
    attention_mask: Tensor | None = None  # [batch, positions], true where visible
    layer_states: Tensor | None = None  # [batch, layers, positions, width], if layer-wise
    view_embeddings: Tensor | None = None  # [batch, views, embedding], for an open vocabulary
    hidden_states: Any = None  # a tuple, with the input and each layer
    attentions: Any = None  # a tuple, with each layer

    def select(self, rows: Tensor) -> "RegEncoderOutput":
        """A new output with these rows of the batch, in this order."""
        return RegEncoderOutput(
            **{name: value[rows] for name, value in self.items() if isinstance(value, Tensor)}
        )


class RegEncoder(nn.Module):
    main_input_name = "pixel_values"

    def __init__(self, config: RegConfig) -> None:
        super().__init__()
        self.config, self.layout, width = config, config.layout, config.hidden_size
        self.views = [name for name in VISUAL_PARTITIONS if name in self.layout.names]
        if self.views:
            self.backbone = BACKBONES[config.backbone_type](config)
            self.projection = nn.Linear(self.backbone.channels, width)
        if "location" in self.layout.names:
            self.location_projection = nn.Linear(1 + 2 * config.location_frequencies, width)
        if VISUAL_COMPARISON in config.comparisons:
            self.look_projection = nn.Linear(self.backbone.channels, width)
        if LOCATION_COMPARISON in config.comparisons:
            self.place_projection = nn.Linear(1 + 2 * config.location_frequencies, width)
        self.extra_sizes = config.extra_partitions or {}
        self.extra_embeddings = nn.ModuleDict(
            {name: nn.Embedding(size, width) for name, size in self.extra_sizes.items()}
        )
        if config.learned_positions:
            self.position_embeddings = nn.Embedding(self.layout.length, width)
        self.layers: Any = nn.ModuleList(
            EncoderLayer(config, layer) for layer in range(config.encoder_layers)
        )
        self.norm = nn.LayerNorm(width)

    def extract(self, pixel_values: Tensor | None, context_pixel_values: Tensor | None) -> Tensor:
        """The backbone's features of each view in `self.views`: [batch, views, cells, channels]."""
        given = {"target": pixel_values, "context": context_pixel_values}
        pictures = {name: pixels for name in self.views if (pixels := given[name]) is not None}
        if len(pictures) < len(self.views):
            raise ValueError("Pass all that the processor returns: model(**inputs).")
        if self.config.context_image_size:
            return torch.stack([self.extract_view(*view) for view in pictures.items()], dim=1)
        stacked = torch.stack([*pictures.values()], dim=1).to(self.projection.weight.dtype)
        return self.backbone(stacked.flatten(0, 1)).unflatten(0, stacked.shape[:2])

    def extract_view(self, name: str, pixels: Tensor) -> Tensor:  # -> [batch, cells, channels]
        if name == "context" and (size := self.config.context_image_size):
            pixels = F.interpolate(pixels.float(), size, mode="bilinear", antialias=True)
        return self.backbone(pixels.to(self.projection.weight.dtype))

    def embed(
        self,
        pixel_values: Tensor | None = None,
        context_pixel_values: Tensor | None = None,
        location: Tensor | None = None,
        extra_values: Tensor | None = None,
        features: Tensor | None = None,
        neighbour_places: Tensor | None = None,
        neighbour_pixel_values: Tensor | None = None,
        neighbour_features: Tensor | None = None,
    ) -> Tensor:
        """The input of the first layer, [batch, positions, width]. Features replace pixels."""
        tokens: dict[str, Tensor] = {}
        dtype = self.norm.weight.dtype
        if self.views:
            if features is None:
                features = self.extract(pixel_values, context_pixel_values)
            features = features.to(dtype)
            if VISUAL_COMPARISON in self.config.comparisons and neighbour_places is not None:
                present = neighbour_places[..., 4] > 0
                if neighbour_features is None:
                    neighbour_features = self._pooled(neighbour_pixel_values, present)
                target, others = features[:, 0].mean(1), neighbour_features.to(dtype)
                difference = look_difference(target, others, present)[:, None]
                tokens[VISUAL_COMPARISON] = self.look_projection(difference)
            if self.training and self.config.feature_dropout:
                # Whole channels: neighbouring cells are too alike for single values to matter.
                channels = torch.ones_like(features[:, :, :1])
                features = features * F.dropout(channels, self.config.feature_dropout)
            tokens |= zip(self.views, self.projection(features).unbind(1), strict=True)
        if "location" in self.layout.names and location is not None:
            tokens["location"] = self.location_projection(self._waves(location).to(dtype))
        if LOCATION_COMPARISON in self.config.comparisons and neighbour_places is not None:
            waves = self._waves(scaled(neighbour_places).flatten(1))
            tokens[LOCATION_COMPARISON] = self.place_projection(waves.to(dtype))
        if self.extra_embeddings and extra_values is not None:
            parts = extra_values.to(dtype).split(list(self.extra_sizes.values()), 1)
            for (name, table), values in zip(self.extra_embeddings.items(), parts, strict=True):
                tokens[name] = values[..., None] * table.weight
        if missing := set(self.layout.names) - set(tokens):
            raise ValueError(
                f"No input for {sorted(missing)}. Pass all that the processor returns."
            )
        embeds = torch.cat([tokens[name].to(dtype) for name in self.layout.names], dim=1)
        return embeds + self.position_embeddings.weight if self.config.learned_positions else embeds

    def _pooled(self, pixels: Tensor | None, present: Tensor) -> Tensor:
        """Each neighbour's features, mean over its cells. Only those `present` are looked at."""
        if pixels is None:
            raise ValueError("Pass all that the processor returns: model(**inputs).")
        pooled = self.norm.weight.new_zeros(*present.shape, self.backbone.channels)
        if present.any():
            pooled[present] = self.extract_view("target", pixels[present]).mean(1).to(pooled)
        return pooled

    def view_embeddings(self, features: Tensor | None) -> Tensor | None:
        if features is None or not self.config.kinds:
            return None
        return self.backbone.embeddings(features[:, :, 0].to(self.norm.weight.dtype))  # type: ignore[operator]

    def _waves(self, location: Tensor) -> Tensor:  # [batch, n] -> [batch, n, 1 + 2 * frequencies]
        rates = torch.pi * 2 ** torch.arange(self.config.location_frequencies).to(location)
        values = location[..., None]
        return torch.cat([values, (values * rates).sin(), (values * rates).cos()], dim=-1)

    def forward(
        self,
        pixel_values: Tensor | None = None,
        context_pixel_values: Tensor | None = None,
        location: Tensor | None = None,
        visible: Tensor | None = None,
        extra_values: Tensor | None = None,
        features: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        packing: Packing | None = None,
        observer: AttentionObserver | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        neighbour_places: Tensor | None = None,
        neighbour_pixel_values: Tensor | None = None,
        neighbour_features: Tensor | None = None,
    ) -> RegEncoderOutput:
        """No token reads a hidden one, so they are skipped unless their own outputs are wanted.

        An `observer` sees packed tokens: pass the `packing` too, to map them to positions.
        """
        if visible is None:
            raise ValueError("`visible` is missing. Pass all that the processor returns.")
        if inputs_embeds is None:
            if self.views and features is None:
                features = self.extract(pixel_values, context_pixel_values)
            neighbours = neighbour_places, neighbour_pixel_values, neighbour_features
            inputs_embeds = self.embed(None, None, location, extra_values, features, *neighbours)
        visible = visible.bool()
        packing = packing or Packing(visible, not (output_attentions or output_hidden_states))
        recorder = WeightRecorder(observer) if output_attentions else None

        states = packing.pack(inputs_embeds)
        positions = sinusoids(self.layout.length, states)[packing.index]
        mask = packing.visible[:, None, None]
        history = [states]
        for layer in self.layers:
            states = layer.self_attn(states, positions, mask, observer=recorder or observer)
            states = layer.feed_forward(states)
            history.append(states)

        layerwise = self.config.layerwise_connections
        read = [packing.unpack(self.norm(outputs)) for outputs in history[1 if layerwise else -1 :]]
        return RegEncoderOutput(
            last_hidden_state=read[-1],
            attention_mask=visible,
            layer_states=torch.stack(read, dim=1) if layerwise else None,
            view_embeddings=self.view_embeddings(features),
            hidden_states=(*history[:-1], read[-1]) if output_hidden_states else None,
            attentions=recorder.weights["encoder"] if recorder else None,
        )
