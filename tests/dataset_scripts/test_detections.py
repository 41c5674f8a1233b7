"""COCO, MDETR and YOLO."""

import json

import pytest

from modeling_reg.core.errors import InputError

LEFT, RIGHT = [10, 20, 50, 40], [120, 5, 70, 90]
LABELS = "0 0.175 0.4 0.25 0.4\n1 0.775 0.5 0.35 0.9\n"


def coco(file_name="a.jpg", right=RIGHT):
    ids = {"image_id": 0, "segmentation": [[1.5, 2, 3, 4, 5, 6]]}
    return {
        "annotations": [
            ids | {"id": 1, "bbox": LEFT, "category_id": 0},
            ids | {"id": 2, "bbox": [0, 0, 90, 90], "category_id": 0, "iscrowd": 1},
            ids | {"id": 3, "bbox": right, "category_id": 1, "iscrowd": 0},
        ],
        "images": [{"id": 0, "file_name": file_name, "width": 200, "height": 100}],
        "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
    }


def assert_cat_and_dog(rows):
    assert [(row["bbox"], row["category"], row["sentences"]) for row in rows] == [
        (LEFT, "cat", []),
        (RIGHT, "dog", []),
    ]
    assert rows[0]["objects"] == [{"ann_id": rows[1]["ann_id"], "bbox": RIGHT, "category": "dog"}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_coco_crowds_are_neither_targets_nor_distractors(table, read, caplog, encoding):
    assert_cat_and_dog(read(table(json.dumps(coco()).encode(encoding), "boxes.json")))
    assert "Crowd boxes left out: 1" in caplog.text


def test_a_coco_file_that_is_cut_after_its_lists_is_refused(table, read):
    with pytest.raises(InputError, match="not valid JSON"):
        read(table(json.dumps(coco() | {"info": "about"})[:-4], "boxes.json"))


def test_a_bad_coco_box_is_named_and_is_no_distractor(table, read):
    path = table(json.dumps(coco(right=[1, 2, float("nan"), 4])), "boxes.json")
    with pytest.raises(InputError, match=r"annotation 3 \(id 3\): .*not finite"):
        read(path)
    assert [(row["bbox"], row["objects"]) for row in read(path, skip_bad=True)] == [(LEFT, [])]


def test_coco_files_in_split_folders_keep_their_own_images(tmp_path, photo, read, caplog):
    for seed, split in enumerate(("train", "valid")):
        photo(tmp_path / split / "a.jpg", seed=seed)
        (tmp_path / split / "_annotations.coco.json").write_text(json.dumps(coco()))
    rows = read(tmp_path)
    assert_cat_and_dog(rows[2:])
    assert (rows[2]["split"], rows[2]["image"]["path"]) == ("val", str(tmp_path / "valid/a.jpg"))
    assert rows[0]["image_id"] != rows[2]["image_id"]
    assert "in both" not in caplog.text


def test_mdetr_captions_gather_by_object(table, read, caplog):
    captions = [("left", LEFT, 51), ("right", RIGHT, 52), ("left", LEFT, 51)]
    picture = {"file_name": "a.jpg", "original_id": 9, "width": 200, "height": 100}
    content = {
        "images": [picture | {"id": n, "caption": row[0]} for n, row in enumerate(captions)],
        "annotations": [
            {"id": n, "image_id": n, "bbox": box, "original_id": ann_id}
            for n, (_, box, ann_id) in enumerate(captions)
        ],
    }
    rows = read(table(json.dumps(content), "mdetr.json"))
    assert [(row["image_id"], row["ann_id"], row["sentences"]) for row in rows] == [
        (9, 51, ["left", "left"]),
        (9, 52, ["right"]),
    ]
    content["annotations"][1]["image_id"] = 0
    assert [row["sentences"] for row in read(table(json.dumps(content), "mdetr.json"))] == [
        ["left"]
    ]
    assert "1 sentence with several targets, 1 sentence without a target" in caplog.text


@pytest.mark.parametrize(
    ("label", "image", "names", "source", "split"),
    [
        ("labels/val/p.1.txt", "images/val/p.1.png", "data.yaml", ".", "val"),
        ("labels/val2017/p.txt", "images/val2017/p.JPG", "data.yaml", "data.yaml", "val"),
        ("valid/labels/p.txt", "valid/images/p.jpg", "data.yaml", ".", "val"),
        ("labels/p.txt", "images/p.jpg", "classes.txt", "labels", "all"),
        ("labels/val/p.txt", "images/val/p.jpg", "data.yaml", "labels/val", "all"),
        ("p.TXT", "p.jpeg", "classes.txt", ".", "all"),
    ],
)
def test_yolo_layouts(tmp_path, photo, read, label, image, names, source, split):
    photo(tmp_path / image)
    (tmp_path / label).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / label).write_text(LABELS)
    (tmp_path / label).with_name("background.txt").write_text("")
    (tmp_path / names).write_text("names: {0: cat, 1: dog}" if "yaml" in names else "cat\ndog\n")
    rows = read(tmp_path / source)
    assert_cat_and_dog(rows)
    assert rows[0]["split"] == split


