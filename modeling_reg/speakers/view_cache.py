"""A backbone's features of views that are shown to it more than once."""

import hashlib
from collections.abc import Callable

import torch
from cachetools import LRUCache
from torch import Tensor

MEMORY_BYTES = 256 << 20  # 160 views of the `paper` preset, and 650 of `bundled`


class ViewCache:
    def __init__(self) -> None:
        self.kept: LRUCache[tuple[str, bytes], Tensor] = LRUCache(MEMORY_BYTES, lambda f: f.nbytes)

    def features(self, view: str, pixels: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """`pixels` are still on the CPU. `compute` gets those that are new."""
        keys = [(view, hashlib.sha256(picture.numpy().tobytes()).digest()) for picture in pixels]
        features = {key: self.kept[key] for key in keys if key in self.kept}
        if missing := {key: row for row, key in enumerate(keys) if key not in features}:
            for key, cells in zip(missing, compute(pixels[[*missing.values()]]), strict=True):
                features[key] = self.kept[key] = cells.clone()
        return torch.stack([features[key] for key in keys])
