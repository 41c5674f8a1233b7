"""How much of each state of a decoder-only model is each input token: a product over its layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from modeling_reg.attribution.batch import Batch
from modeling_reg.speakers.seam import Seen
from modeling_reg.speakers.wording import Wording


def chained(batch: Batch, matrix: Callable[[Any], Tensor]) -> Tensor:
    """[sentences, tokens, layers, keys]: after each layer, the state that produces each token.

    `matrix` gives a layer's [1, queries, keys]. Later layers go on the left.
    """
    pairs = zip(batch.seen, batch.wordings, strict=True)
    rows = [_of_sentence(batch, seen, wording, matrix) for seen, wording in pairs]
    keys = max(row.shape[-1] for row in rows)
    whole = rows[0].new_zeros(*batch.log_probs.shape, rows[0].shape[1], keys)
    for place, row in zip(whole, rows, strict=True):
        place[: len(row), :, : row.shape[-1]] = row
    return whole


def _of_sentence(
    batch: Batch, seen: Seen, wording: Wording, matrix: Callable[[Any], Tensor]
) -> Tensor:
    product: list[Tensor] = []
    layers = []

    def multiply(trace: Any) -> None:
        product[:] = [matrix(trace)[0] @ product[0] if product else matrix(trace)[0]]
        layers.append(product[0][-len(wording.ids) :].clone())

    batch.speaker.read_whole(seen, wording, multiply)
    return torch.stack(layers, dim=1)
