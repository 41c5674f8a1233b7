"""What frozen towers make of boxes and of texts, computed once."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from modeling_reg.checkpoints.provenance import image_digest, weights_digest
from modeling_reg.checkpoints.siglip import TextTower
from modeling_reg.core.cache import read_array
from modeling_reg.core.images import open_image
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.speakers.reg.encoding import VIEW_INPUTS
from modeling_reg.training.array_cache import ArrayCache
from modeling_reg.training.corpus import TrainingExample

CACHE_VERSION = 1  # raise it when the code that makes features changes their values
FEATURE_FIELDS = ("backbone", "backbone_options", "image_size", "grid_size", "colour_bins")


def _identity(referent: Mapping[str, Any]) -> str:
    return f"{image_digest(referent['image'])}{[float(v) for v in referent['bbox']]}"


class FeatureCache:
    """One view of each box: [cells, channels], in half precision."""

    def __init__(
        self,
        model: RegForConditionalGeneration,
        view: str,
        precision: str,
        root: Path | None = None,
    ) -> None:
        config, backbone, self.view = model.config, model.encoder.backbone, view
        settings = {name: getattr(config, name) for name in FEATURE_FIELDS} | {
            "version": CACHE_VERSION,
            "view": view,
            "reduced": view == "context" and config.context_image_size,
            "precision": precision,
            "weights": weights_digest(backbone.state_dict()),
        }
        size = 2 * config.grid_size**2 * backbone.channels
        self.arrays = ArrayCache(f"Features ({view})", settings, size, root)

    def path(self, referent: Mapping[str, Any]) -> Path:
        return self.arrays.path(_identity(referent))

    def fill(
        self,
        examples: Sequence[TrainingExample],
        model: RegForConditionalGeneration,
        processor: RegProcessor,
        accelerator: Accelerator,
    ) -> list[Path]:
        def compute(indices: list[int]) -> np.ndarray:
            rows = [examples[index].row for index in indices]
            views = [
                processor.image_processor.views(open_image(row["image"]), tuple(row["bbox"]))
                for row in rows
            ]
            pixels = torch.from_numpy(np.stack([pair[VIEW_INPUTS[self.view]] for pair in views]))
            with torch.no_grad(), accelerator.autocast():
                features = model.encoder.extract_view(self.view, pixels.to(accelerator.device))
            return features.half().cpu().numpy()

        identities = [_identity(example.row) for example in examples]
        return self.arrays.fill(identities, compute, accelerator)


def text_vectors(
    tower: TextTower, texts: Sequence[str], accelerator: Accelerator, root: Path | None = None
) -> Tensor:
    """[texts, width]."""
    settings = {"version": CACHE_VERSION, "weights": weights_digest(tower.network.state_dict())}
    cache = ArrayCache("Texts", settings, 4 * tower.network.config.hidden_size, root)
    files = cache.fill(
        texts, lambda indices: tower([texts[i] for i in indices]).cpu().numpy(), accelerator
    )
    return torch.from_numpy(np.stack([read_array(file) for file in files]))
