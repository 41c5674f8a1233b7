"""Yu et al. (2017): objects and sentences as vectors in one space."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration_reg import RegConfig
from .encoder import RegEncoderOutput

LISTENER_MARGIN = 0.1  # between cosines; in reranking it counts as one nat


def pooled_partitions(config: RegConfig, encoded: RegEncoderOutput) -> Tensor:
    """[batch, partitions * width]: the mean of each one's visible states."""
    states, layout = encoded["last_hidden_state"], config.layout
    members = torch.stack([torch.from_numpy(layout.positions([name])) for name in layout.names])
    weights = (members.to(states.device) & encoded["attention_mask"][:, None]).to(states)
    return (F.normalize(weights, p=1, dim=-1) @ states).flatten(1)


class JointEmbedding(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, config: RegConfig, size: int) -> None:
        super().__init__()
        pooled = len(config.layout.names) * config.hidden_size
        self.of_objects = nn.Sequential(nn.Linear(pooled, size), nn.ReLU(), nn.Linear(size, size))
        self.words = nn.Embedding(config.vocab_size, size)
        self.reader = nn.LSTM(size, size, batch_first=True)
        self.of_sentences = nn.Linear(size, size)
        self.register_buffer("centre", torch.zeros(pooled))
        self.register_buffer("spread", torch.ones(()))

    def standardise(self, pooled: Tensor) -> None:
        """Else all objects start as one vector, and stay so. Yu et al. have batch norm for this,
        which would make a gradient depend on how the batch is divided.
        """
        self.centre = pooled.mean(0)
        spread = (pooled - self.centre).std()
        self.spread = spread.where(spread > 0, 1)  # as for a single object

    def objects(self, pooled: Tensor) -> Tensor:
        """[objects, size], at length 1."""
        return F.normalize(self.of_objects((pooled - self.centre) / self.spread).float(), dim=-1)

    def sentences(self, labels: Tensor) -> Tensor:
        """[sentences, tokens], padded with negative numbers -> [sentences, size], at length 1."""
        with torch.autocast(labels.device.type, enabled=False):
            states = self.reader(self.words(labels.clamp(min=0)))[0]
            total = (states * (labels >= 0)[..., None]).sum(1)
            return F.normalize(self.of_sentences(total).float(), dim=-1)
