"""The beginning of a prompt, which runs once for all the boxes that share it."""

from collections.abc import Hashable
from typing import Any

import torch
from cachetools import LRUCache
from transformers import DynamicCache

from modeling_reg.checkpoints.provenance import weights_digest
from modeling_reg.speakers.vlm.passes import Context, Keys, forward

MEMORY_BYTES = 256 << 20
SHORTEST = 16  # tokens. Fewer save less than it takes to copy their keys


class Openings:
    """A prompt is always cut at the same place, so no result depends on what was seen before."""

    def __init__(self, model: Any) -> None:
        self.model, self.is_used = model, True
        self.kept: LRUCache[Hashable, Keys] = LRUCache(MEMORY_BYTES, _size)

    def keys(self, context: Context, length: int) -> Keys | None:
        """Of its first `length` tokens. None where the prompt is better run whole."""
        if not self.is_used or length < SHORTEST or not context.visible[:length].all():
            return None
        own = context.only(torch.arange(len(context.ids)) < length)
        name = weights_digest({"ids": own.ids, "at": own.positions, "rows": own.features.rows})
        if (found := self.kept.get(name)) is None:
            cache = DynamicCache()
            forward(self.model, own.inputs(self.model.device), cache, 1)
            found = [(layer.keys, layer.values) for layer in cache.layers]
            if _size(found) <= MEMORY_BYTES:
                self.kept[name] = found
        return found


def _size(keys: Keys) -> int:
    return sum(tensor.nbytes for pair in keys for tensor in pair)
