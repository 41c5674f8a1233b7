"""Opening an image and checking a box, for every entry point. Needs no torch."""

import functools
import io
import math
import os
import threading
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

try:
    import pillow_heif
except ImportError:
    pass
else:
    pillow_heif.register_heif_opener()

Box = tuple[float, float, float, float]
"""Pixel x, y, width and height in the upright image."""

OVERSHOOT = 2.0  # pixels past the border that count as rounding
MAX_PIXELS = 150_000_000
MAX_SIDE = 20_000  # pixels; the model pads an image to a square
MAX_IMAGE_BYTES = 1 << 30
MAX_SENTENCE_CHARACTERS = 2_000
ZIP_PREFIX = "zip://"  # zip://member::archive, as `datasets` and fsspec spell it

_LARGE_PIXELS, _ONE_LARGE = 16_000_000, threading.Lock()  # threads check such pictures in turn

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class InputError(ValueError):
    """A user's mistake. The message names the cause and the remedy."""


def open_image(source: Any) -> Image.Image:
    """An upright 8-bit RGB image from a path, bytes, array, PIL image or `datasets` cell.

    Transparent parts become white. Opening the result again changes nothing.
    """
    name = _name(source)
    with _decoding(name):
        image = _header(source, name)
        image.load()
        turn = _TO_UPRIGHT.get(_orientation(image))
        image = _to_rgb(image)
    if turn is not None:
        image = image.transpose(turn)
        image.info = {}  # or the next reader would turn it again
    return image


def verified_size(data: bytes, name: str) -> tuple[int, int]:
    """Upright width and height of a file that decodes to its end. Quicker than `open_image`."""
    with _decoding(name):
        image = _header(data, name)
        large = image.width * image.height > _LARGE_PIXELS
        with _ONE_LARGE if large else nullcontext(), closing(image):
            if image.format not in ("JPEG", "MPO"):
                image.load()  # some formats turn themselves upright here
            width, height = image.size
            if image.format in ("JPEG", "MPO"):
                image.draft(None, (1, 1))  # still reads every coefficient
                image.load()
            return (height, width) if _orientation(image) in (5, 6, 7, 8) else (width, height)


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


def _check_file_size(size: int, name: str) -> None:
    if size > MAX_IMAGE_BYTES:
        raise InputError(
            f"The image {name} takes {size >> 20} MiB; the limit is {MAX_IMAGE_BYTES >> 20}. "
            "Scale it down, and its boxes with it."
        )


def _name(source: Any) -> str:
    if isinstance(source, Mapping):
        source = source.get("path")
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(getattr(source, "filename", None) or getattr(source, "name", None) or "given")


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS rules
            yield
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise InputError(
            f"The image {name} is truncated or damaged ({error}). Download or copy it again."
        ) from None


def _too_large(name: str) -> InputError:
    return InputError(
        f"The image {name} is past the limit of {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} on a side. "
        "Scale it down, and its boxes with it."
    )


def _header(source: Any, name: str) -> Image.Image:
    if isinstance(source, Mapping):
        source = source.get("path") if source.get("bytes") is None else source["bytes"]
    if isinstance(source, str | os.PathLike):
        source = read_image_bytes(source)
    elif isinstance(source, io.IOBase):
        source = source.read()
    if isinstance(source, bytes | bytearray | memoryview):
        image = _identify(bytes(source), name)
    elif isinstance(source, Image.Image):
        image = source
    elif hasattr(source, "__array__"):
        image = _from_array(np.asarray(source))
    else:
        given = "There is none" if source is None else f"This is a {type(source).__name__}"
        raise InputError(f"An image is a path, bytes, a PIL image or an array. {given}.")
    if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
        raise _too_large(name)
    if not image.width * image.height:
        raise InputError(f"The image {name} has no pixels. Give another.")
    return image


def _identify(data: bytes, name: str) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data))
        if image.format != "EPS":  # decoding that would run Ghostscript
            return image
    except UnidentifiedImageError:
        pass
    if not data:
        cause = "is an empty file. Download or copy it again"
    elif data.lstrip()[:1] in (b"<", b"{"):
        cause = "holds a web page or other text, not a picture. Download it again"
    elif data.startswith(b"version https://git-lfs"):
        cause = "is a Git LFS pointer. Run `git lfs pull`"
    elif data[4:8] == b"ftyp" and "HEIF" not in Image.OPEN:
        cause = (
            "looks like HEIC, which needs the extra `heic` (refexp-partitions[heic]). Run "
            '`pip install ".[heic]"` in the clone, or `pip install pillow-heif`'
        )
    else:
        cause = "is damaged or in no known format. Save it as JPEG or PNG"
    raise InputError(f"The image {name} {cause}.")


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError):  # viewers, too, ignore broken metadata
        return 1


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] > 4 and array.shape[0] <= 4:
        array = array.transpose(1, 2, 0)  # channels first, as in torch
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
    if not shaped or not array.size or array.dtype.kind not in "buif":
        raise InputError(
            f"An array of {array.dtype} with shape {array.shape} is not an image. "
            "Give numbers as [height, width] or [height, width, channels]."
        )
    return Image.fromarray(_to_eight_bits(array))


def _to_eight_bits(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    low, high = float(array.min()), float(array.max())
    if not 0 <= low <= high <= 65535:
        raise InputError(
            f"The image's values run from {low:g} to {high:g}. Give 0 to 1, 255 or 65535."
        )
    if (array.dtype.kind == "u" and array.dtype.itemsize == 2) or high > 255:
        white = 65535
    else:
        white = 1 if array.dtype.kind in "bf" and high <= 1 else 255
    return np.rint(array.astype(np.float32) * (255 / white)).astype(np.uint8)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        straight = image.convert("LA") if image.mode == "La" else image
        layer = straight.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def box_numbers(box: Any, kind: str = "box", form: str = "x, y, width and height") -> Box:
    try:
        if isinstance(box, str | bytes | Mapping):
            raise TypeError
        x, y, w, h = map(float, box)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"The {kind} {box!r} is not four numbers. Give {form} in pixels."
        ) from None
    return x, y, w, h


def check_box(box: Sequence[float], width: float, height: float) -> Box:
    """The xywh box, clipped where it overshoots a little; any other bad box is refused."""
    x, y, w, h = box_numbers(box)
    if not math.isfinite(x + y + w + h):
        fault = "holds a value that is not finite"
    elif w < 0 or h < 0:
        fault = "is inverted: its width or height is negative"
    elif w == 0 or h == 0:
        fault = "is empty"
    elif max(x, y, w, h) <= 1 and min(w, h) < 1:
        fault = "is smaller than a pixel, and looks like fractions of the image"
    elif min(x, y, width - x - w, height - y - h) < -OVERSHOOT or (
        min(x + w, y + h, width - x, height - y) <= 0
    ):
        fault = f"leaves the {width}x{height} image"
        if 0 <= x < w <= width and 0 <= y < h <= height:
            fault += f"; if those are corners, the box is [{x:g}, {y:g}, {w - x:g}, {h - y:g}]"
    else:
        if x < 0:
            x, w = 0.0, w + x
        if y < 0:
            y, h = 0.0, h + y
        # The tolerance keeps a box that ends on the border as it was written.
        w = w if x + w <= width + 1e-9 else width - x
        h = h if y + h <= height + 1e-9 else height - y
        return x, y, w, h
    raise InputError(
        f"The box [{x:g}, {y:g}, {w:g}, {h:g}] {fault}. Give x, y, width and height in pixels."
    )
