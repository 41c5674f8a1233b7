"""Columns under the user's own names, boxes within chats, and pictures that a tool has renamed."""

import base64
import json

import pytest

from dataset_scripts import load_referents
from modeling_reg import InputError

OWN = "image=shot", "box=2d_box", "sentence=command", "category=kind"
ROW = {"shot": "a.jpg", "2d_box": [10, 20, 5, 8], "command": "red cat", "kind": "cat", "text": "?"}


def content(rows):
    return [(row["bbox"], row["sentences"], row["category"]) for row in rows]


def chat(*texts, **cells):
    turns = [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(texts)]
    return {"image": "a.jpg", "conversations": turns} | cells


@pytest.mark.parametrize("layout", ["lines", "wrapped", "nested", "csv"])
def test_named_columns_are_read_and_an_unnamed_table_lists_its_own(table, read, layout):
    inner = {key: value for key, value in ROW.items() if key != "shot"}
    path = {
        "lines": lambda: table([ROW]),
        "wrapped": lambda: table(json.dumps({"commands": [ROW], "v": ["1"]}), "t.json"),
        "nested": lambda: table([{"shot": "a.jpg", "things": [inner]}] * 2),
        "csv": lambda: table('shot,2d_box,command,kind\na.jpg,"[10, 20, 5, 8]",red cat,cat'),
    }[layout]()
    assert content(read(path, columns=OWN)) == [
        ([10, 20, 5, 8], ["red cat"] * (1 + (layout == "nested")), "cat")
    ]
    with pytest.raises(InputError, match=r"shot, ?(2d_box|things).*--column ROLE=NAME"):
        read(path)


def test_a_box_may_have_four_named_columns_which_win_over_known_ones(table):
    path = table("image,x,y,w,h,l,t,r,b\na.jpg,1,1,2,2,10,20,60,60")
    rows = load_referents(path, columns={"box": "l,t,r,b"}, box_format="xyxy")
    assert rows["bbox"][:] == [[10, 20, 50, 40]]
    assert load_referents(path)["bbox"][:] == [[1, 1, 2, 2]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["image=shot", "box=outline"], "no column outline. It has: shot, 2d_box"),
        (["colour=kind"], "ROLE is image, box"),
        (["box=a,b"], "one NAME, or four"),
        (["box=a", "box=b"], "each role once"),
    ],
)
def test_a_column_that_cannot_be_meant_is_refused(table, read, columns, message):
    with pytest.raises(InputError, match=message):
        read(table([ROW]), columns=columns)


def test_columns_are_refused_for_a_fixed_layout(official, read):
    with pytest.raises(InputError, match="--column is for a table"):
        read(official, name="refcoco", columns=["sentence=raw"])


def test_boxes_in_turns_have_the_phrase_that_was_asked_for(table, read):
    box = "<box>[[0, 0, {0}, {0}]]</box>".format
    rows = [
        chat("<image>Box it.", f"<ref>cat</ref>{box(100)}", "And <ref>the dog</ref>?", box(200)),
        chat("How many?", "Two."),
        chat("Give the box of the region this sentence describes: left cow.", box(300)),
        chat("Anything?", box(400)),
        chat("Cups?", f"<ref>cups</ref>{box(500)}{box(600)}"),
        chat(f"What is {box(700)}?", "A hen."),
    ]
    read_rows = read(table(rows))
    shares = [round(1000 * row["bbox"][2] / row["width"]) for row in read_rows]
    assert dict(zip(shares, (row["sentences"] for row in read_rows), strict=True)) == {
        100: ["cat"], 200: ["the dog"], 300: ["left cow"], 400: [], 700: [],
    }  # fmt: skip
    assert read(table(rows[-1:]), columns=["sentence=reply"])[0]["sentences"] == ["A hen."]


def test_bare_numbers_in_a_turn_need_their_format(table, read):
    path = table([chat("Give the bounding box of: cat", "[0.0, 0.0, 0.5, 0.25]")])
    with pytest.raises(InputError, match="--box-format"):
        read(path)
    (row,) = read(path, box_format="xyxy-norm")
    assert content([row]) == [([0, 0, row["width"] / 2, row["height"] / 4], ["cat"], None)]


