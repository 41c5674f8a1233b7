"""Arrays that are costly to compute, as entries of the disk cache."""

import json
import logging
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator
from tqdm.auto import tqdm

from modeling_reg.core.cache import cache_folder, digest, entry_path, has_entry, write_array
from modeling_reg.core.cache import read_array as read_array
from modeling_reg.core.errors import InputError

logger = logging.getLogger(__name__)

BATCH_SIZES = {"cpu": 8, "mps": 16, "cuda": 64}

ComputeArrays = Callable[[list[int]], Iterable[np.ndarray]]
"""Takes places in the list of identities, and gives an array for each."""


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
