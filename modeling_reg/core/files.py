"""From an image's path, on a disk or in a zip, to its bytes."""

import functools
import os
import unicodedata
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from modeling_reg.core.errors import InputError

MAX_IMAGE_BYTES = 1 << 30
ZIP_PREFIX = "zip://"  # zip://member::archive, as `datasets` and fsspec spell it


def as_stored(path: str | os.PathLike[str]) -> Path:
    """The path as the disk spells it: an accent may be a character of its own in one only."""
    given = Path(os.path.expanduser(path))  # noqa: PTH111 (it leaves an unknown ~name alone)
    if str(given).isascii() or os.path.lexists(given) or given == given.parent:
        return given
    folder, name = as_stored(given.parent), unicodedata.normalize("NFC", given.name)
    if not os.path.lexists(folder / given.name):
        with suppress(OSError):
            for entry in folder.iterdir():
                if unicodedata.normalize("NFC", entry.name) == name:
                    return entry
    return folder / given.name


def read_image_bytes(path: str | os.PathLike[str]) -> bytes:
    """The content of an image file, which may lie in a zip."""
    name = os.fspath(path)
    try:
        if name.startswith(ZIP_PREFIX):
            member, _, archive = name.removeprefix(ZIP_PREFIX).partition("::")
            opened = open_archive(archive)
            _check_file_size(opened.getinfo(member).file_size, name)
            return opened.read(member)
        file = as_stored(name)
        if file.is_dir():
            raise InputError(f"{name} is a folder. Give one image file.")
        _check_file_size(file.stat().st_size, name)
        return file.read_bytes()
    except (FileNotFoundError, NotADirectoryError, KeyError):
        remedy = "Download it first." if name.startswith("http") else "Check the path."
        raise InputError(f"There is no image {name}. {remedy}") from None
    except (OSError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"The image {name} cannot be read ({error}). Copy it again.") from None


def open_archive(path: str | os.PathLike[str]) -> zipfile.ZipFile:
    """A zip that stays open, since listing COCO's takes a second. Do not close it."""
    status = Path(path).stat()
    version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _archive(os.fspath(path), version, os.getpid())


@functools.lru_cache(maxsize=4)
def _archive(path: str, version: tuple[int, ...], process: int) -> zipfile.ZipFile:
    # Forked workers would share one file position, so each process has its own entry.
    return zipfile.ZipFile(path)


def is_whole_zip(file: Path) -> bool:
    """For a zip that another program wrote, by the checksums that it carries."""
    try:
        with zipfile.ZipFile(file) as archive:
            return bool(archive.namelist()) and archive.testzip() is None
    except Exception:  # a damaged zip raises nearly anything
        return False


def _check_file_size(size: int, name: str) -> None:
    if size > MAX_IMAGE_BYTES:
        raise InputError(
            f"The image {name} takes {size >> 20} MiB; the limit is {MAX_IMAGE_BYTES >> 20}. "
            "Scale it down, and its boxes with it."
        )


def check_file(path: Path) -> None:
    if not as_stored(path).exists():
        raise InputError(f"There is no file {path}. Check the path.")
