"""Partitions to tokens, and self-attention over the visible ones."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.utils import ModelOutput

from modeling_reg.core.packing import Packing

from .backbone import BACKBONES
from .comparison import LOCATION_COMPARISON, VISUAL_COMPARISON, look_difference, scaled
from .configuration_reg import VISUAL_PARTITIONS, RegConfig
from .layers import AttentionObserver, EncoderLayer, ViewMixer, WeightRecorder, sinusoids


@dataclass
class RegEncoderOutput(ModelOutput):
    """Every tensor is batch-first, so that `generate` can repeat it for beams."""

    last_hidden_state: Tensor | None = None  # [batch, positions, width]
    attention_mask: Tensor | None = None  # [batch, positions], true where visible
    layer_states: Tensor | None = None  # [batch, layers, positions, width], if layer-wise
    view_embeddings: Tensor | None = None  # [batch, views, embedding], for an open vocabulary
    view_shares: Tensor | None = None  # [batch, positions, views]: how much of each a state holds
    position_ids: Tensor | None = None  # [batch, kept], if the states are those kept by packing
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
        if config.free_nouns:
            heads = config.num_attention_heads
            self.view_gains = nn.Parameter(torch.full((config.encoder_layers, heads), 1 / heads))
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
        needed: Tensor | None = None,
    ) -> Tensor:
        """The input of the first layer, [batch, positions, width]. Features replace pixels.

        With `needed` [batch, positions], the views' other cells are not computed.
        """
        tokens: dict[str, Tensor] = {}
        dtype = self.norm.weight.dtype
        if self.views:
            if features is None:
                features = self.extract(pixel_values, context_pixel_values)
            if VISUAL_COMPARISON in self.config.comparisons and neighbour_places is not None:
                present = neighbour_places[..., 4] > 0
                if neighbour_features is None:
                    neighbour_features = self._pooled(neighbour_pixel_values, present)
                target, others = features[:, 0].to(dtype).mean(1), neighbour_features.to(dtype)
                difference = look_difference(target, others, present)[:, None]
                tokens[VISUAL_COMPARISON] = self.look_projection(difference)
            tokens |= zip(self.views, self._projected(features, needed).unbind(1), strict=True)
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

    def _projected(self, features: Tensor, needed: Tensor | None) -> Tensor:
        """[batch, views, cells, channels] -> [batch, views, cells, width]."""
        cells: Any = ...
        if needed is not None:
            parts = [self.layout[name].of(needed) for name in self.views]
            cells = torch.stack(parts, dim=1).nonzero(as_tuple=True)
        chosen = features[cells].to(self.norm.weight.dtype)
        if self.training and self.config.feature_dropout:
            # Whole channels: neighbouring cells are too alike for single values to matter.
            channels = chosen.new_ones(features[:, :, :1].shape)
            kept = F.dropout(channels, self.config.feature_dropout).expand_as(features)
            chosen = chosen * kept[cells]
        projected = self.projection(chosen)
        if needed is None:
            return projected
        return projected.new_zeros(*features.shape[:3], projected.shape[-1]).index_put(
            cells, projected
        )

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

    def own_views(self, packing: Packing) -> Tensor | None:
        """[batch, kept, views]: at first a cell holds all of its own view's embedding."""
        if not self.config.kinds:
            return None
        members = np.stack([self.layout.positions([name]) for name in self.views], axis=1)
        return torch.from_numpy(members).to(self.norm.weight)[packing.index]

    def attend(
        self,
        layer: int,
        states: Tensor,
        packing: Packing,
        shares: Tensor | None,
        views: Tensor | None,
        observer: AttentionObserver | None,
    ) -> tuple[Tensor, Tensor | None]:
        """One layer's attention: the packed states and their shares of the views, after it."""
        positions = sinusoids(self.layout.length, states)[packing.index]
        block = partial(
            self.layers[layer].self_attn, states, positions, packing.visible[:, None, None]
        )
        if shares is None or not self.config.free_nouns:
            return block(observer=observer), shares
        mixer = ViewMixer(shares, views, self.view_gains[layer], observer)
        return block(observer=mixer), shares + mixer.mixed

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
        packed: bool = False,
    ) -> RegEncoderOutput:
        """No token reads a hidden one, so they are skipped unless their own outputs are wanted.

        An `observer` sees packed tokens: pass the `packing` too, to map them to positions.
        With `packed` the output leaves hidden tokens out too, which spares the decoder their cost.
        """
        if visible is None:
            raise ValueError("`visible` is missing. Pass all that the processor returns.")
        visible = visible.bool()
        if inputs_embeds is None:
            if self.views and features is None:
                features = self.extract(pixel_values, context_pixel_values)
            neighbours = neighbour_places, neighbour_pixel_values, neighbour_features
            inputs_embeds = self.embed(
                None,
                None,
                location,
                extra_values,
                features,
                *neighbours,
                visible if packed else None,
            )
        packing = packing or Packing(visible, not (output_attentions or output_hidden_states))
        recorder = WeightRecorder(observer) if output_attentions else None

        states, shares = packing.pack(inputs_embeds), self.own_views(packing)
        history = [states]
        for index, layer in enumerate(self.layers):
            states, shares = self.attend(index, states, packing, shares, None, recorder or observer)
            states = layer.feed_forward(states)
            history.append(states)

        def placed(values: Tensor) -> Tensor:
            return values if packed else packing.unpack(values)

        layerwise = self.config.layerwise_connections
        read = [placed(self.norm(outputs)) for outputs in history[1 if layerwise else -1 :]]
        return RegEncoderOutput(
            last_hidden_state=read[-1],
            attention_mask=packing.visible if packed else visible,
            layer_states=torch.stack(read, dim=1) if layerwise else None,
            view_embeddings=self.view_embeddings(features),
            view_shares=None if shares is None else placed(shares),
            position_ids=packing.index if packed else None,
            hidden_states=(*history[:-1], read[-1]) if output_hidden_states else None,
            attentions=recorder.weights["encoder"] if recorder else None,
        )
