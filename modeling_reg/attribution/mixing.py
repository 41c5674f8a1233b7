"""How much of each encoder state is each input token: a product of one matrix per layer."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.passes import mean_over_queries, read_encoder
from modeling_reg.attribution.result import Readout
from modeling_reg.model.layers import AttentionTrace
from modeling_reg.model.layout import normalise


@dataclass
class Mixing:
    batch: Batch
    products: Tensor  # [referents, encoder layers that the decoder reads, states, input tokens]

    @classmethod
    def of(cls, batch: Batch, matrix: Callable[[AttentionTrace], Tensor]) -> "Mixing":
        """`matrix` gives a layer's [referents, queries, keys]. Later layers go on the left."""
        first_read = 0 if batch.model.config.layerwise_connections else -1
        parts = []
        for packing, layers in read_encoder(batch, lambda trace, _: matrix(trace)):
            products = list(accumulate(layers, lambda product, layer: layer @ product))
            read = torch.stack(products[first_read:], dim=1) * packing.visible[:, None, :, None]
            parts.append(packing.unpack(packing.unpack(read, dim=3), dim=2))
        return cls(batch, torch.cat(parts))

    def to_input(self, weights: Tensor, decoder_layer: int) -> Tensor:
        """Weights [sentences, tokens, positions] on the states that a layer reads -> on tokens."""
        read = decoder_layer if self.batch.model.config.layerwise_connections else 0
        return weights @ self.products[self.batch.referent_index, read]

    def encoder_readouts(self) -> list[Readout]:
        """Per sentence, what the encoder's last states are made of, on average."""
        maps = normalise(mean_over_queries(self.products[:, -1], self.batch.encoding.visible))
        return [Readout(self.batch.layout.shares(row), row) for row in self.batch.by_sentence(maps)]
