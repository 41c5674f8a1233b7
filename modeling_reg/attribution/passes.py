"""Further runs of the encoder on a batch that is already embedded, in pieces of bounded size."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from modeling_reg.attribution.batch import Batch
from modeling_reg.model.encoder import Packing, RegEncoderOutput
from modeling_reg.model.layers import AttentionTrace, sinusoids
from modeling_reg.model.layout import normalise

CPU_PIECE = 2**18  # numbers; a piece that stays in the processor's cache is the fastest
ACCELERATOR_PIECE = 2**24

Reader = Callable[[AttentionTrace, Packing], Tensor]


def pieces(count: int, numbers_each: int, device: torch.device) -> list[slice]:
    """`range(count)` in runs that fit the device's piece, or singly where one does not."""
    limit = CPU_PIECE if device.type == "cpu" else ACCELERATOR_PIECE
    step = max(limit // max(numbers_each, 1), 1)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def _referent_pieces(visible: Tensor) -> list[slice]:
    return pieces(len(visible), int(visible.sum(1).max()) ** 2, visible.device)


def encode_again(batch: Batch, visible: Tensor) -> RegEncoderOutput:
    """The encoder's outputs if only these tokens [referents, positions] were visible."""
    parts = [
        batch.model.encoder(inputs_embeds=batch.encoding.embeds[rows], visible=visible[rows])
        for rows in _referent_pieces(visible)
    ]
    return RegEncoderOutput(
        **{name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    )


def read_encoder(batch: Batch, read: Reader) -> Iterator[tuple[Packing, list[Tensor]]]:
    """For a few referents at a time: their packing, and what `read` makes of each layer."""
    for rows in _referent_pieces(batch.encoding.visible):
        yield _read_piece(batch, rows, read)


def _read_piece(batch: Batch, rows: slice, read: Reader) -> tuple[Packing, list[Tensor]]:
    """Only the attention blocks run again: most of the encoder's time is the feed-forward's."""
    packing = Packing(batch.encoding.visible[rows])
    positions = sinusoids(batch.layout.length, batch.encoding.embeds)[packing.index]
    layers: list[Tensor] = []
    for index, layer in enumerate(batch.model.encoder.layers):
        layer.self_attn(
            packing.pack(batch.encoding.layer_inputs[rows, index]),
            positions,
            packing.visible[:, None, None],
            observer=lambda trace: layers.append(read(trace, packing)),
        )
    return packing, layers


def mean_over_queries(values: Tensor, visible: Tensor) -> Tensor:
    """[referents, queries, n] -> [referents, n], over the queries that are `visible`."""
    return (normalise(visible.float())[:, None] @ values)[:, 0]
