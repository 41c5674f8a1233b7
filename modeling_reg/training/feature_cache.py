"""What frozen towers make of boxes and of texts, computed once."""

import json
import logging
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from tqdm.auto import tqdm

from modeling_reg.checkpoints.backbones import TextTower
from modeling_reg.checkpoints.provenance import image_digest, weights_digest
from modeling_reg.core.cache import (
    cache_folder,
    digest,
    entry_path,
    has_entry,
    read_array,
    write_array,
)
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import open_image
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.speakers.precision.arithmetic import Arithmetic
from modeling_reg.speakers.reg.encoding import VIEW_INPUTS
from modeling_reg.training.corpus import TrainingExample
from modeling_reg.training.hardware import frozen_precision
from modeling_reg.training.options import TrainOptions

logger = logging.getLogger(__name__)


BATCH_SIZES = {"cpu": 8, "mps": 16, "cuda": 64}

ComputeArrays = Callable[[list[int]], Iterable[np.ndarray]]
"""Takes places in the list of identities, and gives an array for each."""

CACHE_VERSION = 1  # raise it when the code that makes features changes their values
FEATURE_FIELDS = (
    "backbone", "backbone_options", "image_size", "grid_size", "stretch_views", "colour_bins",
)  # fmt: skip


class ArrayCache:
    """Entries of the disk cache, in a folder for the `settings` under which they are computed."""

    def __init__(
        self, label: str, settings: Mapping[str, Any], bytes_each: int, root: Path | None = None
    ) -> None:
        key = digest(json.dumps(settings, sort_keys=True))
        self.folder = (root or cache_folder("features")) / key
        self.label, self.bytes_each = label, bytes_each

    def path(self, identity: str) -> Path:
        return entry_path(self.folder, digest(identity), ".npy")

    def fill(
        self, identities: Sequence[str], compute: ComputeArrays, accelerator: Accelerator
    ) -> list[Path]:
        """Compute what is missing, shared among the processes, and give each one's file."""
        paths = [self.path(identity) for identity in identities]
        jobs = list({path: index for index, path in enumerate(paths)}.items())
        local = dict(jobs[accelerator.process_index :: accelerator.num_processes])
        # The second pass finds work only where machines do not share the cache's disk.
        for part in (local.items(), [job for job in jobs if job[0] not in local]):
            if missing := [(path, index) for path, index in part if not has_entry(path)]:
                self._write(missing, compute, accelerator)
            accelerator.wait_for_everyone()
        return paths

    def _write(
        self, jobs: list[tuple[Path, int]], compute: ComputeArrays, accelerator: Accelerator
    ) -> None:
        self.check_room(len(jobs) * accelerator.num_processes)
        size = BATCH_SIZES.get(accelerator.device.type, 16)
        starts = range(0, len(jobs), size)
        for start in tqdm(
            starts, self.label, disable=not accelerator.is_main_process, mininterval=1
        ):
            paths, indices = zip(*jobs[start : start + size], strict=True)
            for path, values in zip(paths, compute(list(indices)), strict=True):
                write_array(path, values)

    def check_room(self, count: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        needed, free = count * self.bytes_each, shutil.disk_usage(self.folder).free
        if needed > free:
            raise InputError(
                f"The feature cache needs {needed / 1e9:.1f} GB in {self.folder}, and "
                f"{free / 1e9:.1f} GB are free. Pass --cache-dir, or --no-cache-features."
            )
        logger.info("Caching %.2f GB of features in %s", needed / 1e9, self.folder)


def _identity(picture: str, box: Sequence[float]) -> str:
    return f"{picture}{[float(value) for value in box]}"


class FeatureCache:
    """One view of each box: [cells, channels], in half precision."""

    def __init__(
        self,
        model: RegForConditionalGeneration,
        view: str,
        precision: str,
        root: Path | None = None,
    ) -> None:
        config, backbone, self.model, self.view = model.config, model.encoder.backbone, model, view
        settings = {name: getattr(config, name) for name in FEATURE_FIELDS} | {
            "version": CACHE_VERSION,
            "view": view,
            "reduced": view == "context" and config.context_image_size,
            "precision": precision,
            "weights": weights_digest(backbone.state_dict()),
        }
        self.arithmetic = Arithmetic(precision)
        size = 2 * config.grid_size**2 * backbone.channels
        self.arrays = ArrayCache(f"Features ({view})", settings, size, root)

    def path(self, referent: Mapping[str, Any]) -> Path:
        return self.arrays.path(_identity(image_digest(referent["image"]), referent["bbox"]))

    @torch.no_grad()
    def extract(self, pixels: Tensor) -> np.ndarray:
        with self.arithmetic.backbone(self.model.device):
            features = self.model.encoder.extract_view(self.view, pixels.to(self.model.device))
        return features.half().cpu().numpy()

    def compute(self, examples: Sequence[TrainingExample], processor: RegProcessor) -> np.ndarray:
        """Without the disk."""
        views = [
            processor.image_processor.views(open_image(row["image"]), tuple(row["bbox"]))
            for row in (example.row for example in examples)
        ]
        return self.extract(torch.from_numpy(np.stack([v[VIEW_INPUTS[self.view]] for v in views])))

    def fill(
        self, examples: Sequence[TrainingExample], processor: RegProcessor, accelerator: Accelerator
    ) -> list[Path]:
        return self.arrays.fill(
            [_identity(example.digest, example.box) for example in examples],
            lambda indices: self.compute([examples[index] for index in indices], processor),
            accelerator,
        )


def text_vectors(
    tower: TextTower, texts: Sequence[str], accelerator: Accelerator, options: TrainOptions
) -> Tensor:
    """[texts, width]."""
    precision = frozen_precision(options, accelerator)
    weights, root = weights_digest(tower.network.state_dict()), options.cache_dir
    settings = {"version": CACHE_VERSION, "precision": precision, "weights": weights}
    cache = ArrayCache("Texts", settings, 4 * tower.network.config.hidden_size, root)
    arithmetic = Arithmetic(precision)

    def compute(indices: list[int]) -> np.ndarray:
        with arithmetic.backbone(accelerator.device):
            return tower([texts[index] for index in indices]).cpu().numpy()

    files = cache.fill(texts, compute, accelerator)
    return torch.from_numpy(np.stack([read_array(file) for file in files]))