def test_ms_swifts_placeholders_pair_names_boxes_and_pictures(table, read):
    turns = [{"role": "assistant", "content": "<ref-object><bbox>, <ref-object><bbox>"}]
    objects = {"ref": ["cat", "dog"], "bbox": [[1, 2, 11, 22], [3, 4, 33, 44]], "image_id": [1, 0]}
    row = {"messages": turns, "images": ["a.jpg", "b.jpg"], "objects": objects}
    found = {r["image"]["path"][-5:]: (r["bbox"], r["sentences"]) for r in read(table([row]))}
    assert found == {"b.jpg": ([1, 2, 10, 20], ["cat"]), "a.jpg": ([3, 4, 30, 40], ["dog"])}
    described = chat("What is <bbox>?", "<ref-object>", "And <bbox>?", "<ref-object>")
    described["objects"] = objects | {"image_id": None}
    assert [(r["bbox"][0], *r["sentences"]) for r in read(table([described]))] == [
        (1, "cat"),
        (3, "dog"),
    ]
    with pytest.raises(InputError, match="not as many as the placeholders"):
        read(table([row | {"objects": objects | {"ref": ["cat"]}}]))


@pytest.mark.parametrize(
    ("name", "text", "tool"),
    [
        (
            "label_2/a.txt",
            "Car 0.00 0 -1.58 587 173 614 200 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5",
            "kitti",
        ),
        ("labelTxt/a.txt", "gsd:null\n1 1 9 1 9 9 1 9 plane 0", "dota"),
        ("e.ndjson", '{"data_row": {"id": "1"}, "projects": {}}\n' * 2, "labelbox"),
        ("a.json", '{"size": {}, "objects": [{"classTitle": "cat"}]}', "supervisely"),
        ("v.json", '{"tags": [], "assets": {}}', "vott"),
    ],
)
def test_a_format_that_is_not_read_is_named(table, read, tmp_path, name, text, tool):
    path = table(text, name)
    with pytest.raises(InputError, match=f"format {tool}, which is not read"):
        read(tmp_path if name.endswith(".txt") else path)


def test_label_studios_upload_is_found_under_the_name_that_it_had(table, read, photo, tmp_path):
    photo(tmp_path / "photos/my photo (1).png", kind="PNG")
    path = table([{"image": "/data/upload/3/0a1b2c3d-my_photo_1.png", "bbox_xywh": [1, 2, 3, 4]}])
    assert read(path, images=tmp_path / "photos")[0]["image"]["path"].endswith("my photo (1).png")
    photo(tmp_path / "photos/my photo [1].png", kind="PNG", seed=2)
    with pytest.raises(InputError, match="No image"):
        read(path, images=tmp_path / "photos")


@pytest.mark.parametrize("named", ["a.jpg", "C:\\old\\gone.jpg", "", None])
def test_labelmes_embedded_picture_wins_over_a_wrong_path(table, read, photo, named):
    embedded, shape = photo(seed=7), {"shape_type": "rectangle", "points": [[1, 2], [9, 9]]}
    file = {"imagePath": named, "imageData": base64.b64encode(embedded).decode(), "shapes": [shape]}
    (row,) = read(table(json.dumps(file), "scan.json"))
    with open(row["image"]["path"], "rb") as picture:  # noqa: PTH123
        assert picture.read() == embedded


def test_cvats_coco_export_has_its_pictures_under_the_subsets_name(table, read, photo, tmp_path):
    photo(tmp_path / "images/default/room.jpg")
    coco = {"images": [{"id": 1, "file_name": "room.jpg"}], "categories": []}
    coco["annotations"] = [{"id": 1, "image_id": 1, "bbox": [1, 2, 30, 40]}]
    (row,) = read(table(json.dumps(coco), "annotations/instances_default.json"))
    assert row["image"]["path"] == str(tmp_path / "images/default/room.jpg")
