import math

import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dataset_scripts import load_referents
from dataset_scripts.boxes import pixel_box
from modeling_reg.core.errors import InputError

GOOD = [[10, 20, 50, 40], [120, 5, 70, 90]]


def unnamed(*boxes):
    return [{"image": "a.jpg", "bbox": box} for box in boxes]


@given(st.floats(0, 90), st.floats(0, 40), st.floats(2, 100), st.floats(2, 50))
def test_every_format_gives_the_same_pixels(x, y, w, h):
    written = {
        "xywh": [x, y, w, h],
        "xyxy": [x, y, x + w, y + h],
        "cxcywh": [x + w / 2, y + h / 2, w, h],
    }
    for shape, (a, b, c, d) in written.items():
        for name, values in (
            (shape, [a, b, c, d]),
            (f"{shape}-norm", [a / 200, b / 100, c / 200, d / 100]),
        ):
            assert pixel_box(values, name, 200, 100) == pytest.approx((x, y, w, h), abs=1e-5)


@pytest.mark.parametrize("skip_bad", [False, True])
@pytest.mark.parametrize(
    ("boxes", "box_format"),
    [
        ([[10, 20, 60, 60], [120, 5, 190, 95]], "xyxy"),
        ([[35, 40, 50, 40], [155, 50, 70, 90]], "cxcywh"),
        ([[0.05, 0.2, 0.25, 0.4], [0.6, 0.05, 0.35, 0.9]], "xywh-norm"),
    ],
)
def test_boxes_that_contradict_the_assumption_name_their_format(
    table, read, caplog, boxes, box_format, skip_bad
):
    path = table(unnamed(*boxes))
    with pytest.raises(InputError, match=f"--box-format {box_format}"):
        read(path, skip_bad=skip_bad)
    assert [row["bbox"] for row in read(path, box_format=box_format)] == GOOD
    assert f"boxes as {box_format} (from --box-format)" in caplog.text


def test_boxes_that_contradict_their_column_names_or_the_option_are_refused(table, read):
    with pytest.raises(InputError, match="as xyxy they fit"):
        read(table("image,x,y,w,h\na.jpg,100,50,160,90\na.jpg,120,5,190,95"), skip_bad=True)
    with pytest.raises(InputError, match="as xywh they fit"):
        read(table(unnamed([120, 5, 70, 90], [150, 2, 20, 20])), box_format="xyxy", skip_bad=True)
    with pytest.raises(InputError, match="whose columns say xyxy"):
        read(table("image,x1,y1,x2,y2\na.jpg,1,2,30,40"), box_format="xywh")
    with pytest.raises(InputError, match="Choose from xywh, xyxy"):
        read(table(unnamed(*GOOD)), box_format="ltrb2")


@pytest.mark.parametrize(
    "corners",
    [
        [[40, 20, 90, 50]],
        [[10, 10, 100, 70]],
        [[5, 5, 60, 60], [10, 5, 100, 70]],
        [*([x, 10, x + 30, 40] for x in range(25)), [30, 10, 20, 40]],
    ],
    ids=["one", "one near the origin", "two", "many, one of them inverted"],
)
def test_boxes_that_could_as_well_be_corners_are_refused_until_told(table, read, corners):
    path, (x, y, third, fourth) = table(unnamed(*corners)), corners[0]
    with pytest.raises(InputError, match="--box-format xywh or --box-format xyxy"):
        read(path, skip_bad=True, limit=1)
    assert read(path, box_format="xyxy", limit=1)[0]["bbox"] == [x, y, third - x, fourth - y]
    assert read(path, box_format="xywh")[0]["bbox"] == corners[0]
    assert len(read(path, need_images=False)) == len(corners)  # scores do not depend on it


@pytest.mark.parametrize(
    "boxes",
    [GOOD, [[10, 40, 150, 42], [40, 20, 90, 50]], [[2, 2, 100, 80]]],
    ids=["one would be inverted", "one would be a sliver", "the same region either way"],
)
def test_a_plain_bbox_is_xywh_where_corners_are_no_real_choice(table, read, boxes):
    path = table(unnamed(*boxes))
    assert [row["bbox"] for row in read(path)] == boxes
    assert read(path, limit=1)[0]["bbox"] == boxes[0]


def test_a_single_box_from_python_is_xywh_as_in_the_pipeline():
    rows = Dataset.from_list([{"image": Image.new("RGB", (640, 480)), "bbox": [12, 40, 200, 150]}])
    assert load_referents(rows)[0]["bbox"] == [12, 40, 200, 150]


def test_referents_that_were_loaded_load_again_without_a_format(table):
    referents = load_referents(table(unnamed([40, 20, 90, 50])), box_format="xywh")
    assert load_referents(referents)[0]["bbox"] == [40, 20, 90, 50]


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ([5, 5, 0, 10], "is empty"),
        ([50, 50, -10, 10], "is inverted"),
        ([5, 5, math.nan, 10], "not finite"),
        ([5, math.inf, 5, 10], "not finite"),
        ([300, 5, 20, 10], "leaves the 200x100 image"),
        ([5, 5, 10], "not four numbers"),
        (None, "is missing"),
    ],
)
def test_a_bad_box_is_refused_by_row_or_listed_and_left_out(table, read, caplog, box, cause):
    path = table(unnamed(GOOD[0], box, GOOD[1]))
    with pytest.raises(InputError, match=f"(?s)boxes.jsonl, line 2: .*{cause}.*--skip-bad"):
        read(path)
    assert [row["bbox"] for row in read(path, skip_bad=True)] == GOOD
    assert "skipped 1 bad row of boxes:\n  boxes.jsonl, line 2" in caplog.text


def test_inverted_corners_name_the_row_and_the_axis(table, read):
    with pytest.raises(InputError, match=r"line 3: .*x2 is less than x1"):
        read(table("image,x1,y1,x2,y2\na.jpg,1,2,30,40\na.jpg,90,10,50,80"))


def test_an_overshoot_of_two_pixels_is_clipped(table, read):
    assert read(table(unnamed([150, -1, 52, 40])))[0]["bbox"] == [150, 0, 50, 39]


def test_a_long_list_of_bad_rows_goes_to_a_file(table, read, caplog):
    boxes = [[x, 5, side, side] for x in range(30) for side in (0, 20)]
    read(table(unnamed(*boxes)), skip_bad=True)
    listing = caplog.text.partition("20 more; all are listed in ")[2].splitlines()[0]
    with open(listing, encoding="utf-8") as file:  # noqa: PTH123
        assert len(file.readlines()) == 30
