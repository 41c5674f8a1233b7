import gzip
import json

import pytest

from dataset_scripts.coco_names import coco_id
from dataset_scripts.prepare.run import prepare
from dataset_scripts.prepare.subset import mini_ids, read_image_ids
from dataset_scripts.readers.refer import load_refs
from dataset_scripts.spec import DataSpec
from modeling_reg.core.errors import InputError


@pytest.mark.parametrize(
    "content",
    [
        "9\r\n410024\r\n\r\n9\r\n",
        "9, 410024,",
        "# mine\n9 410024",
        "[9, 410024]",
        '[\n  "9",\n  410024.0\n]',
        "['COCO_train2014_000000000009.jpg', 'COCO_train2014_000000410024_2.jpg']",
        "C:\\My Data\\000000000009.jpg\n./frames/000000410024.jpg",
        'Image ID\n9\n"410,024"',
        "My images\n\n;image_id;score\n0;9;0,5\n1;410024;0,7",
        ",0\n0,9\n1,410024",
        "9\n410024".encode("utf-16"),
    ],
)
def test_ids_are_read_as_people_save_them(tmp_path, content):
    (path := tmp_path / "ids").write_bytes(content.encode() if type(content) is str else content)
    assert read_image_ids(path) == {9, 410024}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("9\ncat.jpg", "line 2: 'cat.jpg' is no image id"),
        ("9\n410,024", "one id or two"),
        ("[]", "lists no image"),
        ('{"ids": [9]}', "no list of image ids"),
    ],
)
def test_what_is_no_list_of_ids_is_refused(tmp_path, content, cause):
    (tmp_path / "ids").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_image_ids(tmp_path / "ids")


def test_a_subset_has_the_rows_and_ids_of_the_whole(official, table, read, tmp_path, caplog):
    source = official / "refcoco/instances.json"  # whose ref_ids are counted out
    whole, spec = read(source, False), DataSpec(str(source))
    for ids, kept in (("2,4,77", (2, 4)), ("3", (3,))):
        options = {"image_ids": str(table(ids, "ids.txt")), "with_images": False}
        prepare(spec, tmp_path / "out", overwrite=True, **options)
        assert read(tmp_path / "out", False) == [row for row in whole if row["image_id"] in kept]
    assert caplog.text.count("lacks") == caplog.text.count("lacks 1 of the 3 image ids") == 1
    assert read(source, False) == whole


def test_bad_rows_count_only_within_the_subset(table, tmp_path):
    row = {"image": "a.jpg", "image_id": 1, "bbox": [10, 20, 50, 40], "box_format": "xywh"}
    spec = DataSpec(str(table([row, row | {"image": "b.jpg", "image_id": 2, "width": "wide"}])))
    prepare(spec, tmp_path / "one", image_ids=str(table("1", "ids.txt")))
    with pytest.raises(InputError, match="1 bad row"):
        prepare(spec, tmp_path / "both", image_ids=str(table("1,2", "ids.txt")))


def test_ids_that_cannot_apply_are_refused(official, table, tmp_path):
    with pytest.raises(InputError, match="refcoco has none of the 1 image id"):
        prepare(DataSpec(str(official)), tmp_path / "out", image_ids=str(table("77", "ids.txt")))
    with pytest.raises(InputError, match="not for instances. Say with --name"):  # noqa: RUF043
        spec = DataSpec(str(official / "refcoco/instances.json"))
        prepare(spec, tmp_path / "out", image_ids="refcoco-mini")


@pytest.mark.parametrize("name", ["refcoco", "refcoco+"])
def test_the_shipped_ids_cut_the_complete_annotations_to_the_subset(shared, name):
    ids, keys = mini_ids(name), ("split", "ref_id", "ann_id", "image_id")
    with gzip.open(shared / f"data/annotations/{name}.jsonl.gz") as lines:
        cut = [row for row in map(json.loads, lines) if row["image_id"] in ids]
    subset = load_refs(shared / "data/refcoco-mini" / name / "refs(unc).p")
    ours, theirs = (sorted([row[key] for key in keys] for row in rows) for rows in (cut, subset))
    assert ours == theirs


def test_the_shipped_ids_of_refcocog_are_those_of_its_table(shared):
    lines = (shared / "data/refcoco-mini/refcocog.jsonl").read_bytes().splitlines()
    assert mini_ids("refcocog") == {coco_id(json.loads(line)["image"]) for line in lines}
