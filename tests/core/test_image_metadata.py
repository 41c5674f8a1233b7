"""A picture that is shared says nothing of where it was taken, and looks as it did."""

import hashlib
import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from dataset_scripts.prepare.parquet import image_cell
from modeling_reg.core.errors import InputError
from modeling_reg.core.image_metadata import original_digest, without_metadata
from modeling_reg.core.images import open_image

SECRET = b"Secret Street"
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><a tiff:Orientation="8">%s</a></x:xmpmeta>' % SECRET
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PIXELS = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8))


def saved(file_format, image=PIXELS, **how):
    image.copy().save(buffer := io.BytesIO(), file_format, **how)
    return buffer.getvalue()


def phone_exif(orientation=6):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = orientation, SECRET.decode()
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (52.0, 1.0, 48.0), 3: "E", 4: (8.0, 31.0, 12.0)}
    return exif.tobytes()


def jpeg_with(marker, content, at=b"\xff\xdb"):
    head, found, tail = saved("JPEG", progressive=True).rpartition(at)
    return head + marker + (len(content) + 2).to_bytes(2) + content + found + tail


def png_with_text():
    text = PngImagePlugin.PngInfo()
    text.add_text("Location", SECRET.decode())
    return saved("PNG", PIXELS.convert("P"), pnginfo=text, transparency=3)


TAGGED = {
    "XMP alone": saved("JPEG", xmp=XMP),
    "a comment": saved("JPEG", PIXELS.convert("CMYK"), comment=SECRET),
    "a comment between scans": jpeg_with(b"\xff\xfe", SECRET, b"\xff\xda"),
    "IPTC": jpeg_with(b"\xff\xed", b"Photoshop 3.0\0" + SECRET),
    "a thumbnail": jpeg_with(b"\xff\xe0", b"JFIF\0\1\1\0\0\1\0\1\5\1" + SECRET + b"  "),
    "a second picture": saved("MPO", save_all=True, append_images=[PIXELS], comment=SECRET),
    "a motion photo": saved("JPEG") + b"ftypmp42" + SECRET,
    "PNG text": png_with_text(),
    "16 bits": saved("TIFF", Image.new("I;16", (4, 3), 40_000), description=SECRET.decode()),
    "CMYK": saved("TIFF", PIXELS.convert("CMYK"), exif=phone_exif()),
    "GIF": saved("GIF", comment=SECRET),
    "bytes after a WebP": saved("WEBP") + SECRET,
}


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_of_a_phones_metadata_only_orientation_and_profile_stay(file_format):
    data = saved(file_format, exif=phone_exif(), xmp=XMP, icc_profile=PROFILE)
    assert Image.open(io.BytesIO(data)).getexif().get_ifd(ExifTags.IFD.GPSInfo)
    clean = without_metadata(data)
    image = Image.open(io.BytesIO(clean))
    assert SECRET not in clean and set(image.getexif()) <= {ExifTags.Base.Orientation}
    assert image.info["icc_profile"] == PROFILE
    assert open_image(clean).size == (24, 40)
    assert open_image(clean).tobytes() == open_image(data).tobytes()


@pytest.mark.parametrize("case", TAGGED)
def test_every_other_place_is_emptied_and_the_picture_is_still_known(case):
    data = TAGGED[case]
    clean = without_metadata(data)
    assert SECRET in data and SECRET not in clean
    assert getattr(Image.open(io.BytesIO(clean)), "n_frames", 1) == 1
    assert np.array_equal(open_image(clean), open_image(data))
    assert original_digest(clean) == hashlib.sha256(data).hexdigest()[:16]
    assert without_metadata(clean) == clean


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP"])
def test_a_file_with_nothing_to_remove_stays_as_it_is(file_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for data in (saved(file_format), saved(file_format, exif=exif, icc_profile=PROFILE)):
        assert without_metadata(data) == data


@pytest.mark.parametrize(
    ("file_format", "mode", "colour", "grey"),
    [("PNG", "I;16", 128 * 257, 128), ("TIFF", "F", 0.2, 51), ("PNG", "RGBA", 0, 255)],
)
def test_a_datasets_picture_is_to_pillow_what_it_is_to_our_models(file_format, mode, colour, grey):
    data = saved(file_format, Image.new(mode, (4, 3), colour))
    cell = image_cell(data, "a")
    plain = Image.open(io.BytesIO(cell["bytes"])).convert("RGB")
    assert plain.tobytes() == open_image(data).tobytes() == bytes([grey]) * 36
    assert original_digest(cell["bytes"]) == original_digest(data)  # as `in_training` compares
    assert image_cell(*cell.values()) == cell


def test_a_damaged_file_is_refused():
    with pytest.raises(InputError, match="truncated or damaged"):
        without_metadata(saved("JPEG", exif=phone_exif())[:-200])
