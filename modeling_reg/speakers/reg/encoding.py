"""From stimuli to the encoder's states, and further runs of the encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from modeling_reg.core.boxes import LOCATION_VALUES, location_values
from modeling_reg.core.layout import PartitionLayout, normalise
from modeling_reg.core.packing import Packing
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.image_processing_reg import view_grids
from modeling_reg.model.layers import AttentionTrace
from modeling_reg.model.modeling_reg import NamingHead, RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.speakers.base import Encoding, EncodingOptions
from modeling_reg.speakers.precision.arithmetic import Arithmetic
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.speakers.traces import BlockTrace, EncoderReader, pieces

VIEW_INPUTS = {"target": "pixel_values", "context": "context_pixel_values"}


@dataclass(eq=False)
class RegEncoding(Encoding):
    style_id: int
    options: EncodingOptions
    arithmetic: Arithmetic  # of every run of the encoder on it
    embeds: Tensor  # [positions, width], the encoder's input
    layer_inputs: Tensor  # [layers, visible positions, width]
    last_hidden_state: Tensor
    attention_mask: Tensor
    layer_states: Tensor | None = None
    view_embeddings: Tensor | None = None
    view_shares: Tensor | None = None


def stacked(encodings: Sequence[RegEncoding], name: str) -> Tensor:
    return torch.stack([getattr(encoding, name) for encoding in encodings])


def style_ids(encodings: Sequence[RegEncoding]) -> Tensor:
    return torch.tensor(
        [encoding.style_id for encoding in encodings], device=encodings[0].embeds.device
    )


def distinct(encodings: Sequence[RegEncoding]) -> tuple[list[RegEncoding], Tensor]:
    """Each box once, and for every row its place among those."""
    places = {encoding: place for place, encoding in enumerate(dict.fromkeys(encodings))}
    return list(places), torch.tensor(
        [places[encoding] for encoding in encodings], device=encodings[0].embeds.device
    )


def model_inputs(
    processor: RegProcessor, stimuli: Sequence[Stimulus], options: EncodingOptions
) -> dict[str, Tensor]:
    parts = []
    for picture, run in groupby(stimuli, lambda stimulus: stimulus.picture):
        boxes, referents = zip(
            *((stimulus.box, stimulus.referent) for stimulus in run), strict=True
        )
        parts.append(processor(picture.image, boxes, referents=referents, return_tensors="pt"))
    inputs = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    inputs["visible"] &= ~torch.from_numpy(processor.image_processor.layout.positions(options.hide))
    return inputs


def box_layout(config: RegConfig, stimulus: Stimulus) -> PartitionLayout:
    shared, place = config.layout, (stimulus.box, *stimulus.picture.size)
    values = zip(LOCATION_VALUES, location_values(*place), strict=True)
    grids = view_grids(*place, config.grid_size, config.stretch_views)
    return PartitionLayout.contiguous(
        dict(zip(shared.names, shared.sizes, strict=True)),
        {name: [grid] for name, grid in grids.items()},
        {"location": [f"{name} = {value:.2f}" for name, value in values]},
    )


def run_encoder(
    model: RegForConditionalGeneration,
    embeds: Tensor,
    visible: Tensor,
    options: EncodingOptions,
    features: Tensor | None = None,
) -> list[dict[str, Any]]:
    """The tensors of each `RegEncoding`. To the authors' code hidden tokens are queries too."""
    packing = Packing(visible, skip_hidden=not options.original)
    queries = normalise((packing.visible | options.original).float())[:, None, None]
    received: list[Tensor] = []

    def reduce(trace: AttentionTrace) -> None:
        received.append(packing.unpack((queries @ trace.weights.float())[:, :, 0], dim=2))

    outputs = model.encoder(
        features=features,
        inputs_embeds=embeds,
        visible=visible,
        packing=packing,
        observer=reduce if options.attention else None,
        output_hidden_states=True,
    )
    batched = {name: value for name, value in outputs.items() if isinstance(value, Tensor)}
    batched |= {"embeds": embeds} | ({"received": torch.stack(received, dim=1)} if received else {})
    # Copies, since a view would keep its whole batch in memory.
    rows = [
        {name: values[row].clone() for name, values in batched.items()}
        for row in range(len(visible))
    ]
    for row, tensors in enumerate(rows):
        places = packing.visible[row].nonzero()[:, 0]
        layers = [states[row].index_select(0, places) for states in outputs.hidden_states[:-1]]
        tensors["layer_inputs"] = torch.stack(layers)
    return rows


