"""A frozen tower whose features stay on disk, from the first epoch in which they are needed."""

import hashlib
from pathlib import Path

import torch

from modeling_reg.speakers.vlm.inputs import PromptInputs
from modeling_reg.speakers.vlm.speaker import VlmSpeaker
from modeling_reg.speakers.vlm.tower import Features, Tower
from modeling_reg.training.array_cache import ArrayCache, is_whole, read_array, write_array

CACHE_VERSION = 1


class CachedTower(Tower):
    def __init__(
        self, speaker: VlmSpeaker, base: str, probe: PromptInputs, precision: str, root: Path | None
    ) -> None:
        """`base` is the fingerprint of the model without its adapter."""
        encoder = speaker.prefill.encoder
        super().__init__(speaker.model, encoder.family.views_axis)
        self.like = super().features(probe)
        shaping = {"version": CACHE_VERSION, "model": base, "precision": precision}
        shaping["processor"] = f"{encoder.processor.to_json_string()}{encoder.options}"
        self.arrays = ArrayCache("Features", shaping, 4 * self.like.rows.numel(), root)

    def features(self, encoded: PromptInputs) -> Features:
        shown = [(own.size, hashlib.sha256(own.tobytes()).hexdigest()) for own in encoded.pictures]
        if not is_whole(path := self.arrays.path(repr(shown))):
            self.kept.clear()  # so that the rows do not depend on what was seen before
            write_array(path, super().features(encoded).rows.float().cpu().numpy())
        return Features(torch.from_numpy(read_array(path)).to(self.like.rows), self.like.restore)
