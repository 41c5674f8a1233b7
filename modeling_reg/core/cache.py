"""The one disk cache: where reusable work is kept, under which keys, and how damage is noticed.

An entry is a file or a folder whose name is a digest of all that shapes its content. It appears
whole or not at all and is never edited, so processes can share it. One that fails its checksum
counts as missing, and is made again.

A file ends in its checksum. A folder holds a file with the checksums of the others.
"""

import functools
import hashlib
import io
import json
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from filelock import BaseFileLock, FileLock

from modeling_reg.core.outputs import atomic_file, atomic_folder

if TYPE_CHECKING:
    from PIL.Image import Image

_HASHED_WHOLE = 64 << 20  # bytes; a larger file is known by its ends and its status
_CHECKSUM_BYTES = 4
_CHECKSUMS = ".checksums"  # within a folder


def cache_folder(kind: str) -> Path:
    from huggingface_hub.constants import HF_HOME

    root = Path(os.environ.get("REFEXP_CACHE") or Path(HF_HOME) / "refexp")
    return root.expanduser().absolute() / kind


def digest(*parts: object) -> str:
    content = hashlib.sha256()
    for part in parts:
        content.update(part if isinstance(part, bytes) else ascii(part).encode())
    return content.hexdigest()[:20]


def pixel_digest(image: "Image") -> str:
    """The same for every file that shows this picture, whatever its name, format or metadata."""
    return digest(image.size, image.tobytes())


def file_status(path: str | Path) -> tuple[int, int, int, int]:
    """Size, modification time, change time and inode. Copying tools restore only the second."""
    status = os.stat(path)  # noqa: PTH116
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def files_digest(paths: Iterable[Path]) -> str:
    total = ""
    for path in paths:
        status = file_status(path)
        with path.open("rb") as file:
            if status[0] <= _HASHED_WHOLE:
                total = digest(total, str(path), hashlib.file_digest(file, "sha256").digest())
            else:
                head = file.read(1 << 20)
                file.seek(-1 << 20, os.SEEK_END)
                total = digest(total, str(path), status, head, file.read())
    return total


@functools.cache
def code_digest() -> str:
    """A mended reader must not be answered with what the old one read."""
    core = Path(__file__).parent  # which opens images and checks boxes
    folders = (core.parents[1] / "dataset_scripts", core)
    files = (file for folder in folders for file in sorted(folder.rglob("*.py")))
    return digest(*(file.read_bytes() for file in files))


def entry_path(folder: Path, key: str, suffix: str = "") -> Path:
    """For one of many files, by a `digest`. Subfolders keep each listing short."""
    return folder / key[:2] / f"{key}{suffix}"


def write_entry(path: Path, content: bytes, *, durable: bool = False) -> None:
    """`durable` waits for the disk, for what is too costly to lose to a power cut."""
    with atomic_file(path, durable=durable) as scratch:
        scratch.write_bytes(content + _checksum(path, content))


def read_entry(path: Path) -> bytes | None:
    """None if it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    content = stored[:-_CHECKSUM_BYTES]
    return content if stored[-_CHECKSUM_BYTES:] == _checksum(path, content) else None


def has_entry(path: Path) -> bool:
    return read_entry(path) is not None


def cached_bytes(path: Path, make: Callable[[], bytes]) -> bytes:
    if (content := read_entry(path)) is None:
        write_entry(path, content := make())
    return content


def write_array(path: Path, values: np.ndarray) -> None:
    np.save(content := io.BytesIO(), np.ascontiguousarray(values))
    write_entry(path, content.getvalue())


def read_array(path: Path, lazily: bool = False) -> np.ndarray:
    """Ask `has_entry` once first. Training reads each array in every epoch, so this does not."""
    mode: Literal["r"] | None = "r" if lazily else None
    return np.load(path, mode, allow_pickle=False)  # which stops before the checksum


def cached_folder(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Unless the folder is intact, one process calls `fill` with an empty one that becomes it.

    Files that are put there later are left alone, and are not checked.
    """
    if not _is_intact(folder):
        with folder_lock(folder):
            if not _is_intact(folder):
                with atomic_folder(folder) as scratch:
                    fill(scratch)
                    _write_checksums(scratch)
    return folder


def folder_lock(folder: Path) -> BaseFileLock:
    """While it is held, no other process makes the folder again."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.with_name(f"{folder.name}.lock"))


class CachedValues:
    """JSON values by their `digest`, where a file for each would cost more than it holds.

    Keys that start alike share an entry. New values are written at the end of a `with` block. Of
    two processes that write at the same moment, one may lose its new values.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stored = functools.cache(self._read)
        self._new = defaultdict[str, dict[str, Any]](dict)

    def get(self, key: str) -> Any:
        return self._new[key[:2]].get(key, self._stored(key[:2]).get(key))

    def put(self, key: str, value: Any) -> None:
        self._new[key[:2]][key] = value

    def __enter__(self) -> "CachedValues":
        return self

    def __exit__(self, *_: object) -> None:
        for name, values in self._new.items():
            if values:
                write_entry(self._folder / name, json.dumps(self._read(name) | values).encode())

    def _read(self, name: str) -> dict[str, Any]:
        return json.loads(read_entry(self._folder / name) or "{}")


def _checksum(path: Path, content: bytes) -> bytes:
    """Of the name too, so that one entry cannot pass for another."""
    return zlib.crc32(content, zlib.crc32(os.fsencode(path.name))).to_bytes(_CHECKSUM_BYTES)


def _file_checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as opened:
        while block := opened.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _write_checksums(folder: Path) -> None:
    files = {
        file.relative_to(folder).as_posix(): [file_status(file), _file_checksum(file)]
        for file in folder.rglob("*")
        if file.is_file() and file.suffix != ".lock"  # which come and go
    }
    write_entry(folder / _CHECKSUMS, json.dumps(files).encode())


def _is_intact(folder: Path) -> bool:
    """A file is read only if its status has changed, as it does when a cache is copied."""
    try:
        files = json.loads(read_entry(folder / _CHECKSUMS) or "{}")
        return bool(files) and all(
            list(file_status(folder / name)) == status or _file_checksum(folder / name) == checksum
            for name, (status, checksum) in files.items()
        )
    except OSError:
        return False
