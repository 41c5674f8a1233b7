"""Where reusable work is kept, and the keys that keep it from going stale."""

import functools
import hashlib
import json
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from modeling_reg.core.outputs import atomic_file

if TYPE_CHECKING:
    from PIL.Image import Image


_HASHED_WHOLE = 64 << 20  # bytes; a larger file is known by its ends and its status

SEAL = ".seal"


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


def _checksum(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def seal(folder: Path) -> None:
    """Record the files that are there now. Others may be added later."""
    record = {
        file.relative_to(folder).as_posix(): [file_status(file), _checksum(file)]
        for file in folder.rglob("*")
        if file.is_file() and file.name != SEAL
    }
    with atomic_file(folder / SEAL) as scratch:
        scratch.write_text(json.dumps(record), encoding="utf-8")


def is_intact(folder: Path) -> bool:
    """A file is read only if its status has changed, as it does when a cache is copied."""
    try:
        record = json.loads((folder / SEAL).read_bytes())
        return bool(record) and all(
            list(file_status(folder / name)) == status or _checksum(folder / name) == checksum
            for name, (status, checksum) in record.items()
        )
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return False


def is_whole_zip(file: Path) -> bool:
    """A zip carries checksums of its own."""
    try:
        with zipfile.ZipFile(file) as archive:
            return bool(archive.namelist()) and archive.testzip() is None
    except Exception:  # a damaged zip raises nearly anything
        return False
