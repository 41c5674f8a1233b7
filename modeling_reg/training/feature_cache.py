"""A frozen backbone's features on disk, one file per image and box.

A file's name is a hash of the image's bytes and the box, in a folder named by a hash of the
backbone and the preprocessing. Files appear atomically and never change, so jobs can share them.
Each ends in a checksum, which NumPy passes over.
"""

import hashlib
import io
import json
import logging
import shutil
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from tqdm.auto import tqdm

from dataset_scripts.store.atomic import atomic_file
from dataset_scripts.store.cache import cache_folder
from modeling_reg.checkpoints.provenance import image_digest, weights_digest
from modeling_reg.model.errors import InputError
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.training.corpus import Example

logger = logging.getLogger(__name__)

CACHE_VERSION = 1  # raise it when the code that makes features changes their values
SHAPING_FIELDS = ("backbone", "backbone_options", "image_size", "grid_size", "colour_bins")
BATCH_SIZES = {"cpu": 4, "mps": 16, "cuda": 64}


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


class FeatureCache:
    def __init__(
        self, model: RegForConditionalGeneration, precision: str, root: Path | None = None
    ) -> None:
        encoder = model.encoder
        shaping = {name: getattr(model.config, name) for name in SHAPING_FIELDS} | {
            "version": CACHE_VERSION,
            "views": encoder.views,
            "precision": precision,
            "weights": weights_digest(encoder.backbone.state_dict()),
        }
        key = hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()[:20]
        self.folder = (root or cache_folder("features")) / key
        self.shape = (len(encoder.views), model.config.grid_size**2, encoder.backbone.channels)

    def path(self, referent: Mapping[str, Any]) -> Path:
        identity = f"{image_digest(referent['image'])}{[float(v) for v in referent['bbox']]}"
        name = hashlib.sha256(identity.encode()).hexdigest()[:32]
        return self.folder / name[:2] / f"{name}.npy"

    def is_whole(self, path: Path) -> bool:
        content = path.read_bytes() if path.exists() else b""
        return len(content) > 4 and content[-4:] == _checksum(content[:-4])

    def fill(
        self,
        examples: Sequence[Example],
        model: RegForConditionalGeneration,
        processor: RegProcessor,
        accelerator: Accelerator,
    ) -> list[Path]:
        """Compute what is missing, shared among the processes, and give each referent's file."""
        paths = [self.path(example.row) for example in examples]
        jobs = list({path: index for index, path in enumerate(paths)}.items())
        own = jobs[accelerator.process_index :: accelerator.num_processes]
        # The second pass finds work only where machines do not share the cache's disk.
        mine = set(own)
        for part in (own, [job for job in jobs if job not in mine]):
            missing = [(path, index) for path, index in part if not self.is_whole(path)]
            if missing:
                self._compute(missing, examples, model, processor, accelerator)
            accelerator.wait_for_everyone()
        return paths

    def _compute(
        self,
        jobs: list[tuple[Path, int]],
        examples: Sequence[Example],
        model: RegForConditionalGeneration,
        processor: RegProcessor,
        accelerator: Accelerator,
    ) -> None:
        self._check_room(len(jobs) * accelerator.num_processes)
        size = BATCH_SIZES.get(accelerator.device.type, 16)
        starts = range(0, len(jobs), size)
        for start in tqdm(
            starts, desc="Features", disable=not accelerator.is_main_process, mininterval=1
        ):
            batch = jobs[start : start + size]
            rows = [examples[index].row for _, index in batch]
            inputs = processor(
                [row["image"] for row in rows],
                [row["bbox"] for row in rows],
                referents=rows,
                return_tensors="pt",
            ).to(accelerator.device)
            with torch.no_grad(), accelerator.autocast():
                features = model.encoder.extract(inputs.pixel_values, inputs.context_pixel_values)
            for (path, _), values in zip(batch, features.half().cpu().numpy(), strict=True):
                np.save(content := io.BytesIO(), np.ascontiguousarray(values))
                with atomic_file(path) as scratch:
                    scratch.write_bytes(content.getvalue() + _checksum(content.getvalue()))

    def _check_room(self, count: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        needed, free = 2 * count * int(np.prod(self.shape)), shutil.disk_usage(self.folder).free
        if needed > free:
            raise InputError(
                f"The feature cache needs {needed / 1e9:.1f} GB in {self.folder}, and "
                f"{free / 1e9:.1f} GB are free. Pass --cache-dir, or --no-cache-features."
            )
        logger.info("Caching %.2f GB of features in %s", needed / 1e9, self.folder)