def encoder_outputs(
    model: RegForConditionalGeneration,
    encodings: Sequence[RegEncoding],
    visible: Tensor | None = None,
) -> RegEncoderOutput:
    """With fewer tokens `visible` [boxes, positions] it runs again, but the backbone does not."""
    names = [
        "last_hidden_state",
        "attention_mask",
        *["layer_states"] * model.config.layerwise_connections,
        *["view_shares"] * bool(model.config.kinds),
    ]
    views = {"view_embeddings": stacked(encodings, "view_embeddings")} if model.config.kinds else {}
    if visible is None:
        return RegEncoderOutput(**{name: stacked(encodings, name) for name in names}, **views)
    with encodings[0].arithmetic.layers():
        parts = [
            model.encoder(inputs_embeds=stacked(encodings[rows], "embeds"), visible=visible[rows])
            for rows in _pieces(visible)
        ]
    joined = {name: torch.cat([part[name] for part in parts]) for name in names}
    return RegEncoderOutput(**joined, **views)


def hide_tokens(
    model: RegForConditionalGeneration, encoding: RegEncoding, hidden: np.ndarray
) -> RegEncoding:
    visible = encoding.visible & ~hidden
    mask = torch.from_numpy(visible).to(model.device)
    with encoding.arithmetic.layers():
        (tensors,) = run_encoder(model, encoding.embeds[None], mask[None], encoding.options)
    return replace(encoding, visible=visible, **tensors)


def trace_encoder(
    model: RegForConditionalGeneration, encodings: Sequence[RegEncoding], reader: EncoderReader
) -> Iterator[tuple[Packing, list[Tensor]]]:
    """Only the attention blocks run again: most of the encoder's time is the feed-forward's."""

    visible = stacked(encodings, "attention_mask")

    def read(rows: slice) -> tuple[Packing, list[Tensor]]:
        packing = Packing(visible[rows])
        longest, packed = (
            packing.index.shape[1],
            [encoding.layer_inputs for encoding in encodings[rows]],
        )
        inputs = torch.stack([F.pad(row, (0, 0, 0, longest - row.shape[1])) for row in packed])
        shares, layers = model.encoder.own_views(packing), []
        views = None if shares is None else stacked(encodings[rows], "view_embeddings")

        def show(trace: AttentionTrace) -> None:
            layers.append(reader(block_trace(model, trace), packing, rows))

        for index, states in enumerate(inputs.unbind(1)):
            _, shares = model.encoder.attend(index, states, packing, shares, views, show)
        return packing, layers

    return map(read, _pieces(visible))


def block_trace(model: RegForConditionalGeneration, trace: AttentionTrace) -> BlockTrace:
    block = trace.block
    layer = (model.encoder if block.kind == "encoder" else model.decoder).layers[block.layer]
    plain = BlockTrace(
        block.kind, block.layer, trace.weights, trace.inputs, trace.values,
        block.out_proj.weight, trace.outputs, layer.feed_forward,
    )  # fmt: skip
    if trace.embeddings is None or trace.gains is None:
        return plain
    return _widened(plain, trace.embeddings, trace.gains.detach())


def _widened(trace: BlockTrace, embeddings: Tensor, gains: Tensor) -> BlockTrace:
    """The block with the views' embeddings as part of its values and of the residual stream, so
    that methods which read values see them too. They count at the length of a normed state.
    """
    heads, width, size = trace.weights.shape[1], trace.outputs.shape[-1], embeddings.shape[-1]
    further, eye = embeddings * width**0.5, torch.eye(size).to(embeddings)
    mixed = (trace.weights * gains[:, None, None]).sum(1) @ further
    held = further if trace.kind == "encoder" else torch.zeros_like(mixed)
    by_head = zip(trace.projection.chunk(heads, dim=1), gains, strict=True)
    return replace(
        trace,
        inputs=torch.cat([trace.inputs, held], dim=-1),
        values=torch.cat([trace.values, further[:, None].expand(-1, heads, -1, -1)], dim=-1),
        projection=torch.cat([torch.block_diag(head, gain * eye) for head, gain in by_head], dim=1),
        outputs=torch.cat([trace.outputs, held + mixed], dim=-1),
        feed_forward=lambda states: torch.cat(
            [trace.feed_forward(states[..., :width]), states[..., width:]], dim=-1
        ),
    )


def is_unsure(model: RegForConditionalGeneration, encoding: RegEncoding) -> bool:
    """Whether an open vocabulary lacks a clear kind for the target, or does not see it."""
    if not isinstance(model.head, NamingHead) or encoding.view_embeddings is None:
        return False
    is_shown = encoding.layout["target"].of(encoding.visible).any()
    kinds = model.head.kinds(encoding.view_embeddings[0])
    likeliest = kinds[: -1 if model.config.has_blank_kind else None].max()
    return not is_shown or bool(likeliest < model.config.unsure_below)


def _pieces(visible: Tensor) -> list[slice]:
    return pieces(len(visible), int(visible.sum(1).max()) ** 2, visible.device)
