"""Checksums of a cache folder's files, so that a damaged entry is made again and never read."""

import hashlib
import json
import zipfile
from pathlib import Path

from dataset_scripts.store.atomic import atomic_file
from dataset_scripts.store.cache import file_status

SEAL = ".seal"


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
