"""A file, gzipped or not, as text."""

import codecs
import functools
import gzip
import io
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, cast

import webencodings

from modeling_reg.core.cache import file_status
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import check_expansion, too_deep

BLOCK = 1 << 18
# One that says UTF-16 and can be read as ASCII is wrong, as .NET's often are.
_XML_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["'](?!utf)([\w.:-]+)""", re.I)
# None for a file that --encoding does not apply to, such as a prompt, and "" if it was not given.
_encoding: ContextVar[str | None] = ContextVar("encoding", default=None)


class EncodingError(InputError):
    """The file may be sound, but is not in the encoding that it was read in."""


@contextmanager
def text_encoding(name: str | None) -> Iterator[None]:
    """Within the block, a file without a byte order mark is read in this encoding, or as UTF-8."""
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"Unknown --encoding '{name}'. Give one such as cp1252.") from None
    token = _encoding.set(name or "")
    try:
        yield
    finally:
        _encoding.reset(token)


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


class _Utf8Stream(io.RawIOBase):
    """A text file's content as UTF-8 without a byte order mark, whatever it was saved in."""

    def __init__(self, path: Path) -> None:
        self._pieces, self._rest = _decoded(path, _encoding.get()), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or next(self._pieces, "").encode()
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def close(self) -> None:
        self._pieces.close()
        super().close()


def _decoded(path: Path, given: str | None) -> Generator[str, None, None]:
    name, line = given or "utf-8", 1
    # Python knows more code pages than the web does.
    encoding = webencodings.Encoding(name, codecs.lookup(name))
    with open_bytes(path) as file:
        if given == "" and (declared := _XML_DECLARATION.match(file.read(256))):
            encoding = webencodings.lookup(declared[1].decode()) or encoding
        file.seek(0)
        blocks = iter(lambda: file.read(io.DEFAULT_BUFFER_SIZE), b"")
        try:
            for piece in webencodings.iter_decode(blocks, encoding, errors="strict")[0]:
                line += piece.count("\n")
                yield piece
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            option = ", or name its encoding, as in --encoding cp1252" * (given is not None)
            raise EncodingError(
                f"{path}, line {line} is not text in the encoding {encoding.name}. "
                f"Save the file as UTF-8{option}."
            ) from None


def read_text(path: Path, most: int = -1) -> str:
    """The first `most` characters."""
    with errors_named(path), open_text(path) as text:
        return text.read(most)


def open_text(path: Path) -> IO[str]:
    return io.TextIOWrapper(io.BufferedReader(_Utf8Stream(path)), encoding="utf-8", newline="")


def file_stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem
