"""How much of each encoder state is each input token: a product of one matrix per layer."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from modeling_reg.attribution.batch import Batch, mean_over_queries
from modeling_reg.attribution.result import Readout
from modeling_reg.speakers.traces import BlockTrace


@dataclass
class Mixing:
    batch: Batch
    products: Tensor  # [referents, encoder layers that the decoder reads, states, input tokens]

    @classmethod
    def of(cls, batch: Batch, matrix: Callable[[BlockTrace], Tensor]) -> "Mixing":
        """`matrix` gives a layer's [referents, queries, keys]. Later layers go on the left."""
        first_read = 0 if batch.speaker.info.layerwise else -1
        parts = []
        for packing, layers in batch.speaker.read_encoder(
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
