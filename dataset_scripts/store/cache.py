"""Where reusable work is kept, and the keys that keep it from going stale."""

import functools
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import dataset_scripts
from modeling_reg import model

if TYPE_CHECKING:
    from PIL.Image import Image

_HASHED_WHOLE = 64 << 20  # bytes; a larger file is known by its ends and its status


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
    folders = (*dataset_scripts.__path__, *model.__path__)  # the second opens images and boxes
    files = (file for folder in folders for file in sorted(Path(folder).rglob("*.py")))
    return digest(*(file.read_bytes() for file in files))
