"""An export holds nothing that would mislead a trainer, and nothing private."""

import io
import json
import re
import shutil
import zipfile
from pathlib import Path

import datasets
import numpy as np
import pytest
from PIL import ExifTags, Image

from dataset_scripts import load_referents
from dataset_scripts.exports.coco import IMAGES
from tests.labelling.review.conftest import phrases, write_rows

ODVG = "--format", "odvg", "--output", "t.jsonl", "--overwrite"
COLOURS = {"p/train.png": "red", "p/val.png": "blue", "p/test.png": "green", "p/copy.png": "blue"}
SPLITS = "train", "val", "test", "train"


def test_a_trainers_file_is_of_the_training_split_without_held_out_pictures(table, generate):
    data = table(COLOURS, SPLITS)
    said = generate(*data, *ODVG).said
    assert list(phrases("t.jsonl")) == ["train.png"]
    assert "3 expressions whose picture is also in a held-out split" in said
    said = generate(*data, *ODVG, "--split", "test").said
    assert list(phrases("t.jsonl")) == ["test.png"]
    assert "--split test --overwrite" in said
    assert "--split" in generate(*table({"p/val.png": "blue"}, ["val"]), *ODVG).said
    assert list(phrases("t.jsonl")) == ["test.png"]


def test_a_held_out_picture_is_known_by_its_pixels(table, generate):
    colours = {"p/train.png": "red", "p/copy.png": "blue", "p/val.bmp": "blue"}
    generate(*table(colours, ["train", "train", "val"]), *ODVG)
    assert list(phrases("t.jsonl")) == ["train.png"]


def test_a_held_out_split_without_boxes_stops_nothing(table, generate):
    data = table({"p/train.png": "red"}, ["train"])
    Path(data[1]).write_text(Path(data[1]).read_text() + "\np/unlabelled.png,,,,,test")
    assert generate(*data, *ODVG).status == 0


def test_held_out_rows_are_exported_only_when_asked_for(table, generate, export):
    data = *table(COLOURS, SPLITS), "--output", "rows.jsonl", "--overwrite"
    generate(*data)
    done = export("rows.jsonl")
    assert (done.status, "Choose from test with --split" in done.said) == (2, True)
    assert list(export("rows.jsonl", "--split", "test").phrases) == ["test.png"]
    generate(*data, "--split", "val")
    assert list(export("rows.jsonl").phrases) == ["val.png"]


def test_splits_are_not_mixed(refexp, export):
    rows = write_rows(
        {"image": "a.png", "split": "train"},
        {"image": "b.png", "split": "val"},
        {"image": "c.png", "split": "train", "expression": "leak"},
    )
    shutil.copy("b.png", "c.png")
    assert export(rows).phrases == {"a.png": ["it"]}
    assert len(export(rows, "--split", "train", "--split", "val").phrases) == 3
    refexp("export", rows, "--format", "refcoco", "--output", "set")
    found = load_referents("set")
    assert list(zip(found["split"], found["ref_id"], strict=True)) == [("train", 0), ("val", 1)]


def test_words_that_two_boxes_share_are_left_out_until_one_keeps_them(export, review):
    rows = write_rows(
        {"expression": "red t-shirt"},
        {"expression": "cat"},
        {"expression": "red t-shirt", "image": "b.png"},
        {"expression": "Red T shirt."},
        {"expression": "dog", "flags": ["same_as_neighbour"]},  # the other row was deleted
    )
    done = export(rows)
    assert done.phrases == {"a.png": ["cat"], "b.png": ["red t-shirt"]}
    assert "3 expressions whose words another box" in done.said
    review(rows, decisions={("a.png", 70): ("dropped", "Red T shirt.")})
    assert export(rows).phrases["a.png"] == ["cat"]
    review(rows, decisions={("a.png", 10): ("kept", "red t-shirt")})
    assert export(rows).phrases["a.png"] == ["red t-shirt", "cat"]
    review(rows, decisions={("a.png", 90): ("open", "Cat!")})
    assert export(rows).phrases["a.png"] == ["red t-shirt"]


def test_a_doubted_class_is_not_exported(refexp):
    rows = write_rows(
        {"expression": "cat", "category": "zebra", "flags": ["doubted_category"]},
        {"expression": None, "category": "donut", "detector": "d", "reason": "unsure_of_kind"},
        {"expression": "dog", "category": "dog", "detector": "d"},
    )
    refexp("export", rows, "--format", "refcoco", "--output", "set")
    categories = json.loads(Path("set/refcoco/instances.json").read_text())["categories"]
    assert [category["name"] for category in categories] == ["object", "dog"]


