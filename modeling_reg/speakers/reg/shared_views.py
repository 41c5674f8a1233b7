"""The backbone's features of views that several conditions or regions leave as they are."""

import hashlib
from collections.abc import Mapping

import torch
from cachetools import LRUCache
from torch import Tensor

from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.speakers.reg.noise import VIEW_INPUTS

MEMORY_BYTES = 256 << 20  # 160 views of the `paper` preset


class SharedViews:
    def __init__(self, model: RegForConditionalGeneration) -> None:
        self.model = model
        self.kept: LRUCache[tuple[str, bytes], Tensor] = LRUCache(MEMORY_BYTES, lambda f: f.nbytes)

    def features(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """As the encoder's `extract` gives them, from inputs that are still on the CPU."""
        views = [
            self._of_view(view, inputs[VIEW_INPUTS[view]]) for view in self.model.encoder.views
        ]
        return torch.stack(views, dim=1)

    def _of_view(self, view: str, pixels: Tensor) -> Tensor:
        keys = [(view, hashlib.sha256(own.numpy().tobytes()).digest()) for own in pixels]
        found = {key: self.kept[key] for key in keys if key in self.kept}
        if missing := {key: row for row, key in enumerate(keys) if key not in found}:
            new = pixels[[*missing.values()]].to(self.model.device)
            for key, own in zip(missing, self.model.encoder.extract_view(view, new), strict=True):
                found[key] = self.kept[key] = own.clone()
        return torch.stack([found[key] for key in keys])
