"""Find and decode a split's images before the long work, remembering those that were sound."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import PIL
from tqdm import tqdm

from dataset_scripts.images.finder import ImageFinder
from dataset_scripts.store.staging import EMBEDDED, ImageCheck, Stage
from modeling_reg.core import images as core_images
from modeling_reg.core.cache import CachedValues, cache_folder, digest, file_status
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import ZIP_PREFIX, read_image_bytes
from modeling_reg.core.images import verified_header

_AT_ONCE = 256  # images that the threads share out
SETTLED_NS = 2 * 10**9  # a younger file could change again within one tick of its clock


def check_split(
    stage: Stage, split: str, limit: int | None, finder: ImageFinder
) -> tuple[str, int]:
    """Tell the stage what a split's images are. Gives a key that changes with any one's place or
    content, and the number that were found.
    """
    images, total = stage.images(split, limit), stage.count_images(split, limit)
    key, count = "", 0
    with (
        _checker() as check_files,
        tqdm(total=total, desc=f"Checking images ({split})", delay=2, disable=None) as progress,
    ):
        while batch := list(islice(images, _AT_ONCE)):
            paths = [
                str(stage.folder / name) if folder == EMBEDDED else finder.find(folder, name)
                for folder, name in batch
            ]
            by_path = check_files({path for path in paths if path})
            checks = [by_path[path] if path else ImageCheck() for path in paths]
            stage.add_checks(batch, checks)
            key, count = digest(key, checks), count + len(by_path)
            progress.update(len(batch))
    return key, count


def check_image_files(paths: Sequence[str]) -> Iterator[ImageCheck]:
    """For files that no source names."""
    with _checker() as check_files:
        for start in tqdm(range(0, len(paths), _AT_ONCE), "Checking images", delay=2, disable=None):
            by_path = check_files(set(batch := paths[start : start + _AT_ONCE]))
            yield from (by_path[path] for path in batch)


@contextmanager
def _checker() -> Iterator[Callable[[set[str]], dict[str, ImageCheck]]]:
    """Decodes on several threads, but no file that an earlier run found sound."""
    version = digest(Path(core_images.__file__).read_bytes(), PIL.__version__, ImageCheck._fields)

    def check_files(paths: set[str]) -> dict[str, ImageCheck]:
        keys = {path: _status_key(path) for path in paths}
        checks = {
            path: ImageCheck(path, *stored)
            for path, key in keys.items()
            if key and (stored := sound.get(key))
        }
        unknown = sorted(paths - checks.keys())
        for path, check in zip(unknown, pool.map(_decode, unknown), strict=True):
            checks[path] = check
            if (key := keys[path]) and not check.fault:
                sound.put(key, check[1:])
        return checks

    with (
        ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool,
        CachedValues(cache_folder("sound-images") / version) as sound,
    ):
        yield check_files


def _decode(path: str) -> ImageCheck:
    try:
        data = read_image_bytes(path)
        return ImageCheck(path, *verified_header(data, path), digest(data))
    except InputError as error:
        return ImageCheck(path, fault=str(error))


def _status_key(path: str) -> str | None:
    """None where its check must not be remembered."""
    try:
        status = file_status(path.partition("::")[2] if path.startswith(ZIP_PREFIX) else path)
    except OSError:
        return None
    return digest(path, status) if time.time_ns() - status[2] > SETTLED_NS else None
