"""From subjects to the encoder's states, and further runs of the encoder on those."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.geometry import LOCATION_VALUES, location_values, view_grids
from modeling_reg.model.layers import AttentionTrace, sinusoids
from modeling_reg.model.layout import PartitionLayout, normalise
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.naming import NamingHead
from modeling_reg.model.packing import Packing
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.precision.arithmetic import Arithmetic
from modeling_reg.speakers.reg.noise import VIEW_INPUTS, add_noise
from modeling_reg.speakers.seam import Conditions, EncoderReader, Seen
from modeling_reg.speakers.subjects import Subject
from modeling_reg.speakers.traces import BlockTrace, pieces


@dataclass(eq=False)
class RegSeen(Seen):
    style_id: int
    original: bool
    arithmetic: Arithmetic  # of every run of the encoder on it
    embeds: Tensor  # [positions, width], the encoder's input
    layer_inputs: Tensor  # [layers, positions, width], valid where visible
    last_hidden_state: Tensor
    attention_mask: Tensor
    layer_states: Tensor | None = None
    view_embeddings: Tensor | None = None


def stacked(seen: Sequence[RegSeen], name: str) -> Tensor:
    return torch.stack([getattr(one, name) for one in seen])


def style_ids(seen: Sequence[RegSeen]) -> Tensor:
    return torch.tensor([one.style_id for one in seen], device=seen[0].embeds.device)


def distinct(seen: Sequence[RegSeen]) -> tuple[list[RegSeen], Tensor]:
    """Each box once, and for every row its place among those."""
    places = {one: place for place, one in enumerate(dict.fromkeys(seen))}
    return list(places), torch.tensor([places[one] for one in seen], device=seen[0].embeds.device)


def model_inputs(
    processor: RegProcessor, subjects: Sequence[Subject], conditions: Conditions
) -> dict[str, Tensor]:
    parts = []
    for picture, run in groupby(subjects, lambda subject: subject.picture):
        boxes, referents = zip(*((one.box, one.referent) for one in run), strict=True)
        parts.append(processor(picture.image, boxes, referents=referents, return_tensors="pt"))
    inputs = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    inputs["visible"] &= ~torch.from_numpy(
        processor.image_processor.layout.positions(conditions.hide)
    )
    for view, level in conditions.noise:
        for pixels, one in zip(inputs[VIEW_INPUTS[view]], subjects, strict=True):
            pixels.copy_(add_noise(pixels, level, key=f"{conditions.seed}{view}{one.box}"))
    return inputs


def own_layout(config: RegConfig, subject: Subject) -> PartitionLayout:
    shared, place = config.layout, (subject.box, *subject.picture.size)
    values = zip(LOCATION_VALUES, location_values(*place), strict=True)
    return PartitionLayout.contiguous(
        dict(zip(shared.names, shared.sizes, strict=True)),
        {name: [grid] for name, grid in view_grids(*place, config.grid_size).items()},
        {"location": [f"{name} = {value:.2f}" for name, value in values]},
    )


def encode(
    model: RegForConditionalGeneration, inputs: Mapping[str, Tensor], conditions: Conditions
) -> dict[str, Tensor]:
    """The tensors of `RegSeen`, for a batch whose views have their `features`. To the authors'
    code hidden tokens are queries too.
    """
    visible = inputs["visible"].bool()
    given = {name: values for name, values in inputs.items() if name != "visible"}
    embeds = model.encoder.embed(**given)
    packing = Packing(visible, skip_hidden=not conditions.original)
    queries = normalise((packing.visible | conditions.original).float())[:, None, None]
    received: list[Tensor] = []

    def reduce(trace: AttentionTrace) -> None:
        received.append(packing.unpack((queries @ trace.weights.float())[:, :, 0], dim=2))

    outputs = model.encoder(
        features=given.get("features"),
        inputs_embeds=embeds,
        visible=visible,
        packing=packing,
        observer=reduce if conditions.attention else None,
        output_hidden_states=True,
    )
    layer_inputs = packing.unpack(torch.stack(outputs.hidden_states[:-1], dim=1), dim=2)
    found = {name: value for name, value in outputs.items() if isinstance(value, Tensor)}
    found |= {"embeds": embeds, "layer_inputs": layer_inputs}
    return found | ({"received": torch.stack(received, dim=1)} if received else {})


def encoded(
    model: RegForConditionalGeneration, seen: Sequence[RegSeen], hide: Sequence[str] = ()
) -> RegEncoderOutput:
    """The encoder's outputs. Hiding further partitions runs it again, but not the backbone."""
    names = [
        "last_hidden_state",
        "attention_mask",
        *["layer_states"] * model.config.layerwise_connections,
    ]
    views = {"view_embeddings": stacked(seen, "view_embeddings")} if model.config.kinds else {}
    if not hide:
        return RegEncoderOutput(**{name: stacked(seen, name) for name in names}, **views)
    visible = stacked(seen, "attention_mask")
    visible &= torch.from_numpy(~seen[0].layout.positions(hide)).to(visible.device)
    with seen[0].arithmetic.layers():
        parts = [
            model.encoder(inputs_embeds=stacked(seen[rows], "embeds"), visible=visible[rows])
            for rows in _pieces(visible)
        ]
    joined = {name: torch.cat([part[name] for part in parts]) for name in names}
    return RegEncoderOutput(**joined, **views)


