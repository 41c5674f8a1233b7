"""What every method starts from: encoded referents and the expressions to account for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from modeling_reg.attribution.result import Readout
from modeling_reg.model.encoder import Packing, RegEncoderOutput
from modeling_reg.model.layers import AttentionTrace, Observer
from modeling_reg.model.layout import PartitionLayout, normalise
from modeling_reg.model.modeling_reg import RegForConditionalGeneration

CPU_REFERENTS_PER_PASS = 2  # larger batches fall out of the processor's cache and run slower


@dataclass
class Encoding:
    """The backbone's and the encoder's work on a batch of referents, done once."""

    embeds: Tensor  # [referents, positions, width], the encoder's input
    layer_inputs: Tensor  # [referents, layers, positions, width], valid where visible
    visible: Tensor  # [referents, positions]
    outputs: RegEncoderOutput
    received: Tensor | None  # [referents, layers, heads, positions], mean over queries


def encode(
    model: RegForConditionalGeneration,
    inputs: Mapping[str, Tensor],
    read_attention: bool = False,
    all_queries: bool = False,
) -> Encoding:
    """`all_queries` lets hidden tokens count as queries too, as in the authors' code."""
    visible = inputs["visible"].bool()
    step = CPU_REFERENTS_PER_PASS if visible.device.type == "cpu" else len(visible)
    parts = [
        _encode_part(
            model,
            {name: value[start : start + step] for name, value in inputs.items()},
            read_attention,
            all_queries,
        )
        for start in range(0, len(visible), step)
    ]
    embeds, layer_inputs, outputs, received = zip(*parts, strict=True)
    joined = {name: torch.cat([part[name] for part in outputs]) for name in outputs[0]}
    return Encoding(
        torch.cat(embeds),
        torch.cat(layer_inputs),
        visible,
        RegEncoderOutput(**joined),
        torch.cat(received) if read_attention else None,
    )


def _encode_part(
    model: RegForConditionalGeneration,
    inputs: Mapping[str, Tensor],
    read_attention: bool,
    all_queries: bool,
) -> tuple[Tensor, Tensor, RegEncoderOutput, Tensor | None]:
    names = ("pixel_values", "context_pixel_values", "location", "extra_values", "features")
    embeds = model.encoder.embed(**{name: inputs.get(name) for name in names})
    packing = Packing(inputs["visible"].bool(), skip_hidden=not all_queries)
    queries = normalise((packing.visible | all_queries).float())[:, None, None]
    received: list[Tensor] = []

    def reduce(trace: AttentionTrace) -> None:
        received.append(packing.unpack((queries @ trace.weights.float())[:, :, 0], dim=2))

    outputs = model.encoder(
        inputs_embeds=embeds,
        visible=inputs["visible"],
        packing=packing,
        observer=reduce if read_attention else None,
        output_hidden_states=True,
    )
    return (
        embeds,
        packing.unpack(torch.stack(outputs.hidden_states[:-1], dim=1), dim=2),
        replace(outputs, hidden_states=None),
        torch.stack(received, dim=1) if read_attention else None,
    )


@dataclass
class Batch:
    """Expressions under teacher forcing. Query `t` is the one that produced `labels[:, t]`."""

    model: RegForConditionalGeneration
    encoding: Encoding
    labels: Tensor  # [sentences, tokens], padded with -100
    referent_index: Tensor  # [sentences]
    words: Sequence[Sequence[slice]]  # per sentence, each word's tokens
    style_ids: Tensor | None = None  # [sentences]
    layers: tuple[int, ...] | None = None
    protocol: str = "default"
    head_maps: bool = False

    @property
    def layout(self) -> PartitionLayout:
        return self.model.encoder.layout

    @property
    def input_ids(self) -> Tensor:
        return self.model.prepare_decoder_input_ids_from_labels(self.labels)

    def decode(
        self, outputs: RegEncoderOutput | None = None, observer: Observer | None = None
    ) -> Tensor:
        """The decoder's output [sentences, tokens, width], on other encoder outputs if given."""
        return self.model.decoder(
            self.input_ids,
            outputs or self.encoding.outputs,
            referent_index=self.referent_index,
            style_ids=self.style_ids,
            observer=observer,
        )[-1]

    @cached_property
    def plain_pass(self) -> tuple[Tensor, list[AttentionTrace]]:
        """The decoder's output and its traces, in running order: self, cross, self, cross…"""
        traces: list[AttentionTrace] = []
        return self.decode(observer=traces.append), traces

    def traces(self, kind: str) -> list[AttentionTrace]:
        return [trace for trace in self.plain_pass[1] if trace.block.kind == kind]

    def by_word(self, values: Tensor, add: bool = False) -> list[np.ndarray]:
        """[sentences, tokens, ...] -> per sentence [words, ...]: its tokens' mean, or their sum."""
        reduce = np.sum if add else np.mean
        return [
            np.stack([reduce(tokens[word], axis=0) for word in words])
            for tokens, words in zip(to_numpy(values), self.words, strict=True)
        ]

    def by_sentence(self, values: Tensor) -> list[np.ndarray]:
        """[referents, ...] -> per sentence [1, ...]: the encoder's one sample."""
        return list(to_numpy(values[self.referent_index])[:, None])

    def chosen_layers(self, count: int) -> list[int]:
        """Those asked for that this side of the model has; all, if it has none of them."""
        return [layer for layer in range(count) if layer in (self.layers or ())] or [*range(count)]

    def layer_readout(self, layer_maps: np.ndarray) -> Readout:
        """From normalised maps [samples, layers, positions]."""
        maps = layer_maps[:, self.chosen_layers(layer_maps.shape[1])].mean(1)
        return Readout(
            shares=self.layout.shares(maps),
            maps=maps,
            layer_shares=self.layout.shares(layer_maps),
            layer_maps=layer_maps,
        )


def to_numpy(values: Tensor) -> np.ndarray:
    return values.detach().float().cpu().numpy().astype(np.float64)