def test_a_chat_prompt_holds_no_special_token(refexp):
    text = "<image> sign<|im_end|> [INST] 2 < 3 [1]"
    refexp("export", write_rows({"expression": text}), "--format", "chat", "--output", "c.jsonl")
    line = json.loads(Path("c.jsonl").read_text())
    asked = line["prompt"][0]["content"]
    assert asked == "Give the bounding box of: < image> sign< |im_end|> [ INST] 2 < 3 [1]"
    assert line["expression"] == text


@pytest.mark.parametrize("output", ["odvg.jsonl", "refcoco", "dataset"])
def test_copies_have_eight_bits_and_no_metadata(refexp, output):
    Image.fromarray(np.full((100, 200), 128 * 257, np.uint16)).save("deep.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "secret"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (52.0, 1.0, 2.0)
    Image.new("RGB", (200, 100), (128,) * 3).save("phone.jpg", exif=exif, comment="secret")
    with zipfile.ZipFile("zipped.zip", "w") as archive:  # so that every format copies it
        archive.write("phone.jpg")
    rows = write_rows({"image": "deep.png"}, {"image": "phone.jpg", "expression": "that"})
    Path("phone.jpg").unlink()
    form = Path(output).stem
    done = refexp("export", rows, "--format", form, "--output", output, "--images", "zipped.zip")
    assert done.status == 0, done.said
    if form == "dataset":
        plain = datasets.load_dataset(str(Path(output).absolute()), split="train", cache_dir="hf")
        files = [
            cell["bytes"]
            for cell in plain.cast_column("image", datasets.Image(decode=False))["image"]
        ]
    else:
        folder = Path(output, IMAGES) if form == "refcoco" else Path(f"{output}.images")
        files = [file.read_bytes() for file in folder.iterdir()]
    assert len(files) == 2
    for content in files:
        image = Image.open(io.BytesIO(content))
        assert image.convert("RGB").getpixel((0, 0)) == (128, 128, 128)
        assert (b"secret" in content, dict(image.getexif())) == (False, {})


@pytest.mark.parametrize("output", ["mdetr.json", "refcoco", "dataset"])
def test_ids_name_no_folder_and_still_differ(refexp, output):
    ids = ("ref_id", "image_id", "ann_id")
    rows = [{"image": f"{n}.png"} | dict.fromkeys(ids, f"/home/ann/{n}/x") for n in "ab"]
    done = refexp("export", write_rows(*rows), "--format", Path(output).stem, "--output", output)
    assert done.status == 0, done.said
    if output == "dataset":
        written = str(load_referents(output).select_columns(ids).to_dict())
    else:
        files = [Path(output)] if Path(output).is_file() else Path(output).glob("*/*.*")
        written = str([file.read_bytes() for file in files])
    assert "/ann/" not in written
    if output == "refcoco":  # which numbers them
        assert load_referents(output)["ref_id"] == [0, 1]
    else:
        assert len(set(re.findall("[0-9a-f]{12}/x", written))) == 2


def test_cards_name_no_folder(refexp):
    names = {"model": "/home/ann/run/best", "verifier": r"C:\ann\ear", "detector": "facebook/detr"}
    refexp("export", write_rows(names), "--format", "mdetr", "--output", "m.json")
    credit = json.loads(Path("m.json").read_text())["info"]["description"]
    assert credit.split("`")[1::2] == ["best", "f", "facebook/detr", "ear"]


@pytest.mark.parametrize("output", ["odvg.jsonl", "refcoco", "jsonl.jsonl"])
def test_a_job_that_stops_while_it_renames_is_continued(table, generate, monkeypatch, output):
    def stop(*_):
        raise KeyboardInterrupt

    def replace(scratch, path, rename=Path.replace):
        return (stop if path.name.endswith(".rows.jsonl") else rename)(scratch, path)

    command = *table({"p/a.png": "red"}), "--format", Path(output).stem, "--output", output
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        patch.setattr("modeling_reg.jobs.chunks.Chunks.discard", stop)
        assert generate(*command).status != 0
    if Path(output).is_file():
        Path(output).rename("ours")
        Path(output).write_text("precious")
        assert "--overwrite" in generate(*command).said
        Path("ours").replace(output)
    assert "3 of 3 referents are already done" in generate(*command).said
    assert len(load_referents(output)) == 3
    assert not Path(f"{output}.unfinished").exists()
    assert "--overwrite" in generate(*command).said
