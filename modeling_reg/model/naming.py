"""An open vocabulary: the next word is a trained one, or a slot that a kind's noun fills.

The kind is read from the views' embeddings as the last cross-attention mixed them. The decoder
appends that mixture to its state, so a noun, like any word, comes through the attention alone.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration_reg import RegConfig

FLOOR = 1e-12  # under the slot, the probability of a word that is no noun


class NamingHead(nn.Module):
    """States [..., width + embedding] -> log-probabilities [..., vocabulary]."""

    kind_vectors: Tensor  # [kinds, embedding]: fitted before training, and then fixed
    kind_of: Tensor  # [namings]. A naming is a kind with one of its words.
    word_of: Tensor  # [namings]

    def __init__(self, config: RegConfig) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        self.words = nn.Linear(width, config.vocab_size)
        self.slot = nn.Linear(width, 1)
        self.namings = nn.Linear(width, config.namings)
        self.register_buffer("kind_vectors", torch.zeros(config.kinds, config.embedding_size))
        for name in ("kind_of", "word_of"):
            self.register_buffer(name, torch.zeros(config.namings, dtype=torch.long))

    def kinds(self, embeddings: Tensor, sharpness: float = 1.0) -> Tensor:
        """[..., embedding] -> probabilities [..., kinds]."""
        with torch.autocast(embeddings.device.type, enabled=False):
            return F.linear(sharpness * embeddings.float(), self.kind_vectors.float()).softmax(-1)

    def routes(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Each word's log-probability as a trained word, and through the slot."""
        hidden, mixture = states.split(
            [self.config.hidden_size, self.config.embedding_size], dim=-1
        )
        chosen = torch.cat([self.words(hidden), self.slot(hidden)], dim=-1).float().log_softmax(-1)
        kinds = self.kinds(mixture, self.config.naming_sharpness)
        odds = self.namings(hidden).float().clamp(-30, 30).exp()
        per_odds = kinds / torch.zeros_like(kinds).index_add(-1, self.kind_of, odds)
        nouns = torch.zeros_like(chosen[..., :-1]).index_add(
            -1, self.word_of, odds * per_odds.index_select(-1, self.kind_of)
        )
        return chosen[..., :-1], chosen[..., -1:] + (nouns + FLOOR).log()

    def forward(self, states: Tensor) -> Tensor:
        return torch.logaddexp(*self.routes(states))
