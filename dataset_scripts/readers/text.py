"""A file, gzipped or not, as text."""

import codecs
import functools
import gzip
import io
import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from typing import IO, cast

import chardet

from dataset_scripts.limits import check_expansion, too_deep
from dataset_scripts.store.cache import file_status
from modeling_reg.model.errors import InputError

logger = logging.getLogger(__name__)

BLOCK = 1 << 18
# What spreadsheets write. With rarer ones to choose from, short tables are guessed worse.
_CANDIDATES = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32",
    "cp874", "cp932", "cp949", "big5", "gb18030", *(f"cp125{last}" for last in range(7)),
)  # fmt: skip
_SAMPLE_LINES, _SAMPLE_LINE_BYTES = 200, 4096
_given: ContextVar[str | None] = ContextVar("encoding", default=None)


@contextmanager
def text_encoding(name: str | None) -> Iterator[None]:
    """Within the block every text file is read in this encoding. None leaves it to the detector."""
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"Unknown --encoding '{name}'. Give one such as cp1252.") from None
    token = _given.set(name)
    try:
        yield
    finally:
        _given.reset(token)


def encoding_of(path: Path) -> str:
    return _encoding(path, file_status(path), _given.get())


@functools.lru_cache(maxsize=8)  # a file is opened several times, but warned of once
def _encoding(path: Path, status: tuple[int, ...], given: str | None) -> str:
    with open_bytes(path) as file:
        lines = iter(lambda: file.readline(_SAMPLE_LINE_BYTES), b"")
        telling = (line for n, line in enumerate(lines) if not n or not line.isascii())
        sample = b"".join(islice(telling, _SAMPLE_LINES))
    found = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_CANDIDATES)
    guess = codecs.lookup(found["encoding"] or "ascii").name
    name = codecs.lookup(given).name if given else guess.replace("ascii", "utf-8")
    if not name.startswith("utf") and not given:
        logger.warning(
            f"Warning: {path.name} is not UTF-8, and was read as {name}. "
            "If letters look wrong, name its encoding with --encoding."
        )
    elif not name.startswith("utf") and guess.startswith("utf"):
        logger.warning(f"Warning: {path.name} looks like {guess}, but --encoding says {given}.")
    return "utf-8-sig" if name == "utf-8" else name


@contextmanager
def errors_named(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Give a file.") from None
    except RecursionError:
        raise too_deep(path) from None
    except UnicodeError as error:
        raise InputError(
            f"{path} is damaged, or not text in a known encoding ({error}). Name its encoding with "
            "--encoding, or save it as UTF-8."
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Get it again.") from None


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    if not packed:
        return path.open("rb")
    _check_expansion(path, file_status(path))
    return cast(IO[bytes], gzip.open(path))


@functools.lru_cache(maxsize=8)
def _check_expansion(path: Path, status: tuple[int, ...]) -> None:
    with path.open("rb") as packed, gzip.open(packed) as unpacked:
        while unpacked.read(BLOCK):
            check_expansion(path, packed.tell(), unpacked.tell())


def read_text(path: Path, most: int) -> str:
    """The first `most` characters."""
    with errors_named(path), open_text(path) as text:
        return text.read(most)


def open_text(path: Path) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), encoding=encoding_of(path), newline="")