def test_yolo_confidences_and_outlines(table, read):
    path = table("0 0.175 0.4 0.25 0.4 0.93\n1 0.6 0.05 0.95 0.5 0.7 0.95\n", "a.txt")
    table("names: [cat, dog]", "data.yaml")
    assert_cat_and_dog(read(path.parent))
    assert read(path.parent, need_images=False)[0]["bbox"] == LEFT  # fractions need the size
    table(LABELS + "1 0.5 0.5\n", "a.txt")
    with pytest.raises(InputError, match=r"a\.txt, line 3: It has 3 values"):
        read(path.parent)


BOX, OUTLINE = "0 0.175 0.4 0.25 0.4", "0 0.05 0.2 0.3 0.2 0.3 0.5 0.2 0.6 0.05 0.6"


@pytest.mark.parametrize(
    "line",
    [
        f"{BOX} 0.91 1",
        f"{BOX} 0.91 17",
        f"{BOX} 17",
        f"{OUTLINE} 0.91",
        f"{OUTLINE} 0.91 17",
        f"{OUTLINE} 17",
    ],
)
def test_a_yolo_confidence_and_track_id_are_no_point(table, read, line):
    (row,) = read(table(line, "a.txt").parent)
    assert row["bbox"] == LEFT
    assert row.get("columns") == ('{"confidence": "0.91"}' if "0.91" in line else None)


def test_a_detector_s_score_in_coco_json_is_kept(table, read):
    content = coco()
    content["annotations"][0]["score"] = 0.5
    rows = read(table(json.dumps(content), "boxes.json"))
    assert [json.loads(row["columns"]) for row in rows] == [{"score": "0.5"}, {}]


def test_a_yolo_line_that_can_be_read_in_two_ways_is_refused(table, read):
    with pytest.raises(InputError, match="track id or a coordinate"):
        read(table(f"{OUTLINE} 0.91 1", "a.txt").parent)
    for keypoints in ("0.1 0.3 0.2 0.5 0.25 0.55", "0.1 0.3 2 0.2 0.5 2"):
        with pytest.raises(InputError, match="kpt_shape"):
            read(table(f"{BOX} {keypoints}", "a.txt").parent)
    assert read(table("kpt_shape: [2, 3]", "data.yaml"))[0]["bbox"] == LEFT
    table(f"{BOX} 0.1 0.3 0.2 0.5 0.25 0.55", "a.txt")
    assert read(table("task: segment", "data.yaml"))[0]["bbox"] == [20, 30, 30, 25]


def test_a_coco_annotation_s_sentence_may_have_any_of_a_table_s_names(table, read):
    content = coco()
    content["annotations"][0]["phrase"] = "left cat"
    assert read(table(json.dumps(content), "boxes.json"))[0]["sentences"] == ["left cat"]
