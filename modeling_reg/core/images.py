"""Opening an image, for every entry point. Needs no torch."""

import io
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from modeling_reg.core.errors import InputError
from modeling_reg.core.files import read_image_bytes

try:
    import pillow_heif
except ImportError:
    pass
else:
    pillow_heif.register_heif_opener()


MAX_PIXELS = 150_000_000
MAX_SIDE = 20_000  # pixels; the model pads an image to a square

_LARGE_PIXELS, _ONE_LARGE = 16_000_000, threading.Lock()  # threads check such pictures in turn

# Pillow's `exif_transpose` rewrites the metadata, and fails on photographs with a mistyped tag.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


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


def is_same_image(source: Any, other: Any) -> bool:
    """As far as can be told without decoding them."""
    comparable = isinstance(source, str | bytes | dict) and type(source) is type(other)
    return source is other or (comparable and source == other)


def verified_size(data: bytes, name: str) -> tuple[int, int]:
    """Upright width and height of a file that decodes to its end. Quicker than `open_image`."""
    return verified_header(data, name)[:2]


def verified_header(data: bytes, name: str) -> tuple[int, int, int]:
    """`verified_size`, and the EXIF orientation: 1 where the pixels are stored upright."""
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
            orientation = _orientation(image) if _orientation(image) in _TO_UPRIGHT else 1
            return (height, width, orientation) if orientation > 4 else (width, height, orientation)


def opens_plainly(data: bytes, name: str) -> bool:
    """Whether Pillow alone, with `convert("RGB")`, gives what `open_image` does."""
    with _decoding(name), closing(_header(data, name)) as image:
        is_usual = image.format in ("JPEG", "MPO", "PNG", "WEBP", "BMP")
        is_plain = not image.mode.startswith(("I", "F")) and not image.has_transparency_data
        return is_usual and is_plain and _orientation(image) not in _TO_UPRIGHT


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
