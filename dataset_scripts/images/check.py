"""Find and decode a split's images before the long work, remembering those that were sound."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import PIL
from tqdm import tqdm

from dataset_scripts.images.finder import ImageFinder
from dataset_scripts.store.staging import EMBEDDED, Stage, first_rows
from modeling_reg.core import images
from modeling_reg.core.cache import CachedValues, cache_folder, digest, file_status
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import ZIP_PREFIX, read_image_bytes
from modeling_reg.core.images import verified_header

SETTLED_NS = 2 * 10**9  # a younger file could change again within one tick of its clock


class Verdict(NamedTuple):
    path: str | None
    real_width: int | None = None
    real_height: int | None = None
    orientation: int | None = None  # EXIF's
    content: str | None = None
    fault: str | None = None


class Checked(NamedTuple):
    key: str  # changes with any image's place or content
    found: int


def create_verdict_table(stage: Stage) -> None:
    stage.database.execute(
        f"CREATE TEMP TABLE verdicts (folder, image, {', '.join(Verdict._fields)}, "
        "PRIMARY KEY (folder, image))"
    )


def check_images(stage: Stage, split: str, limit: int | None, finder: ImageFinder) -> Checked:
    """Fill the stage's `verdicts` table for the images of a split."""
    names = f"SELECT DISTINCT folder, image FROM ({first_rows(limit)}) WHERE image IS NOT NULL"
    total = stage.database.execute(f"SELECT count(*) FROM ({names})", (split,)).fetchone()[0]
    cursor = stage.database.execute(names, (split,))
    key, found = "", 0
    with (
        ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool,
        _sound_images() as sound,
        tqdm(total=total, desc=f"Checking images ({split})", delay=2, disable=None) as progress,
    ):
        while rows := [tuple(row) for row in cursor.fetchmany(256)]:
            paths = [
                str(stage.folder / name) if folder == EMBEDDED else finder.find(folder, name)
                for folder, name in rows
            ]
            known = _verdicts({path for path in paths if path}, pool, sound)
            verdicts = [known[path] if path else Verdict(None) for path in paths]
            stage.database.executemany(
                "INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                [(*row, *verdict) for row, verdict in zip(rows, verdicts, strict=True)],
            )
            key, found = digest(key, verdicts), found + len(known)
            progress.update(len(rows))
    return Checked(key, found)


def judge_images(paths: Sequence[str]) -> Iterator[Verdict]:
    """For files that no source names."""
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool, _sound_images() as sound:
        for start in tqdm(range(0, len(paths), 256), "Checking images", delay=2, disable=None):
            known = _verdicts(set(part := paths[start : start + 256]), pool, sound)
            yield from (known[path] for path in part)


def _judge(path: str) -> Verdict:
    try:
        data = read_image_bytes(path)
        return Verdict(path, *verified_header(data, path), digest(data))
    except InputError as error:
        return Verdict(path, fault=str(error))


def _status_key(path: str) -> str | None:
    """None where a verdict must not be remembered."""
    try:
        status = file_status(path.partition("::")[2] if path.startswith(ZIP_PREFIX) else path)
    except OSError:
        return None
    return digest(path, status) if time.time_ns() - status[2] > SETTLED_NS else None


def _sound_images() -> CachedValues:
    version = digest(Path(images.__file__).read_bytes(), PIL.__version__, Verdict._fields)
    return CachedValues(cache_folder("sound-images") / version)


def _verdicts(paths: set[str], pool: ThreadPoolExecutor, sound: CachedValues) -> dict[str, Verdict]:
    keys = {path: _status_key(path) for path in paths}
    verdicts = {
        path: Verdict(path, *stored)
        for path, key in keys.items()
        if key and (stored := sound.get(key))
    }
    unknown = sorted(paths - verdicts.keys())
    for path, verdict in zip(unknown, pool.map(_judge, unknown), strict=True):
        verdicts[path] = verdict
        if (key := keys[path]) and not verdict.fault:
            sound.put(key, verdict[1:])
    return verdicts
