"""SigLIP's text tower: texts as vectors in the space of its pictures' embeddings."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoTokenizer, SiglipModel

from modeling_reg.checkpoints.backbones import load_siglip, pinned
from modeling_reg.core.hub import fetching, without_warnings

TEXTS_PER_PASS = 16


class TextTower:
    def __init__(self, name: str, device: torch.device, whole: SiglipModel | None = None) -> None:
        whole = (whole or load_siglip(name)).requires_grad_(False)
        self.network, self.device = whole.text_model.to(device), device
        self.scale, self.bias = float(whole.logit_scale.exp()), float(whole.logit_bias)
        repository, hub_keywords = pinned(name)
        with fetching(name), without_warnings():
            self.tokenizer = AutoTokenizer.from_pretrained(
                repository, trust_remote_code=False, **hub_keywords
            )

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """[texts, width], at length 1. Of a text that is too long, the start is read."""
        # It was trained with every text padded to full length, and with no mask.
        ids = self.tokenizer(
            list(texts),
            padding="max_length",
            max_length=self.network.config.max_position_embeddings,
            truncation=True,
            split_special_tokens=True,
            return_tensors="pt",
        ).input_ids.to(self.device)
        parts = [self.network(part).pooler_output for part in ids.split(TEXTS_PER_PASS)]
        return F.normalize(torch.cat(parts).float(), dim=-1)
