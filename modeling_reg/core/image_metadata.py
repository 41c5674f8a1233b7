"""Pictures that are fit to share: without the place, time, camera, owner and hidden previews.

Pillow can only drop metadata by encoding again, which changes a JPEG's pixels. So JPEG, PNG and
WebP are cut into their segments, and only those that say how to draw the picture are kept.
"""

import hashlib
import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from PIL import ExifTags, Image

from modeling_reg.core.images import open_image, opens_plainly, verified_size

_ORIGINAL = b"refexp-original:"  # and a hash, by which a model still knows its training images
_MARK = re.compile(_ORIGINAL + rb"([0-9a-f]{16})")
_EXIF = b"Exif\0\0"

_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # those that end the coded pixels
_JPEG_COLOURS = {b"\xe0": b"JFIF\0", b"\xe2": b"ICC_PROFILE\0", b"\xee": b"Adobe"}
_PNG_DRAWING = re.compile(
    rb"IHDR|PLTE|IDAT|IEND|tRNS|iCCP|sRGB|gAMA|cHRM|cICP|mDCV|cLLI|sBIT|bKGD|pHYs|acTL|fcTL|fdAT"
)
_WEBP_DRAWING = re.compile(rb"VP8[ LX]|ALPH|ICCP|ANIM|ANMF")
_WEBP_HAS_EXIF, _WEBP_HAS_XMP = 0x08, 0x04
# The layout of the pixels, their resolution and orientation, and the colour profile.
_TIFF_DRAWING = {*range(254, 267), 273, 274, *range(277, 285), 296, 317, 320, *range(322, 326),
                 338, 339, 347, *range(529, 533), 34675}  # fmt: skip
_PNG_MODES = ("1", "L", "P", "RGB")


class _Segment(NamedTuple):
    kind: bytes
    content: bytes
    coded: bytes = b""  # in a JPEG, the pixels that follow a scan's header


class _Container(NamedTuple):
    split: Callable[[bytes], Iterator[_Segment]]
    draws: Callable[[_Segment], bool]
    join: Callable[[list[_Segment], bytes, bytes], bytes]  # with the EXIF block and the mark


def original_digest(data: bytes) -> str:
    """The hash of a picture's file, or of the file that `without_metadata` made it from."""
    mark = _MARK.search(data)
    return mark[1].decode() if mark else hashlib.sha256(data).hexdigest()[:16]


def without_metadata(data: bytes) -> bytes:
    """The same pixels, orientation and colour profile, and `original_digest`; nothing else.

    A file with nothing to remove is returned as it is. JPEG, PNG and WebP keep their format, and
    any other becomes a PNG.
    """
    if data.startswith(b"\xff\xd8\xff"):
        container = _JPEG
    elif data.startswith(b"\x89PNG"):
        container = _PNG
    elif data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        container = _WEBP
    else:
        return _as_png(data) if _may_have_metadata(data) else data
    segments = list(container.split(data))
    others = [part.content for part in segments if not container.draws(part)]
    others = [content for content in others if not _MARK.fullmatch(content)]
    if not others:
        return data
    exif = _orientation_alone(_opened(data))
    if exif and [content.removeprefix(_EXIF) for content in others] == [exif]:
        return data
    return container.join([*filter(container.draws, segments)], exif, _mark(data))


def for_any_reader(data: bytes, name: str) -> bytes:
    """As `without_metadata`, and such that Pillow's `convert("RGB")` gives what our models see."""
    is_heic = data[4:8] == b"ftyp"  # which needs a plug-in
    is_misread = not opens_plainly(data, name) and _converts_wrongly(_opened(data))
    return _as_png(data) if is_heic or is_misread else without_metadata(data)


def _converts_wrongly(image: Image.Image) -> bool:
    """16 bits come out white, and transparent parts in whatever colour they hide."""
    return image.mode.startswith(("I", "F")) or image.has_transparency_data


def _as_png(data: bytes) -> bytes:
    image = _opened(data)
    image.load()  # TIFF and HEIC turn themselves upright here
    exif = _orientation_alone(image)
    if image.mode not in _PNG_MODES or _converts_wrongly(image):
        image, exif = open_image(data), b""
        image.info = {}  # a profile, such as CMYK's, need not suit the result
    image.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return _join_png([*filter(_PNG.draws, _split_png(buffer.getvalue()))], exif, _mark(data))


def _mark(data: bytes) -> bytes:
    return _ORIGINAL + original_digest(data).encode()


def _opened(data: bytes) -> Image.Image:
    verified_size(data, "to be shared")  # refuses what is damaged or too large, with the cause
    return Image.open(io.BytesIO(data))


