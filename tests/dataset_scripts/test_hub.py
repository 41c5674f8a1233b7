"""The Hub's two copies of RefCOCO, as folders and from a stand-in for the Hub."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from dataset_scripts.prepare.run import prepare
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.core.errors import InputError

BOX = [10, 20, 50, 40]


def write_shards(folder, rows):
    (folder / "data").mkdir(parents=True)
    for split, row in rows.items():
        file = folder / "data" / f"{split}-00000-of-00001.parquet"
        pq.write_table(pa.Table.from_pylist([row]), file)
    return folder


def jxu124(folder, *splits):
    return write_shards(
        folder,
        {
            split: {
                "ref_id": number,
                "image_id": number,
                "split": split,
                "sentences": [{"raw": "Left dog", "sent": "left dog"}],
                "category_id": 18,
                "raw_image_info": json.dumps({"width": 200, "height": 100}),
                "image_path": f"coco/train2014/COCO_train2014_{number:012d}.jpg",
                "bbox": [10, 20, 60, 60],
            }
            for number, split in enumerate(splits)
        },
    )


def test_jxu124_holds_corners_and_calls_test_a_test(tmp_path, read):
    rows = read(jxu124(tmp_path / "copy", "train", "validation", "test", "testB"), False)
    assert [row["split"] for row in rows] == ["train", "val", "testA", "testB"]
    assert [(row["bbox"], row["sentences"], row["category"]) for row in rows] == [
        (BOX, ["left dog"], "dog")
    ] * 4
    rows = read(jxu124(tmp_path / "refcocog", "validation", "test"), False)
    assert [row["split"] for row in rows] == ["val", "test"]


@pytest.mark.parametrize(("name", "is_warned"), [("RefCOCO", True), ("RefCOCOplus", False)])
def test_lmms_embeds_its_images_and_has_a_suspect_val(tmp_path, photo, caplog, name, is_warned):
    rows = {
        split: {
            "question_id": "77",
            "image": {"bytes": photo(seed=number), "path": None},
            "question": "Describe the region.",
            "answer": ["left dog", "dog"],
            "bbox": BOX,
            "file_name": f"COCO_train2014_{number:012d}_3.jpg",
        }
        for number, split in enumerate(("val", "testA"), 5)
    }
    selection = select(DataSpec(str(write_shards(tmp_path / name, rows))))
    (row,) = selection.splits["testA"]
    assert (row["ann_id"], row["image_id"], row["bbox"], row["width"]) == (77, 6, BOX, 200)
    assert row["sentences"] == ["left dog", "dog"]
    assert selection.assigned_ids == ("ref_id",)
    select(DataSpec(str(tmp_path / name), splits=("val",)))
    assert ("hold training objects" in caplog.text) == is_warned


def test_a_card_may_list_splits_that_were_not_fetched(tmp_path, read, caplog):
    folder = jxu124(tmp_path / "refcoco", "test")
    files = [{"split": split, "path": f"data/{split}-*"} for split in ("train", "test")]
    card = {"configs": [{"config_name": "default", "data_files": files}]}
    (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    assert [row["split"] for row in read(folder, False)] == ["testA"]
    assert "lacks the tables data/train-*" in caplog.text


def test_a_missing_shard_is_noticed(tmp_path, read):
    data = jxu124(tmp_path / "copy", "train", "testB") / "data"
    (data / "train-00000-of-00001.parquet").rename(data / "train-00000-of-00002.parquet")
    with pytest.raises(InputError, match="1 of 2 shards"):
        read(data.parent, False)


def test_a_hub_id_follows_new_revisions_and_works_offline(tmp_path, push, monkeypatch):
    spec = DataSpec("someone/refcocoplus")
    push(jxu124(tmp_path / "old", "test"), spec.source)
    selection = select(spec, need_images=False)
    assert (selection.name, selection.available) == ("refcoco+", ("testA",))
    push(jxu124(tmp_path / "new", "test", "testB"), spec.source)
    assert select(spec, need_images=False).available == ("testA", "testB")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert select(spec, need_images=False).available == ("testA", "testB")


def test_only_the_chosen_config_of_a_published_folder_is_fetched(official, tmp_path, push, server):
    prepare(DataSpec(str(official)), tmp_path / "out")
    push(tmp_path / "out", "someone/referents")
    fetched = select(DataSpec("someone/referents", "refcoco+"))
    assert fetched.fingerprint == select(DataSpec(str(official), "refcoco+")).fingerprint
    assert not any("/data/refcoco/" in path for path, _ in server.requests)


def test_an_unknown_id_is_refused_and_a_mistyped_path_stays_offline(push, server, read):
    with pytest.raises(InputError, match=r"There is no file or folder tables/boxes\.csv"):
        read("tables/boxes.csv")
    assert not server.requests
    with pytest.raises(InputError, match="someone/nothing is no file or folder here"):
        read("someone/nothing")


def lmms(folder, photo, *splits):
    cells = {"question_id": "77", "answer": ["left dog"], "bbox": BOX}
    images = ({"bytes": photo(seed=number), "path": None} for number in range(len(splits)))
    return write_shards(folder, {s: cells | {"image": next(images)} for s in splits})


@pytest.mark.parametrize("form", ["copy", "renamed", "prepared", "prepared by the release"])
def test_the_test_split_of_lmms_refcoco_is_read_only_when_asked_for(tmp_path, photo, caplog, form):
    name = "mine" if form == "renamed" else "RefCOCO"
    folder = lmms(tmp_path / name, photo, "val", "test", "testA", "testB")
    if form.startswith("prepared"):
        prepare(DataSpec(str(folder)), folder := tmp_path / "prepared")
    if form.endswith("release"):
        manifest = json.loads((folder / "refexp_dataset.json").read_bytes())
        entry = manifest["datasets"]["refcoco"]
        manifest["datasets"]["refcoco"] = {key: entry[key] for key in ("splits", "assigned_ids")}
        (folder / "refexp_dataset.json").write_text(json.dumps(manifest))
    caplog.clear()
    assert list(select(DataSpec(str(folder))).splits) == ["testA", "testB"]
    assert "WARNING" not in caplog.text
    assert list(select(DataSpec(str(folder), splits=("test",))).splits) == ["test"]
    assert re.search("WARNING .* The test split of lmms-lab's RefCOCO", caplog.text)


def test_the_val_split_of_lmms_refcocog_draws_a_warning(tmp_path, photo, caplog):
    folder = str(lmms(tmp_path / "RefCOCOg", photo, "val", "test"))
    assert list(select(DataSpec(folder)).splits) == ["test"]
    assert "WARNING" not in caplog.text
    select(DataSpec(folder, splits=("val",)))
    assert re.search("WARNING .* The val split of lmms-lab's RefCOCOg", caplog.text)
