"""Splits, ids, the summary and the cache."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from dataset_scripts import load_referents
from dataset_scripts.builtin.scenes import scene_referents
from dataset_scripts.readers import cells, table_sources
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from dataset_scripts.store import staging
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import read_image_bytes


def row(x=10, image="a.jpg", **others):
    box = {"bbox": [x, 20, 5, 40], "box_format": "xywh"}
    return {"image": image, **box, "sentences": ["dog"]} | others


@pytest.mark.parametrize(
    ("names", "test", "train"),
    [
        (["testB", "Train", "validation", "test_a"], ["testA", "testB"], ["train", "val"]),
        (["train", "dev"], ["val"], ["train", "val"]),
        ([None], ["all"], ["all"]),
    ],
)
def test_default_splits(table, names, test, train):
    spec = DataSpec(str(table([row(x, split=name) for x, name in enumerate(names)])))
    assert list(select(spec).splits) == test
    assert list(select(spec, default="train").splits) == train


def test_train_is_never_taken_unasked_and_wrong_splits_are_refused(table, read):
    path = table([row(split="train")])
    with pytest.raises(InputError, match="no test or val split"):
        select(DataSpec(str(path)))
    with pytest.raises(InputError, match="no split testA. Choose from train"):  # noqa: RUF043
        read(path, splits=("testA",))
    with pytest.raises(InputError, match="names no splits"):
        read(table([row()]), splits=("test",))
    with pytest.raises(InputError, match="line 2: It has no split"):
        read(table([row(split="val"), row(30)]))


def test_load_referents_without_a_split_says_where_each_row_is_from(table):
    referents = load_referents(table([row(split="val"), row(30, "b.jpg", split="train")]))
    assert list(referents["split"]) == ["train", "val"]


def test_a_folder_of_tables_takes_splits_and_names_from_the_files(table, read, tmp_path):
    table("image,x,y,w,h\n../a.jpg,1,2,30,40", "data/finetune_refcoco+_testA.csv")
    table("image,x,y,w,h\n../b.jpg,1,2,30,40", "data/refcocoplus-train.csv")
    table("image_id,licence\n1,CC0", "credits.csv")
    selection = select(DataSpec(str(tmp_path)), default="all")
    assert (selection.name, selection.available) == ("refcoco+", ("train", "testA"))
    copy = table('[{"image": "../b.jpg", "bbox": [1, 2, 30, 40]}]', "data/refcoco+_train.json")
    with pytest.raises(InputError, match="may hold the same rows"):
        read(tmp_path)
    copy.unlink()
    table("image,x,y", "data/refcocoplus-train.csv")
    with pytest.raises(InputError, match=r"refcocoplus-train\.csv has no rows"):
        read(tmp_path)


def test_rows_of_one_image_are_adjacent_and_the_limit_counts_referents(table, read):
    path = table([row(1), row(2, "b.jpg"), row(3, "./a.jpg"), row(1)])
    assert [(r["ref_id"], r["image_id"]) for r in read(path)] == [(0, 0), (2, 0), (1, 1)]
    assert [len(r["sentences"]) for r in read(path, limit=2)] == [2, 1]


def test_assigned_ids_depend_on_the_source_alone(table, read, monkeypatch, tmp_path):
    path = table([row(1, split="train", ann_id=8), row(2, "b.jpg", split="val")])
    whole = read(path)
    monkeypatch.setenv("REFEXP_CACHE", str(tmp_path / "another cache"))
    assert read(path, splits=("val",)) == whole[1:]
    assert [(r["ref_id"], r["image_id"], r["ann_id"]) for r in whole] == [(0, 0, 8), (1, 1, 9)]


def test_an_id_column_counts_only_if_it_counts_referents(table, read):
    assert [r["ref_id"] for r in read(table([row(1, id=7), row(2, id="9")]))] == [7, 9]
    sentences = [row(1, id=7), row(1, id=8), row(2, id=9)]
    assert [r["ref_id"] for r in read(table(sentences))] == [0, 1]


def test_listed_objects_lose_the_target_and_crowds_and_nothing_else(table, read):
    other = {"ann_id": 0, "bbox": [90, 5, 9, 9], "category": "cat"}  # 0 is also the assigned id
    objects = [{"bbox": row()["bbox"]}, other, other | {"ann_id": 1, "iscrowd": 1}]
    assert read(table([row(objects=objects)]))[0]["objects"] == [other]


def test_one_ref_id_for_two_boxes_is_refused(table, read):
    with pytest.raises(InputError, match="line 2: An earlier row has ref_id 4"):
        read(table([row(1, ref_id=4), row(2, ref_id=4)]))


def test_the_summary_counts_and_warns_of_leaks_on_every_read(table, read, caplog):
    rows = [row(split="train"), row(split="val"), row(30, split="val", sentences=[])]
    path = table([*rows, row(1, "b.jpg", split="train"), row(2, "b.jpg", split="test")])
    for _ in range(2):
        caplog.clear()
        read(path)
        assert "val: 2 referents, 1 sentence, 1 without sentences" in caplog.text
        assert "1 referent is in both train and val" in caplog.text
        assert "1 image is in both train and test" in caplog.text
        assert "referent is in both train and test" not in caplog.text


def test_an_unchanged_source_is_not_read_again(table, read, monkeypatch):
    path = table([row()])
    first = read(path)
    monkeypatch.setattr(table_sources, "table_records", None)
    assert read(path) == first


def test_what_another_release_read_is_read_again(table, read, monkeypatch):
    path = table([row()])
    with monkeypatch.context() as earlier:
        earlier.setattr(staging, "code_digest", lambda: "another release")
        earlier.setattr(cells, "sentences", lambda value: ["misread"])
        assert read(path)[0]["sentences"] == ["misread"]
    assert read(path)[0]["sentences"] == ["dog"]


def test_a_change_that_keeps_size_and_time_is_seen(table, read):
    path = table([row()])
    status, before = path.stat(), read(path)
    table([row(sentences=["cat"])])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (before[0]["sentences"], read(path)[0]["sentences"]) == (["dog"], ["cat"])


def test_the_fingerprint_follows_content_and_not_place(table, photo, tmp_path_factory):
    path = table([row()])
    copy = shutil.copytree(path.parent, tmp_path_factory.mktemp("moved") / "copy") / path.name
    original = select(DataSpec(str(path))).fingerprint
    assert select(DataSpec(str(copy))).fingerprint == original
    photo(copy.with_name("a.jpg"), seed=5)
    assert select(DataSpec(str(copy))).fingerprint != original
    assert select(DataSpec(str(table([row(11)])))).fingerprint != original


def test_readers_that_start_together_agree(official, read):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: read(official, name="refcoco"), range(4)))
    assert len(results[0]) == 8
    assert all(result == results[0] for result in results)


def test_scenes_come_through_unchanged(read):
    drawn, rows = list(scene_referents("train", 6)), read("scenes:6", splits=("train",))
    for column in ("ref_id", "bbox", "sentences", "objects"):
        assert [r[column] for r in rows] == [r[column] for r in drawn]
    assert read_image_bytes(rows[-1]["image"]["path"]) == drawn[-1]["image"]["bytes"]
    with pytest.raises(InputError, match="scenes:500"):
        read("scenes:many")


def test_examples_are_one_split_of_boxes_to_describe(read):
    assert {(r["split"], len(r["sentences"])) for r in read("examples")} == {("all", 0)}


def test_what_is_no_source_is_refused_with_a_remedy(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="holds no boxes"):
        read(tmp_path)
    with pytest.raises(InputError, match=r"refexp prepare refcoco\+"):
        read("refcoco+")


def test_importing_the_package_leaves_datasets_alone():
    program = "import sys, modeling_reg.core.outputs; sys.exit('datasets' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