def _orientation_alone(image: Image.Image) -> bytes:
    """An EXIF block, or nothing. Pillow also finds an orientation that only the XMP has."""
    exif, tag = Image.Exif(), ExifTags.Base.Orientation
    try:
        exif[tag] = int(image.getexif()[tag])
    except (KeyError, SyntaxError, ValueError, TypeError):  # `open_image` ignores a broken one too
        return b""
    return exif.tobytes().removeprefix(_EXIF) if 1 <= exif[tag] <= 8 else b""


def _may_have_metadata(data: bytes) -> bool:
    image = _opened(data)
    if getattr(image, "n_frames", 1) > 1:
        return True
    if image.format == "TIFF":
        return not _TIFF_DRAWING.issuperset(image.getexif())
    if image.format == "GIF":  # Pillow reports only what precedes the pixels
        follows = re.search(rb"\x00\x21[\xfe\xff]", data)
        return bool(follows or {"comment", "extension"}.intersection(image.info))
    if image.format in ("AVIF", "HEIF"):
        return any(map(image.info.get, ("exif", "xmp", "metadata", "thumbnails", "depth_images")))
    return image.format != "BMP"


def _split_jpeg(data: bytes) -> Iterator[_Segment]:
    marker = _JPEG_MARKER.search(data)
    while marker and marker[0] != b"\xff\xd9":
        start = marker.end()
        end = start + int.from_bytes(data[start : start + 2])
        kind, content, marker = marker[0][1:], data[start + 2 : end], _JPEG_MARKER.search(data, end)
        if kind == b"\xe0" and content.startswith(b"JFIF\0") and len(content) > 14:
            yield _Segment(b"", content[12:])  # its thumbnail
            content = content[:12] + b"\0\0"
        coded = data[end : marker.start() if marker else None] if kind == b"\xda" else b""
        yield _Segment(kind, content, coded)
    if marker and (rest := data[marker.end() :]):  # further pictures, or a motion photo's video
        yield _Segment(b"", rest)


def _draws_jpeg(segment: _Segment) -> bool:
    if segment.kind in _JPEG_COLOURS:
        return segment.content.startswith(_JPEG_COLOURS[segment.kind])
    return b"\xc0" <= segment.kind < b"\xe0"


def _join_jpeg(segments: list[_Segment], exif: bytes, mark: bytes) -> bytes:
    place = int(segments[0].kind == b"\xe0")  # JFIF comes first
    added = [_Segment(b"\xe1", _EXIF + exif)] * bool(exif) + [_Segment(b"\xef", mark)]
    parts = (
        b"\xff" + kind + (len(content) + 2).to_bytes(2) + content + coded
        for kind, content, coded in (*segments[:place], *added, *segments[place:])
    )
    return b"\xff\xd8" + b"".join(parts) + b"\xff\xd9"


def _split_png(data: bytes) -> Iterator[_Segment]:
    start, kind = 8, b""
    while kind != b"IEND" and start + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, start)
        yield _Segment(kind, data[start + 8 : start + 8 + size])
        start += size + 12
    if rest := data[start:]:
        yield _Segment(b"", rest)


def _join_png(segments: list[_Segment], exif: bytes, mark: bytes) -> bytes:
    added = [_Segment(b"eXIf", exif)] * bool(exif) + [_Segment(b"rfXP", mark)]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)
        for kind, content, _ in (segments[0], *added, *segments[1:])
    )


def _split_webp(data: bytes) -> Iterator[_Segment]:
    start, end = 12, min(len(data), 8 + int.from_bytes(data[4:8], "little"))
    while start + 8 <= end:
        kind, size = struct.unpack_from("<4sI", data, start)
        yield _Segment(kind, data[start + 8 : start + 8 + size])
        start += 8 + size + size % 2
    if rest := data[start:]:
        yield _Segment(b"", rest)


def _join_webp(segments: list[_Segment], exif: bytes, mark: bytes) -> bytes:
    body = b"WEBP"
    added = [_Segment(b"EXIF", exif)] * bool(exif) + [_Segment(b"rfxp", mark)]
    for kind, content, _ in (*segments, *added):
        if kind == b"VP8X":
            flags = content[0] & ~(_WEBP_HAS_EXIF | _WEBP_HAS_XMP) | _WEBP_HAS_EXIF * bool(exif)
            content = bytes([flags]) + content[1:]
        body += kind + len(content).to_bytes(4, "little") + content + b"\0" * (len(content) % 2)
    return b"RIFF" + len(body).to_bytes(4, "little") + body


_JPEG = _Container(_split_jpeg, _draws_jpeg, _join_jpeg)
_PNG = _Container(_split_png, lambda part: bool(_PNG_DRAWING.fullmatch(part.kind)), _join_png)
_WEBP = _Container(_split_webp, lambda part: bool(_WEBP_DRAWING.fullmatch(part.kind)), _join_webp)
