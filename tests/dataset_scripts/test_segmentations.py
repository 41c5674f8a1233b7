import json

import datasets
import pandas as pd
import pytest

from dataset_scripts import load_referents
from dataset_scripts.prepare.run import prepare
from dataset_scripts.readers.cards import MANIFEST
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from dataset_scripts.store import builder

POLYGON = [[10, 20, 60.5, 20, 60, 60]]
RUNS = {"size": [100, 200], "counts": [150, 10, 19840]}
PACKED = {"size": [100, 200], "counts": "f4:P\\c0"}
ROW = {"image": "a.jpg", "bbox": [10, 20, 50, 40], "box_format": "xywh", "ann_id": 7}
OTHER = {"ann_id": 8, "bbox": [100, 20, 50, 40]}


def outlines(source, **options):
    return [
        {one["ann_id"]: json.loads(one["segmentation"]) for one in row}
        for row in load_referents(source, **options)["segmentations"]
    ]


@pytest.fixture
def outlined(official):
    """Image 1 has a polygon and runs, image 2 packed runs and a broken polygon, the others none."""
    file = official / "refcoco/instances.json"
    instances = json.loads(file.read_text())
    given = {10: POLYGON, 11: RUNS, 12: RUNS, 20: PACKED, 21: [[1, 2, 3]]}
    for annotation in instances["annotations"]:
        annotation["segmentation"] = given.get(annotation["id"], [])
    file.write_text(json.dumps(instances))
    return file.parent


EXPECTED = [{10: POLYGON, 11: RUNS}] * 2 + [{20: PACKED}] * 2 + [{}] * 4


@pytest.mark.parametrize("file", ["", "instances.json"])
def test_the_official_layout_and_coco_keep_own_and_others(outlined, file, caplog, monkeypatch):
    monkeypatch.setattr(builder, "_EXTRAS_BYTES", 100)
    assert outlines(outlined / file, images=outlined.parent) == EXPECTED
    assert caplog.text.count("malformed") == 1
    assert "left out 1 malformed segmentation of" in caplog.text
    assert "ann_id 21 in image 2: A polygon has 3 coordinate(s)" in caplog.text


def test_they_come_only_when_asked_for_and_change_nothing_else(outlined, caplog):
    plain = select(DataSpec(str(outlined)), default="all")
    assert "malformed" not in caplog.text
    full = select(DataSpec(str(outlined)), default="all", segmentations=True)
    rows = full.splits["train"].remove_columns("segmentations").to_list()
    assert rows == plain.splits["train"].to_list()
    assert set(rows[0]["objects"][0]) == {"ann_id", "bbox", "category"}
    assert (plain.fingerprint, plain.extras_fingerprint) == (full.fingerprint, "")
    assert full.extras_fingerprint


def test_a_prepared_folder_keeps_them_where_there_are_any(outlined, tmp_path):
    for name, has_any in (("refcoco", True), ("refcoco+", False)):  # the latter's are malformed
        prepare(DataSpec(str(outlined.parent), name), output := tmp_path / name)
        assert json.loads((output / MANIFEST).read_text())["format_version"] == 2
        assert ("| `segmentations` |" in (output / "README.md").read_text()) == has_any
    assert outlines(tmp_path / "refcoco") == EXPECTED
    before, after = (
        select(DataSpec(str(place)), default="all", segmentations=True)
        for place in (outlined, tmp_path / "refcoco")
    )
    assert (after.fingerprint, after.extras_fingerprint) == (
        before.fingerprint,
        before.extras_fingerprint,
    )


def test_mdetr_s_go_by_the_original_id(table):
    image = {"id": 0, "file_name": "a.jpg", "caption": "dog", "original_id": 5}
    annotation = {"id": 0, "image_id": 0, "original_id": 7, "bbox": ROW["bbox"]}
    content = {"images": [image], "annotations": [annotation | {"segmentation": POLYGON}]}
    assert outlines(table(json.dumps(content), "mdetr.json")) == [{7: POLYGON}]


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_a_table_has_them_in_a_column_and_within_objects(table, tmp_path, form):
    as_bytes = PACKED | {"counts": PACKED["counts"].encode()} if form != "json" else PACKED
    frame = pd.DataFrame([ROW | {"segmentation": POLYGON}])
    frame["objects"] = [[OTHER | {"segmentation": as_bytes}]]
    getattr(frame, f"to_{form}")(path := tmp_path / f"boxes.{form}")
    assert outlines(path) == [{7: POLYGON, 8: PACKED}]


@pytest.mark.parametrize(
    "rows",
    [
        [{"question_id": "7", "answer": ["dog"], "segmentation": POLYGON[0]}],
        [{"raw_anns": json.dumps({"segmentation": POLYGON})}],
        [{"objects": [ROW | {"segmentation": POLYGON}]}],
        [{"segmentation": None}, {"segmentation": POLYGON}],
    ],
)
def test_the_referent_s_own_is_found_wherever_it_stands(table, rows):
    assert outlines(table([ROW | row for row in rows])) == [{7: POLYGON}]


def test_bad_ones_are_counted_and_empty_ones_are_not_and_no_row_is_lost(table, caplog):
    bad = ["m.png", "\ud800", 5, [[0.1, 0.1, 0.5, 0.1, 0.5, 0.5]], RUNS | {"size": [200, 100]}]
    empty = [None, "", "[]", [[]], {}, RUNS | {"counts": [20000]}]
    rows = [ROW | {"ann_id": n, "segmentation": s} for n, s in enumerate([RUNS, *bad, *empty])]
    assert outlines(table(rows)) == [{0: RUNS}] + [{}] * 11
    assert "left out 5 malformed segmentations" in caplog.text


def test_none_is_given_under_an_id_that_could_mean_another_object(table, caplog):
    others = [OTHER | {"ann_id": ann_id, "segmentation": RUNS} for ann_id in (None, 0, 3)]
    row = ROW | {"ann_id": None, "segmentation": POLYGON, "objects": others}  # it is counted as 0
    assert outlines(table([row])) == [{3: RUNS}]
    assert "left out 3 segmentations" in caplog.text


def test_sources_with_and_without_the_new_columns_concatenate(table):
    rows = ({}, {"segmentation": POLYGON}, {"colour": "red"})
    joined = datasets.concatenate_datasets([load_referents(table([ROW | row])) for row in rows])
    assert [bool(one) for one in joined["segmentations"]] == [False, True, False]
    assert list(joined["columns"]) == [None, None, '{"colour": "red"}']
    assert joined[2]["image"].size == (200, 100)
