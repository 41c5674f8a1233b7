"""Arrays that are costly to compute, on disk, each in a file of its own.

A file's name is a hash of what the array is of, in a folder named by a hash of how it is computed.
Files appear atomically and never change, so jobs can share them. Each ends in a checksum, which
NumPy passes over.
"""

import hashlib
import io
import json
import logging
import shutil
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator
from tqdm.auto import tqdm

from modeling_reg.core.cache import cache_folder
from modeling_reg.core.errors import InputError
from modeling_reg.core.outputs import atomic_file

logger = logging.getLogger(__name__)

BATCH_SIZES = {"cpu": 8, "mps": 16, "cuda": 64}

Compute = Callable[[list[int]], Iterable[np.ndarray]]
"""Takes places in the list of identities, and gives an array for each."""


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def is_whole(path: Path) -> bool:
    content = path.read_bytes() if path.exists() else b""
    return len(content) > 4 and content[-4:] == _checksum(content[:-4])


def read_array(path: Path) -> np.ndarray:
    return np.load(path, allow_pickle=False)


def write_array(path: Path, values: np.ndarray) -> None:
    np.save(content := io.BytesIO(), np.ascontiguousarray(values))
    with atomic_file(path) as scratch:
        scratch.write_bytes(content.getvalue() + _checksum(content.getvalue()))


class ArrayCache:
    def __init__(
        self, label: str, settings: Mapping[str, Any], bytes_each: int, root: Path | None = None
    ) -> None:
        key = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:20]
        self.folder = (root or cache_folder("features")) / key
        self.label, self.bytes_each = label, bytes_each

    def path(self, identity: str) -> Path:
        name = hashlib.sha256(identity.encode()).hexdigest()[:32]
        return self.folder / name[:2] / f"{name}.npy"

    def fill(
        self, identities: Sequence[str], compute: Compute, accelerator: Accelerator
    ) -> list[Path]:
        """Compute what is missing, shared among the processes, and give each one's file."""
        paths = [self.path(identity) for identity in identities]
        jobs = list({path: index for index, path in enumerate(paths)}.items())
        own = jobs[accelerator.process_index :: accelerator.num_processes]
        # The second pass finds work only where machines do not share the cache's disk.
        mine = set(own)
        for part in (own, [job for job in jobs if job not in mine]):
            if missing := [(path, index) for path, index in part if not is_whole(path)]:
                self._write(missing, compute, accelerator)
            accelerator.wait_for_everyone()
        return paths

    def _write(
        self, jobs: list[tuple[Path, int]], compute: Compute, accelerator: Accelerator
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
