"""Real RefCOCO, and files of the kinds that break other tools, against their documented content."""

import pytest

from dataset_scripts import load_referents
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.core.errors import InputError

SOFAS = [
    ([105.6, 208.45, 393.03, 213.96], ["red couch", "red chair", "red chair"]),
    ([223.1, 142.73, 385.86, 188.35], ["white sofa", "white loveseat", "beige couch"]),
]


@pytest.mark.parametrize(
    ("name", "split", "box_format"),
    [
        ("tables/clean.csv", "all", None),
        ("tables/corners.csv", "all", None),
        ("tables/row_per_sentence.json", "all", None),
        ("tables/mdetr.json", "all", None),
        ("tables/corners_unnamed.jsonl", "all", "xyxy"),
        ("hub/lmms", "testB", None),
        ("hub/jxu124", "testB", None),
    ],
)
def test_each_form_gives_the_two_sofas(shared, read, name, split, box_format):
    rows = read(shared / "inputs" / name, images=shared / "inputs/images", box_format=box_format)
    assert [(row["bbox"], row["sentences"]) for row in rows] == SOFAS
    assert {(r["split"], r["image_id"], r["width"], r["height"]) for r in rows} == {
        (split, 410024, 640, 427)
    }


def test_the_faulty_tables_are_caught(shared, caplog):
    tables = shared / "inputs/tables"
    with pytest.raises(InputError, match="--box-format xyxy"):
        load_referents(tables / "corners_unnamed.jsonl")
    with pytest.raises(InputError, match=r"line 3: .*x2 is less than x1"):
        load_referents(tables / "inverted.csv")
    assert list(load_referents(tables / "no_text.jsonl")["sentences"]) == [[], SOFAS[1][1]]
    load_referents(tables / "leak.jsonl")
    assert "1 referent is in both train and val" in caplog.text


def test_the_official_layout_agrees_with_the_complete_annotations(shared, read):
    mini = read(shared / "data/refcoco-mini", False, name="refcoco+")
    assert (len(mini), sum(len(row["sentences"]) for row in mini)) == (3991, 11354)
    spec = DataSpec(str(shared / "data/annotations"), "refcoco+")
    splits = select(spec, need_images=False, default="all").splits
    assert [len(part) for part in splits.values()] == [42278, 3805, 1975, 1798]
    complete = {row["ref_id"]: row for row in splits["testA"]}
    for row in (row for row in mini if row["split"] == "testA"):
        for column in ("ann_id", "image_id", "bbox", "sentences", "category", "width"):
            assert row[column] == complete[row["ref_id"]][column]