def without(model: RegForConditionalGeneration, seen: RegSeen, hidden: np.ndarray) -> RegSeen:
    """For `read` alone: the encoder's own readouts stay those of all that was visible."""
    visible = seen.visible & ~hidden
    mask = torch.from_numpy(visible).to(model.device)
    with seen.arithmetic.layers():
        outputs = model.encoder(inputs_embeds=seen.embeds[None], visible=mask[None])
    states: Any = {name: own[0] for name, own in outputs.items() if isinstance(own, Tensor)}
    return replace(seen, visible=visible, **states)


def read_encoder(
    model: RegForConditionalGeneration, seen: Sequence[RegSeen], reader: EncoderReader
) -> Iterator[tuple[Packing, list[Tensor]]]:
    """Only the attention blocks run again: most of the encoder's time is the feed-forward's."""

    visible = stacked(seen, "attention_mask")

    def read(rows: slice) -> tuple[Packing, list[Tensor]]:
        packing, inputs = Packing(visible[rows]), stacked(seen[rows], "layer_inputs")
        positions, layers = sinusoids(packing.length, inputs)[packing.index], []
        for index, layer in enumerate(model.encoder.layers):
            layer.self_attn(
                packing.pack(inputs[:, index]),
                positions,
                packing.visible[:, None, None],
                observer=lambda trace: layers.append(
                    reader(block_trace(model, trace), packing, rows)
                ),
            )
        return packing, layers

    return map(read, _pieces(visible))


def block_trace(model: RegForConditionalGeneration, trace: AttentionTrace) -> BlockTrace:
    block = trace.block
    layer = (model.encoder if block.kind == "encoder" else model.decoder).layers[block.layer]
    plain = BlockTrace(
        block.kind, block.layer, trace.weights, trace.inputs, trace.values,
        block.out_proj.weight, trace.outputs, layer.feed_forward,
    )  # fmt: skip
    return plain if trace.embeddings is None else _widened(plain, trace.embeddings)


def _widened(trace: BlockTrace, embeddings: Tensor) -> BlockTrace:
    """The block with the views' embeddings as part of its values and of the residual stream, so
    that methods which read values see them too. They count at the length of a normed state.
    """
    heads, width, size = trace.weights.shape[1], trace.outputs.shape[-1], embeddings.shape[-1]
    further = embeddings * width**0.5
    mean = torch.eye(size).to(further) / heads
    by_head = trace.projection.chunk(heads, dim=1)
    return replace(
        trace,
        inputs=F.pad(trace.inputs, (0, size)),
        values=torch.cat([trace.values, further[:, None].expand(-1, heads, -1, -1)], dim=-1),
        projection=torch.cat([torch.block_diag(own, mean) for own in by_head], dim=1),
        outputs=torch.cat([trace.outputs, trace.weights.mean(1) @ further], dim=-1),
        feed_forward=lambda states: torch.cat(
            [trace.feed_forward(states[..., :width]), states[..., width:]], dim=-1
        ),
    )


def is_unsure(model: RegForConditionalGeneration, seen: RegSeen) -> bool:
    """Whether an open vocabulary lacks a clear kind for the target, or does not see it."""
    if not isinstance(model.head, NamingHead) or seen.view_embeddings is None:
        return False
    is_shown = seen.layout["target"].of(seen.visible).any()
    likeliest = model.head.kinds(seen.view_embeddings[0]).max()
    return not is_shown or bool(likeliest < model.config.unsure_below)


def _pieces(visible: Tensor) -> list[slice]:
    return pieces(len(visible), int(visible.sum(1).max()) ** 2, visible.device)
