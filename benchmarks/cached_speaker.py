"""A speaker that takes its frozen backbone's features from training's cache."""

from types import SimpleNamespace

import numpy as np
import torch
from accelerate import Accelerator

from modeling_reg.checkpoints.provenance import image_digest
from modeling_reg.core.cache import read_array
from modeling_reg.inference.models import load_speaker
from modeling_reg.model.comparison import NEIGHBOURS, VISUAL_COMPARISON
from modeling_reg.speakers.reg.speaker import RegSpeaker
from modeling_reg.training.feature_cache import FeatureCache
from modeling_reg.training.hardware import has_fast_bf16


def _with_file(referent):
    return {**referent, "image": referent.get("file", referent["image"])}


class CachedSpeaker(RegSpeaker):
    """A referent whose `image` is decoded has what that was read from under `file`."""

    def __init__(self, name):
        loaded = load_speaker(name)
        super().__init__(loaded.model, loaded.processor)
        precision = "bfloat16" if has_fast_bf16(self.model.device) else "float32"
        views = self.model.encoder.views
        self.caches = [FeatureCache(self.model, view, precision) for view in views]

    def cache(self, referents):
        boxes = [
            SimpleNamespace(row=row, digest=image_digest(row["image"]), box=row["bbox"])
            for row in map(_with_file, referents)
        ]
        accelerator = Accelerator(cpu=self.model.device.type == "cpu")
        for cache in self.caches:
            cache.fill(boxes, self.processor, accelerator)

    def inputs(self, subjects, conditions):
        assert not conditions.hide
        rows = [self._inputs(subject) for subject in subjects]
        return {name: torch.from_numpy(np.stack([row[name] for row in rows])) for name in rows[0]}

    def _inputs(self, subject):
        """The subject must have been cached, and its neighbours if the model compares looks."""
        pictures, referent = self.processor.image_processor, _with_file(subject.referent)
        place = subject.box, *subject.picture.size, subject.referent
        features = np.stack([read_array(cache.path(referent)) for cache in self.caches])
        inputs = pictures.geometry(*place) | {"features": features}
        if VISUAL_COMPARISON in pictures.comparisons:
            pooled = np.zeros((NEIGHBOURS, features.shape[-1]), dtype=np.float32)
            for own, box in zip(pooled, pictures.neighbours(*place), strict=False):
                file = self.caches[0].path(referent | {"bbox": box})
                own[:] = read_array(file).mean(0, dtype=np.float32)
            inputs["neighbour_features"] = pooled
        return inputs
