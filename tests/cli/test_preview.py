import json
import subprocess
import sys

import pytest
from PIL import Image


@pytest.fixture
def boxes(tmp_path):
    def write(*rows):
        Image.new("RGB", (200, 100), "teal").save(tmp_path / "a.jpg")
        lines = (json.dumps({"image": "a.jpg"} | row) + "\n" for row in rows)
        (tmp_path / "boxes.jsonl").write_text("".join(lines))
        return tmp_path / "boxes.jsonl"

    return write


def test_the_page_shows_boxes_format_and_text_as_text_without_torch(boxes, tmp_path):
    data = boxes({"bbox_xyxy": [10, 20, 60, 60], "sentence": "<b>dog", "category": "<script>"})
    command = [sys.executable, "-X", "importtime", "-m", "modeling_reg", "preview", "--data", data]
    done = subprocess.run(
        [*command, "--output", tmp_path / "p.html"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert not imported & {"torch", "transformers"}
    page = (tmp_path / "p.html").read_text(encoding="utf-8")
    assert 'x="10.0" y="20.0" width="50.0" height="40.0"' in page
    assert "boxes as xyxy" in page and "data:image/jpeg" in page
    assert "&lt;b&gt;dog" in page and "<script" not in page


def test_a_doubtful_format_is_drawn_each_way(refexp, boxes, tmp_path):
    data = boxes({"bbox_2d": [10, 20, 60, 60]})
    assert refexp("preview", "--data", data, "--output", tmp_path / "p.html").status == 0
    page = (tmp_path / "p.html").read_text(encoding="utf-8")
    assert "--box-format xyxy</h2>" in page and "--box-format xyxy-1000</h2>" in page
    assert 'width="50.0" height="40.0"' in page and 'width="10.0" height="4.0"' in page


def test_a_format_that_does_not_fit_is_drawn_beside_one_that_does(refexp, boxes, tmp_path):
    data = boxes(*({"bbox": [150, 20 + n, 10, 10]} for n in range(40)))
    refexp("preview", "--data", data, "--box-format", "xyxy", "--output", tmp_path / "p.html")
    page = (tmp_path / "p.html").read_text(encoding="utf-8")
    wrong, right, *_ = page.split("<section>")[1].split("<figure>")[1:]
    assert "xyxy</h2>" in wrong and 'x="10.0" y="10.0" width="140.0"' in wrong
    assert "xywh</h2>" in right and (wrong.count("not fit"), right.count("not fit")) == (30, 0)
    assert "The source has 40 referents." in page


def test_only_the_first_of_many_files_are_read(refexp, tmp_path, monkeypatch):
    monkeypatch.setattr("modeling_reg.report.preview._MOST_FILES", 10)
    for number in range(100, 130):
        Image.new("RGB", (20, 20)).save(tmp_path / f"p{number}.png")
        shape = {"shape_type": "rectangle", "points": [[1, 2], [9, 9]]}
        text = json.dumps({"imagePath": f"p{number}.png", "shapes": [shape]})
        (tmp_path / f"p{number}.json").write_text(text if number < 120 else "{damaged")
    done = refexp("preview", "--data", tmp_path, "--limit", 1, "--output", tmp_path / "p.html")
    assert (done.status, "has 30 files" in done.said) == (0, True)


def test_nothing_is_replaced_unasked(refexp, boxes, tmp_path):
    data, page = boxes({"bbox": [10, 20, 50, 40]}), tmp_path / "p.html"
    page.write_text("mine")
    assert "--overwrite" in refexp("preview", "--data", data, "--output", page).said
    assert refexp("preview", "--data", data, "--output", data, "--overwrite").status == 2
    assert page.read_text() == "mine"
    assert refexp("preview", "--data", data, "--output", page, "--overwrite").status == 0


def test_photographs_without_boxes_are_sent_to_the_detector(refexp, boxes, tmp_path):
    boxes().unlink()
    done = refexp("preview", "--data", tmp_path, "--output", tmp_path / "p.html")
    assert done.status == 2
    assert "refexp generate --detect" in done.said


@pytest.mark.parametrize("box", [{"bbox_xyxy": [10, 20, 60, 60]}, {"bbox": [10, 20, 60, 60]}])
def test_the_page_names_no_folder(refexp, boxes, tmp_path, box):
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.new("RGB", (200, 100)).save(tmp_path / "turned.jpg", exif=exif)
    rows = [{"image": str(tmp_path / name)} | box for name in ("turned.jpg", "a.jpg", "gone.jpg")]
    data = boxes(*(row | {"ref_id": row["image"]} for row in rows))
    assert (
        refexp("preview", "--data", data, "--skip-bad", "--output", tmp_path / "p.html").status == 0
    )
    page = (tmp_path / "p.html").read_text(encoding="utf-8")
    assert "<title>Preview of boxes.jsonl<" in page and "turned.jpg" in page
    assert tmp_path.name not in page
