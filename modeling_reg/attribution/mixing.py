"""How much of each state is each input token: a product of one matrix per layer, of an encoder
or of a decoder-only model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, cast

import torch
from torch import Tensor

from modeling_reg.attribution.batch import Batch, mean_over_queries
from modeling_reg.attribution.result import Readout
from modeling_reg.speakers.abilities import EncoderTraces, PromptTraces
from modeling_reg.speakers.base import Encoding
from modeling_reg.speakers.traces import BlockTrace
from modeling_reg.text.tokenized import TokenizedText


@dataclass
class Mixing:
    batch: Batch
    products: Tensor  # [referents, encoder layers that the decoder reads, states, input tokens]

    @classmethod
    def of(cls, batch: Batch, matrix: Callable[[BlockTrace], Tensor]) -> "Mixing":
        """`matrix` gives a layer's [referents, queries, keys]. Later layers go on the left."""
        first_read = 0 if batch.speaker.info.layerwise else -1
        parts = []
        for packing, layers in cast(EncoderTraces, batch.speaker).trace_encoder(
            batch.referents, lambda trace, *_: matrix(trace)
        ):
            products = list(accumulate(layers, lambda product, layer: layer @ product))
            read = torch.stack(products[first_read:], dim=1) * packing.visible[:, None, :, None]
            parts.append(packing.unpack(packing.unpack(read, dim=3), dim=2))
        return cls(batch, torch.cat(parts))

    def to_input(self, weights: Tensor, decoder_layer: int) -> Tensor:
        """Weights [sentences, tokens, positions] on the states that a layer reads -> on tokens."""
        read = decoder_layer if self.batch.speaker.info.layerwise else 0
        return weights @ self.products[self.batch.owners, read]

    def encoder_readouts(self) -> list[Readout]:
        """Per sentence, what the encoder's last states are made of, on average."""
        batch = self.batch
        maps = mean_over_queries(self.products[:, -1], batch.visible)[batch.owners]
        return batch.readouts(batch.by_sentence(batch.within(maps)))


def chained(batch: Batch, matrix: Callable[[Any], Tensor]) -> Tensor:
    """[sentences, tokens, layers, keys]: after each layer, the state that produces each token.

    `matrix` gives a layer's [1, queries, keys]. Later layers go on the left.
    """
    pairs = zip(batch.encodings, batch.sentences, strict=True)
    rows = [_of_sentence(batch, encoding, sentence, matrix) for encoding, sentence in pairs]
    keys = max(row.shape[-1] for row in rows)
    whole = rows[0].new_zeros(*batch.log_probs.shape, rows[0].shape[1], keys)
    for place, row in zip(whole, rows, strict=True):
        place[: len(row), :, : row.shape[-1]] = row
    return whole


def _of_sentence(
    batch: Batch, encoding: Encoding, sentence: TokenizedText, matrix: Callable[[Any], Tensor]
) -> Tensor:
    product: list[Tensor] = []
    layers = []

    def multiply(trace: Any) -> None:
        product[:] = [matrix(trace)[0] @ product[0] if product else matrix(trace)[0]]
        layers.append(product[0][-len(sentence.ids) :].clone())

    cast(PromptTraces, batch.speaker).trace_prompt(encoding, sentence, multiply, batch.values)
    return torch.stack(layers, dim=1)
