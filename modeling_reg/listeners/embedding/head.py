"""The listener's trained part and its folder: how well words suit a box's looks, and its place."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BaseModel
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from transformers.utils import cached_file

from modeling_reg.checkpoints.provenance import write_training_images
from modeling_reg.core.boxes import Box
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import fetching
from modeling_reg.core.layout import centre_weights
from modeling_reg.model.backbone import SiglipBackbone
from modeling_reg.text.tokenizer import tokenize

MODEL_TYPE, FORMAT_VERSION = "reg-listener", 2
PAD, UNKNOWN = 0, 1
PLACE_VALUES, LONGEST = 30, 64

WEIGHTS = "model.safetensors"


class ListenerConfig(BaseModel):
    model_type: str = MODEL_TYPE
    format_version: int = FORMAT_VERSION
    backbone: str
    backbone_digest: str
    image_size: int
    grid_size: int
    stretch_views: bool = False
    colour_bins: int
    embedding_size: int
    hidden_size: int = 128
    dropout: float = 0.5
    siglip_weight: float = 0.0  # of SigLIP's logit beside the head's score
    fits_above: float = 0.0  # a logit of SigLIP's
    suits_above: float | None = None  # the head's fit with SigLIP's, if the head learned one
    words: list[str]


def looks_of(backbone: SiglipBackbone, features: Tensor, visible: Tensor) -> Tensor:
    """A crop's cells [cells, channels] -> its embedding, its colours, and those of its centre."""
    central = torch.from_numpy(centre_weights(backbone.grid_size))
    weights = torch.stack([torch.ones_like(central), central**2])
    weights = F.normalize(weights * visible, p=1, dim=1).to(features.device)
    colours = weights @ features[:, 2 * backbone.width :].float()
    return torch.cat([backbone.embeddings(features[0].float()), colours.flatten()])


def places_of(boxes: Sequence[Box], width: int, height: int) -> Tensor:
    """[boxes, PLACE_VALUES]: each in the picture, and beside the others, whatever their order."""
    x, y, w, h = (np.array(boxes, dtype=np.float64) / [width, height, width, height]).T
    axes = np.stack([x + w / 2, y + h / 2, y + h, np.sqrt(w * h), h], axis=1)  # [boxes, 5]
    # A box counts by its size beside one's own, as people pass over small things.
    weight = np.minimum(axes[None, :, 3] / axes[:, None, 3], 1)[..., None]
    before = (weight * (axes[None] < axes[:, None])).sum(1)
    after = (weight * (axes[None] > axes[:, None])).sum(1)
    centre = np.average(axes, axis=0, weights=w * h)
    columns = [
        2 * np.stack([x, y, x + w, w, axes[:, 3] ** 2], axis=1) - 1,
        2 * axes - 1,
        4 * (axes - centre),
        np.exp(-before),
        np.exp(-after),
        (before - after) / (1 + before + after),
    ]
    return torch.from_numpy(np.concatenate(columns, axis=1)).float()


class ListenerHead(nn.Module):
    def __init__(self, config: ListenerConfig) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        self.ids = {word: index for index, word in enumerate(config.words, UNKNOWN + 1)}
        self.words = nn.Embedding(len(self.ids) + 2, width, PAD)
        self.reader = nn.GRU(width, width // 2, batch_first=True, bidirectional=True)
        self.gates = nn.Linear(width, 2)  # how much a word says of looks, and of place
        self.queries = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(2))
        self.looks = nn.Linear(config.embedding_size + 2 * config.colour_bins**3, width)
        self.places = nn.Sequential(
            nn.Linear(PLACE_VALUES, width), nn.ReLU(), nn.Linear(width, width)
        )
        if config.suits_above is not None:
            self.suits = nn.Linear(2 * width, width + 1)
        self.dropout = nn.Dropout(config.dropout)

    def token_ids(self, texts: Sequence[str]) -> Tensor:
        rows = [[self.ids.get(word, UNKNOWN) for word in tokenize(text)] for text in texts]
        return pad_sequence([torch.tensor(row[:LONGEST] or [UNKNOWN]) for row in rows], True, PAD)

    def read(self, ids: Tensor) -> Tensor:
        """[texts, tokens] -> what each says of looks and of place, [texts, 2, 2 * width]."""
        words, lengths = self.dropout(self.words(ids)), (ids != PAD).sum(1).cpu()
        packed = pack_padded_sequence(words, lengths, batch_first=True, enforce_sorted=False)
        states = pad_packed_sequence(self.reader(packed)[0], True, total_length=ids.shape[1])[0]
        gates = self.gates(states).sigmoid() * (ids != PAD)[..., None]
        return gates.mT @ torch.cat([words, states], -1) / lengths.to(gates)[:, None, None].sqrt()

    def see(self, looks: Tensor) -> Tensor:
        """[..., values] -> [..., width]."""
        size = self.config.embedding_size
        looks = torch.cat([looks[..., :size] * size**0.5, looks[..., size:]], dim=-1)
        return self.looks(self.dropout(looks))

    def forward(self, meanings: Tensor, seen: Tensor | None, places: Tensor) -> Tensor:
        """Boxes are [texts or 1, boxes, values], and are not `seen` where there is no picture.
        Gives scores [texts, boxes], of which only the differences mean something.
        """
        parts = zip(self.queries, meanings.unbind(1), (seen, self.places(places)), strict=True)
        scores = [
            (query(self.dropout(meaning))[:, None] * key).sum(-1)
            for query, meaning, key in parts
            if key is not None
        ]
        return torch.stack(scores).sum(0) * self.config.hidden_size**-0.5

    def fits(self, meanings: Tensor, seen: Tensor) -> Tensor:
        """[texts, boxes]: the log-odds that a text was said of that box, and not of any other."""
        query = self.suits(self.dropout(meanings[:, 0]))
        return query[:, 1:] @ seen.T * self.config.hidden_size**-0.5 + query[:, :1]


def save_head(folder: Path, head: ListenerHead, training_images: Iterable[str]) -> None:
    (folder / "config.json").write_text(head.config.model_dump_json(indent=1), encoding="utf-8")
    (folder / WEIGHTS).write_bytes(save({k: v.cpu() for k, v in head.state_dict().items()}))
    write_training_images(folder, training_images)


def load_head(source: str, saved: dict[str, Any]) -> ListenerHead:
    with fetching(source):
        if saved.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(f"A newer release wrote {source}. Upgrade refexp-partitions.")
        head = ListenerHead(ListenerConfig(**saved))
        head.load_state_dict(load_file(str(cached_file(source, WEIGHTS))))
    if not all(weights.isfinite().all() for weights in head.parameters()):
        raise InputError(f"The weights of {source} are damaged. Copy its {WEIGHTS} again.")
    return head.eval()
