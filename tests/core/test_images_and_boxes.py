import io
import math
import shutil
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from modeling_reg.core.boxes import check_box
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import open_image, verified_size

# Four flat quarters, so that every turn and mirror shows, even after lossy coding.
UPRIGHT = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 220]]], np.uint8)
UPRIGHT = UPRIGHT.repeat(32, axis=0).repeat(48, axis=1)
# What a camera stores for each EXIF orientation, from the standard's table.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.transpose(1, 0, 2),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(UPRIGHT, -1),
}


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def distance(image, expected):
    assert image.mode == "RGB"
    return np.abs(np.asarray(image, float) - expected).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright_once(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(Image.fromarray(STORED[orientation]), kind, exif=exif.tobytes())
    for source in (data, Image.open(io.BytesIO(data))):
        assert distance(open_image(source), UPRIGHT) < 5
        assert distance(open_image(open_image(source)), UPRIGHT) < 5
    assert verified_size(data, "photo") == (96, 64)


@pytest.mark.parametrize("mode", ["P", "PA", "RGBA", "RGBa", "RGBX", "CMYK", "YCbCr", "HSV", "LAB"])
def test_colour_modes_keep_their_colours(mode):
    image = Image.fromarray(UPRIGHT)
    image = image.quantize(4) if mode.startswith("P") else image
    image = image.convert("RGBA") if mode == "RGBa" else image
    assert distance(open_image(image.convert(mode)), UPRIGHT) < 3


@pytest.mark.parametrize("mode", ["L", "LA", "La", "I", "F"])
def test_grey_modes_keep_their_brightness(mode):
    grey = Image.fromarray(UPRIGHT[..., 0])
    image = grey.convert("LA").convert(mode) if mode == "La" else grey.convert(mode)
    assert distance(open_image(image), UPRIGHT[..., :1]) == 0


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_rather_than_clipped(kind):
    data = encoded(Image.fromarray(UPRIGHT[..., 0].astype(np.uint16) * 257), kind)
    assert distance(open_image(data), UPRIGHT[..., :1]) == 0


def test_transparent_parts_are_white():
    image = Image.new("RGBA", (2, 1))
    image.putdata([(9, 9, 9, 0), (9, 9, 9, 255)])
    for data in (encoded(image, "PNG"), encoded(image, "GIF")):
        assert np.asarray(open_image(data)).tolist() == [[[255] * 3, [9] * 3]]


@pytest.mark.parametrize(
    "array",
    [
        UPRIGHT,
        UPRIGHT / 255,
        UPRIGHT.astype(np.int64),
        UPRIGHT.astype(np.uint16) * 257,
        UPRIGHT.transpose(2, 0, 1),
    ],
)
def test_arrays_of_any_usual_range_and_order_agree(array):
    assert distance(open_image(array), UPRIGHT) == 0


@pytest.mark.parametrize("source", [UPRIGHT - 128.0, UPRIGHT * np.nan, UPRIGHT[None], None, 7])
def test_what_is_no_image_is_refused(source):
    with pytest.raises(InputError):
        open_image(source)


def test_paths_cells_files_and_zip_members_agree(tmp_path):
    data = encoded(Image.fromarray(UPRIGHT), "PNG")
    path = tmp_path / "a photo.png"
    path.write_bytes(data)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("in/a.png", data)
    member = f"zip://in/a.png::{tmp_path / 'all.zip'}"
    cells = [{"path": str(path), "bytes": None}, {"path": "gone.png", "bytes": data}]
    for source in (path, str(path), io.BytesIO(data), member, *cells):
        assert distance(open_image(source), UPRIGHT) == 0
    with pytest.raises(InputError, match=r"no image zip://in/b\.png"):
        open_image(member.replace("a.png", "b.png"))


NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (encoded(NOISE, "JPEG")[:2000], "truncated"),
        (encoded(NOISE, "JPEG", progressive=True)[:2000], "truncated"),
        (encoded(NOISE, "PNG")[:5000], "truncated"),
        (b"\n<html>503</html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"", "empty"),
        (b"plain words", "no known format"),
        (encoded(NOISE, "EPS"), "no known format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files_are_refused_by_name(tmp_path, data, cause):
    path = tmp_path / "holiday.jpg"
    path.write_bytes(data)
    for attempt in (lambda: open_image(path), lambda: verified_size(data, str(path))):
        with pytest.raises(InputError, match=rf"holiday\.jpg .*{cause}"):
            attempt()


@pytest.mark.parametrize("size", [(13_000, 13_000), (19_000, 19_000), (60_000, 100)])
def test_a_huge_image_is_refused_from_its_header(size):
    data = bytearray(encoded(NOISE, "PNG"))
    data[16:24] = struct.pack(">II", *size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match="past the limit"):
        open_image(bytes(data))


def test_the_saved_code_stands_alone_without_pillow_heif(tmp_path, untrained_folder):
    shutil.copytree(untrained_folder, tmp_path / "model")
    (tmp_path / "a.heic").write_bytes(encoded(NOISE, "HEIF"))
    program = (
        "import sys; sys.modules.update(pillow_heif=None, modeling_reg=None, torch=None); "
        "import model.images; model.images.open_image('a.heic')"
    )
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "a.heic looks like HEIC, which needs the extra `heic`" in result.stderr


def test_a_small_overshoot_is_clipped():
    assert check_box([-1.5, -2, 103, 53], 100, 50) == (0, 0, 100, 50)
    assert check_box([0.1, 0.2, 99.9, 49.8], 100, 50) == (0.1, 0.2, 99.9, 49.8)
    assert check_box(np.array([10, 10, 0.4, 30]), 100, 50) == (10, 10, 0.4, 30)


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ([1, 2, 3], "not four numbers"),
        ("1234", "not four numbers"),
        ([1, 2, 3, None], "not four numbers"),
        ([1, 2, math.nan, 4], "not finite"),
        ([1, 2, math.inf, 4], "not finite"),
        ([5, 5, 0, 4], "empty"),
        ([5, 5, -3, 4], "inverted"),
        ([0.1, 0.2, 0.5, 0.5], "fractions"),
        ([50, 5, 53, 4], "leaves the 100x50 image"),
        ([100.5, 5, 1, 4], "leaves"),
        ([-2, 5, 1.5, 4], "leaves"),
        ([40, 10, 90, 45], r"corners, the box is \[40, 10, 50, 35\]"),
    ],
)
def test_a_bad_box_is_refused_with_its_cause(box, cause):
    with pytest.raises(InputError, match=cause):
        check_box(box, 100, 50)


@given(*[st.floats(-2, 40)] * 2, *[st.floats(45, 102)] * 2)
def test_an_accepted_box_is_its_overlap_with_the_image(x1, y1, x2, y2):
    x, y, w, h = check_box([x1, y1, x2 - x1, y2 - y1], 101, 101)
    assert [x, y, x + w, y + h] == pytest.approx(np.clip([x1, y1, x2, y2], 0, 101))


def test_the_shared_photographs_are_one_picture(shared):
    folder = shared / "inputs" / "images"
    original = open_image(folder / "COCO_train2014_000000410024.jpg")
    for name in ("phone_rotated.jpg", "cmyk.jpg", "rgba.webp"):
        assert distance(open_image(folder / name), np.asarray(original)) < 5
    assert (
        distance(open_image(folder / "gray.jpg"), np.asarray(original.convert("L"))[..., None]) < 5
    )
    for name in ("truncated.jpg", "error_page.jpg"):
        with pytest.raises(InputError, match=name):
            open_image(folder / name)
