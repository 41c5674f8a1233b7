"""The same cat and dog in a.jpg, 200 by 100, as each tool and model writes them."""

import base64
import json
import math

import datasets
import pandas as pd
import pytest

from modeling_reg.core.errors import InputError

CAT, DOG = [10, 20, 50, 40], [120, 5, 70, 90]
CAT_XYXY, DOG_XYXY = [10, 20, 60, 60], [120, 5, 190, 95]
SIZE = {"original_width": 200, "original_height": 100}
CAT_PERCENT = {"x": 5, "y": 20, "width": 25, "height": 40, "rotation": 0}
DOG_PERCENT = {"x": 60, "y": 5, "width": 35, "height": 90, "rotation": 0}
UPLOADED = "/data/upload/3/8d1f2a3b-a.jpg"


def result(region, name, value):
    return {"id": region, "from_name": name, "value": value} | SIZE


def task(*results, **more):
    return {"id": 1, "data": {"picture": UPLOADED}, "annotations": [{"result": results}]} | more


TASK = task(
    result("c", "label", CAT_PERCENT | {"rectanglelabels": ["cat"]}),
    result("c", "expression", CAT_PERCENT | {"text": ["left cat"]}),
    result("c", "notes", CAT_PERCENT | {"text": ["blurred"]}),
    result("d", "box", DOG_PERCENT),
    result("d", "label", DOG_PERCENT | {"labels": ["dog"]}),
    result("d", "expression", DOG_PERCENT | {"text": ["tall dog"]}),
    result("k", "nose", {"x": 5, "y": 5, "width": 0.2, "keypointlabels": ["nose"]}),
    predictions=[{"result": [result("p", "label", CAT_PERCENT | {"x": 9})]}],
)
TASK["annotations"].append({"was_cancelled": True, "result": [result("x", "box", DOG_PERCENT)]})
SHORT = {
    "image": UPLOADED,
    "id": 1,
    "label": [
        CAT_PERCENT | SIZE | {"rectanglelabels": ["cat"]},
        DOG_PERCENT | SIZE | {"rectanglelabels": ["dog"]},
    ],
    "transcription": ["left cat", "tall dog"],
}
SHORT_CELLS = SHORT | {key: json.dumps(SHORT[key]) for key in ("label", "transcription")}
REGIONS = [
    {
        "shape_attributes": {"name": "rect", "x": 10, "y": 20, "width": 50, "height": 40},
        "region_attributes": {"animal": {"cat": True}, "description": "left cat"},
    },
    {
        "shape_attributes": {"name": "ellipse", "cx": 155, "cy": 50, "rx": 45, "ry": 35}
        | {"theta": math.pi / 2},
        "region_attributes": {"animal": "dog", "description": "tall dog"},
    },
]
VIA = {"b.jpg7": {"filename": "b.jpg", "regions": []}}
VIA["a.jpg9"] = {"filename": "a.jpg", "size": 9, "regions": REGIONS}
VIA_ROWS = [
    {"filename": name, "region_id": 0}
    | {"region_shape_attributes": json.dumps(one.get("shape_attributes", {}))}
    | {"region_attributes": json.dumps(one.get("region_attributes", {}))}
    for name, one in [("b.jpg", {}), *(("a.jpg", region) for region in REGIONS)]
]
LABELME = {
    "shapes": [
        {"label": "cat", "points": [[60, 60], [10, 20]], "shape_type": "rectangle"}
        | {"description": "left cat"},
        {"label": "dog", "points": [[120, 5], [130, 50], [140, 9]], "group_id": 1}
        | {"shape_type": "polygon", "description": "tall dog"},
        {"label": "dog", "points": [[150, 50], [190, 95], [160, 90]], "group_id": 1},
        {"label": "nose", "points": [[15, 25]], "shape_type": "point"},
    ],
    "imagePath": "..\\elsewhere\\a.jpg",
    "imageData": None,
    "imageHeight": 100,
    "imageWidth": 200,
}
CVAT = """<?xml version="1.0" encoding="utf-8"?>
<annotations><version>1.1</version><meta><task><name>t</name></task></meta>
<image id="0" name="a.jpg" subset="default" width="200" height="100"><tag label="day"/>
<box label="cat" xtl="15" ytl="15" xbr="55" ybr="65" rotation="90.00">
<attribute name="expression">left cat</attribute></box>
<polygon label="dog" points="120,5;190,50;130,95"><attribute name="Caption">tall dog</attribute>
</polygon><points label="nose" points="15,25"/></image></annotations>"""
VOC = """<annotation><filename>a.jpg</filename><size><width>200</width><height>100</height></size>
<object><name>cat</name><part><name>head</name><bndbox><xmin>11</xmin><ymin>21</ymin>
<xmax>15</xmax><ymax>25</ymax></bndbox></part>
<bndbox><xmin>10</xmin><xmax>60</xmax><ymin>20</ymin><ymax>60</ymax></bndbox></object>
<object><name>dog</name><robndbox><cx>155</cx><cy>50</cy><w>90</w><h>70</h>
<angle>1.570796</angle></robndbox></object></annotation>"""
CENTRES = [
    {"x": 35, "y": 40, "width": 50, "height": 40},
    {"x": 155, "y": 50, "width": 70, "height": 90},
]
NAMES = ["cat", "dog"]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def each(make, *columns):
    return [make(*values) for values in zip(*columns, strict=True)]


def answer(text):
    return lines({"image": "a.jpg", "response": text}, {"image": "b.jpg", "response": "[]"})


WITH_SENTENCES = {
    "label studio.json": [TASK, task(annotations=[])],
    "label studio, one task.json": TASK,
    "label studio, stored.json": TASK["annotations"][0] | {"task": {"data": TASK["data"]}},
    "label studio, short.json": [{"image": "b.jpg", "id": 2}, SHORT],
    "label studio.csv": pd.DataFrame([{"image": "b.jpg"}, SHORT_CELLS]).to_csv(index=False),
    "via.json": VIA,
    "via project.json": {"_via_settings": {}, "_via_img_metadata": VIA},
    "via 1.json": {"a": VIA["a.jpg9"] | {"regions": dict(enumerate(REGIONS))}},
    "via.csv": pd.DataFrame(VIA_ROWS).to_csv(index=False),
    "via 3.json": {
        "project": {},
        "file": {"1": {"fname": "a.jpg"}},
        "attribute": {"1": {"aname": "kind", "options": {"0": "cat", "1": "dog"}}}
        | {"2": {"aname": "phrase"}},
        "metadata": {
            "c": {"vid": "1", "xy": [2, *CAT], "av": {"1": "0", "2": "left cat"}},
            "d": {"vid": "1", "xy": [4, 155, 50, 35, 45], "av": {"1": "1", "2": "tall dog"}},
        },
    },
    "labelme.json": LABELME | {"imagePath": "a.jpg"},
    "cvat.xml": CVAT,
    "cvat's coco.json": {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 1, "bbox": [15, 15, 40, 50]}
            | {"attributes": {"rotation": 90, "text": "left cat"}},
            {"id": 2, "image_id": 1, "category_id": 2, "bbox": DOG}
            | {"attributes": {"rotation": 0, "text": "tall dog"}},
        ],
    },
    "attributes and listed classes.json": {
        "classes": ["dog", "cat"],
        "rows": [
            {"image": "a.jpg", "cx": 35, "cy": 40, "w": 40, "h": 50, "label_id": 1}
            | {"attributes": {"rotation": 90, "expression": "left cat"}},
            {"image": "a.jpg", "cx": 155, "cy": 50, "w": 70, "h": 90, "label_id": 0}
            | {"attributes": [{"name": "expression", "value": "tall dog"}]},
        ],
    },
    "lists side by side.jsonl": lines(
        {
            "image": "a.jpg",
            "boxes": [CAT, DOG],
            "labels": NAMES,
            "phrases": ["left cat", "tall dog"],
        }
    ),
}
WITHOUT_SENTENCES = {
    "voc.xml": VOC,
    "a.json": {
        "image": {"width": 200, "height": 100},
        "predictions": each(lambda b, n: b | {"class": n, "confidence": 0.9}, CENTRES, NAMES),
    },
    "_annotations.createml.json": [
        {"image": "b.jpg", "annotations": []},
        {"image": "a.jpg"}
        | {"annotations": each(lambda b, n: {"label": n, "coordinates": b}, CENTRES, NAMES)},
    ],
    "_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    "a.jpg,200,100,cat,10,20,60,60\na.jpg,200,100,dog,120,5,190,95\n",
    "hub.jsonl": lines(
        {"file_name": "b.jpg", "objects": {"bbox": [], "category": []}},
        {"file_name": "a.jpg", "width": 200, "height": 100, "caption": "two animals"}
        | {"objects": {"id": [5, 6], "bbox": [CAT, DOG], "category": NAMES}},
    ),
    "odvg.jsonl": {
        "filename": "a.jpg",
        "detection": {
            "instances": each(
                lambda b, n: {"bbox": b, "label": 0, "category": n}, [CAT_XYXY, DOG_XYXY], NAMES
            )
        },
    },
    "vott.json": {
        "asset": {"name": "a.jpg"},
        "regions": each(lambda b, n: {"boundingBox": b, "displayName": n}, [CAT, DOG], NAMES),
    },
    "percent signs.csv": "image,class,score,x (%),y (%),w (%),h (%)\n"
    "a.jpg,cat,1,5,20,25,40\na.jpg,dog,1,60,5,35,90\n",
    "by picture.json": {
        "b.jpg": [],
        "a.jpg": each(lambda b, n: {"bbox": b, "label": n}, [CAT, DOG], NAMES),
    },
    "ultralytics.json": each(
        lambda b, n: (
            {"image": "a.jpg", "name": n, "class": 7, "confidence": 0.5}
            | {"box": dict(zip(("x1", "y1", "x2", "y2"), b, strict=True))}
        ),
        [CAT_XYXY, DOG_XYXY],
        NAMES,
    ),
    "four corners.csv": "image,class,score,x1,y1,x2,y2,x3,y3,x4,y4\n"
    "a.jpg,cat,1,10,30,50,20,60,50,20,60\na.jpg,dog,1,120,5,190,5,190,95,120,95\n",
    "angles.csv": "image,class,score,cx,cy,w,h,angle\n"
    "a.jpg,cat,1,35,40,40,50,90\na.jpg,dog,1,155,50,70,90,0\n",
    "gemini.jsonl": answer(
        'Here:\n```json\n[{"box_2d": [200, 50, 600, 300], "label": "cat"},\n'
        '{"box_2d": [50, 600, 950, 950], "label": "dog"}]\n```'
    ),
    "qwen3.jsonl": answer(
        '[{"bbox_2d": [50, 200, 300, 600], "label": "cat"}, '
        '{"bbox_2d": [600, 50, 950, 950], "label": "dog"}]'
    ),
    "paligemma.jsonl": answer(
        "<loc0205><loc0051><loc0614><loc0307> cat ; <loc0051><loc0614><loc0973><loc0973> dog<eos>"
    ),
    "florence, parsed.jsonl": answer({"<OD>": {"bboxes": [CAT_XYXY, DOG_XYXY], "labels": NAMES}}),
    "florence.jsonl": answer(
        "<s>cat<loc_50><loc_200><loc_300><loc_600>dog<loc_600><loc_50><loc_950><loc_950></s>"
    ),
}
PHRASES_ALONE = {
    "visual genome.json": [
        {
            "id": "a",
            "regions": each(
                lambda b, p: dict(zip(("x", "y", "width", "height"), b, strict=True), phrase=p),
                [CAT, DOG],
                ["left cat", "tall dog"],
            ),
        }
    ],
    "odvg phrases.jsonl": {
        "filename": "a.jpg",
        "grounding": {
            "caption": "left cat, tall dog, both, pets",
            "regions": [
                {"bbox": CAT_XYXY, "phrase": "left cat"},
                {"bbox": [DOG_XYXY], "phrase": "tall dog"},
                {"bbox": [CAT_XYXY, DOG_XYXY], "phrase": "both"},
                *({"bbox": box, "phrase": "pets"} for box in (CAT_XYXY, DOG_XYXY)),
            ],
        },
    },
    "targets.jsonl": lines(
        {"image": "a.jpg", "bbox": [CAT], "sentence": "left cat"},
        {"image": "a.jpg", "bbox": [DOG], "sentence": "tall dog"},
        {"image": "a.jpg", "bbox": [DOG, [1, 2, 30, 40]], "sentences": ["both", "two"]},
        {"image": "a.jpg", "bbox": [], "sentence": "a bird"},
    ),
    "tags.jsonl": answer(
        "<|object_ref_start|>left cat<|object_ref_end|><|box_start|>(50,200),(300,600)<|box_end|>"
        " and <ref>tall dog</ref><box>[[600, 50, 950, 950]]</box>"
    ),
    "tags in the box's cell.csv": "image,sentence,bbox\n"
    'a.jpg,left cat,"<box>(50,200),(300,600)</box>"\na.jpg,tall dog,<box>600 50 950 950</box>\n',
    "label studio's boxes.jsonl": lines(
        {"image": "a.jpg", "text": "left cat"}
        | {"bbox": {"x": 30, "y": 20, "width": 20, "height": 50, "rotation": 90} | SIZE},
        {"image": "a.jpg", "text": "tall dog", "bbox": DOG_PERCENT | SIZE},
    ),
    "a column of formats.csv": "image,x,y,w,h,box_format,text\n"
    "a.jpg,35,40,50,40,cxcywh,left cat\na.jpg,155,50,70,90,cxcywh,tall dog\n",
}
FILES = WITH_SENTENCES | WITHOUT_SENTENCES | PHRASES_ALONE


def as_text(content):
    return content if isinstance(content, str) else json.dumps(content)


def assert_boxes(rows):
    assert [row["bbox"] for row in rows] == [pytest.approx(box, abs=0.2) for box in (CAT, DOG)]


@pytest.mark.parametrize("name", FILES)
def test_each_tool_s_file_gives_the_same_referents(table, read, name):
    rows = read(table(as_text(FILES[name]), name))
    assert_boxes(rows)
    assert {row["image"]["path"][-6:] for row in rows} == {"/a.jpg"}
    said = [[], []] if name in WITHOUT_SENTENCES else [["left cat"], ["tall dog"]]
    assert [row["sentences"] for row in rows] == said
    if name not in PHRASES_ALONE:
        assert [row["category"] for row in rows] == NAMES
    if name not in (
        *PHRASES_ALONE,
        "lists side by side.jsonl",
        "attributes and listed classes.json",
    ):
        assert [[one["category"] for one in row["objects"]] for row in rows] == [["dog"], ["cat"]]


def test_what_is_no_referent_is_counted(table, read, caplog):
    read(table(FILES["targets.jsonl"], "targets.jsonl"))
    assert "2 sentences with several targets, 1 sentence without a target" in caplog.text
    read(table(CVAT, "cvat.xml"))
    assert "(CVAT), with boxes as xyxy" in caplog.text and "1 shape without a box" in caplog.text


def test_a_turned_box_is_cut_at_the_border(table, read):
    turned = {"x": 0, "y": 0, "width": 20, "height": 20, "rotation": 30}  # 40 by 20 pixels
    (row,) = read(table(json.dumps([task(result("c", "box", turned))]), "a.json"))
    assert row["bbox"] == pytest.approx([0, 0, 40 * math.sqrt(0.75), 20 + 20 * math.sqrt(0.75)])


@pytest.mark.parametrize(
    ("data", "first", "second"),
    [
        ({"one": "a.jpg", "two": "b.jpg"}, {"to_name": "one"}, {"to_name": "two"}),
        ({"pages": ["a.jpg", "b.jpg"]}, {"item_index": 0}, {"item_index": 1}),
    ],
)
def test_a_region_lies_on_the_picture_that_it_names(table, read, data, first, second):
    regions = result("c", "box", CAT_PERCENT) | first, result("d", "box", DOG_PERCENT) | second
    rows = read(table(json.dumps([task(*regions, data=data)]), "tasks.json"))
    assert_boxes(rows)
    assert [(row["image"]["path"][-5:], row["objects"]) for row in rows] == [
        ("a.jpg", []),
        ("b.jpg", []),
    ]


def test_an_object_that_two_annotations_have_is_not_its_own_distractor(table, read):
    first = [result("c", "text", CAT_PERCENT | {"text": ["left cat"]})]
    second = [result("e", "text", CAT_PERCENT | {"x": 6, "text": ["a cat"]})]
    second.append(result("d", "box", DOG_PERCENT))
    annotations = [{"result": first}, {"result": second}]
    rows = read(table(json.dumps([task(annotations=annotations)]), "tasks.json"))
    assert_boxes(rows)
    assert [row["sentences"] for row in rows] == [["left cat", "a cat"], []]


def test_a_task_s_sentence_goes_to_a_lone_box_only(table, read):
    boxes = [result("c", "box", CAT_PERCENT), result("d", "box", DOG_PERCENT)]
    tasks = [
        task(*boxes[:count], data={"image": name, "text": "the cat"})
        for count, name in ((1, "a.jpg"), (2, "/data/local-files/?d=%62.jpg"))
    ]
    rows = read(table(json.dumps(tasks), "tasks.json"))
    assert [(row["ann_id"], row["sentences"]) for row in rows] == [
        ("c", ["the cat"]),
        ("c", []),
        ("d", []),
    ]


@pytest.mark.parametrize(
    ("file", "image", "split"),
    [
        ("Annotations/p.xml", "JPEGImages/p.png", "val"),
        ("valid/p.xml", "valid/p.jpg", "val"),
        ("p.json", "p.jpg", "all"),
        ("labels/p.json", "images/p.jpg", "all"),
    ],
)
def test_a_folder_with_a_file_for_each_picture(tmp_path, photo, read, file, image, split):
    photo(tmp_path / image)  # renamed, since the files say a.jpg
    (path := tmp_path / file).parent.mkdir(exist_ok=True)
    path.write_text(content := VOC if file.endswith("xml") else json.dumps(LABELME))
    if "Annotations" in file:
        (tmp_path / "ImageSets/Main").mkdir(parents=True)
        (tmp_path / "ImageSets/Main/val.txt").write_text("p\n")
    rows = read(tmp_path)
    assert_boxes(rows)
    assert (rows[0]["split"], rows[0]["image"]["path"]) == (split, str(tmp_path / image))
    path.with_stem("q").write_text(content[:60])
    with pytest.raises(InputError, match=r"1 bad row:\n  q\."):
        read(tmp_path)
    assert_boxes(read(tmp_path, skip_bad=True))


def test_labelme_s_embedded_picture_stands_in_for_a_lost_one(tmp_path, photo, read):
    content = LABELME | {"imageData": base64.b64encode(photo()).decode()}
    (tmp_path / "p.json").write_text(json.dumps(content))
    assert_boxes(read(tmp_path))


def test_cvat_s_tracks_lie_on_frames(tmp_path, photo, read):
    photo(tmp_path / "images/frame_000007.PNG", kind="PNG")
    box = '<box frame="{}" outside="{}" xtl="10" ytl="20" xbr="60" ybr="60"/>'
    track = f'<track id="0" label="cat">{box.format(7, 0)}{box.format(8, 1)}</track>'
    (tmp_path / "annotations.xml").write_text(f"<annotations>{track}</annotations>")
    assert [(row["bbox"], row["category"]) for row in read(tmp_path)] == [(CAT, "cat")]


def test_the_hub_s_class_numbers_get_their_names(tmp_path, photo, read):
    objects = {"bbox": datasets.List(datasets.List(datasets.Value("float32")))}
    objects["category"] = datasets.List(datasets.ClassLabel(names=["dog", "cat"]))
    row = {"image": {"bytes": photo()}, "objects": {"bbox": [CAT, DOG], "category": [1, 0]}}
    features = datasets.Features({"image": datasets.Image(), "objects": objects})
    datasets.Dataset.from_list([row], features).to_parquet(tmp_path / "data/train.parquet")
    assert [(row["bbox"], row["category"]) for row in read(tmp_path)] == [
        (CAT, "cat"),
        (DOG, "dog"),
    ]


def test_open_images_codes_get_their_names_and_groups_are_crowds(table, read, photo, tmp_path):
    photo(tmp_path / "000a1b.jpg")
    path = table(
        "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
        "000a1b,/m/01yrx,1,0.05,0.3,0.2,0.6,0\n000a1b,/m/01yrx,1,0,1,0,1,1\n"
    )
    assert [row["category"] for row in read(path)] == ["/m/01yrx"]
    table("/m/01yrx,Cat\n", "class-descriptions-boxable.csv")
    assert [(r["image_id"], r["bbox"], r["category"]) for r in read(path)] == [
        ("000a1b", CAT, "Cat")
    ]


def test_grefcoco_keeps_the_sentences_of_one_target(official, read, caplog):
    refs = [
        {"ref_id": n, "ann_id": ids, "image_id": 2, "split": "val", "sentences": [{"sent": "dog"}]}
        for n, ids in enumerate(([20], [20, 21], [-1]))
    ]
    (official / "refcoco/refs(unc).p").unlink()
    (official / "refcoco/grefs(unc).json").write_text(json.dumps(refs))
    assert [row["ann_id"] for row in read(official / "refcoco")] == [20]
    assert "1 sentence with several targets, 1 sentence without a target" in caplog.text


def test_yolo_s_confidence_may_come_first(table, read, caplog):
    path = table("0 0.5 0.175 0.4 0.25 0.4\n1 0.95 0.775 0.5 0.35 0.9\n", "a.txt")
    assert_boxes(read(path.parent))
    assert "confidence before them" in caplog.text
    with pytest.raises(InputError, match="--box-format cxcywh-norm if it follows"):
        read(table("0 0.5 0.5 0.3 0.3 0.4\n", "a.txt").parent)
    assert read(path.parent, box_format="cxcywh-norm")[0]["bbox"] == [70, 35, 60, 30]


def test_sentences_of_place_are_no_header(table, read):
    rows = read(
        table('image,bbox,sent1,sent2,sent3,sent4\na.jpg,"1,2,30,40",left,top,right,bottom')
    )
    assert rows[0]["sentences"] == ["left", "top", "right", "bottom"]


BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
ONE_BOX = {
    "images": [{"id": 1, "file_name": "a.jpg"}],
    "annotations": [{"id": 1, "image_id": 1, "bbox": DOG}],
}
REFUSED = {
    "XML entities": f'<!DOCTYPE annotation [<!ENTITY e0 "a">{BOMB}]><annotation>&e9;</annotation>',
    "declares XML": '<!DOCTYPE a [<!ENTITY e SYSTEM "a.jpg">]><annotations>&e;</annotations>',
    "more than 100 levels": "<annotation>" + "<object>" * 100_000,
    "A cell is nested": lines({"image": "a.jpg", "answer": "[" * 500 + "]" * 500}),
    "neither Pascal VOC's nor CVAT's": '<?xml version="1.0"?><svg/>',
    "damaged or not XML": CVAT[:-30],
    "shape 1: A number of the box is missing": VOC.replace("<xmax>60</xmax>", ""),
    "--box-format xywh or --box-format cxcywh": "image,x,y,width,height,class,confidence\n"
    "a.jpg,35,40,50,40,cat,0.9",
    "--box-format xyxy or --box-format xyxy-1000": lines({"image": "a.jpg", "bbox_2d": CAT_XYXY}),
    "Pass --box-format xyxy-1000": "image,bbox\na.jpg,50 200 300 600\na.jpg,600 50 950 950",
    "format datumaro": json.dumps(
        {"dm_format_version": "1.0", "items": [{"id": "a", "annotations": [{"bbox": DOG}]}]}
    ),
    "under `descriptions` and links them": json.dumps(
        ONE_BOX | {"descriptions": [{"id": 1, "text": "dog", "annotation_ids": [1]}]}
    ),
    "links descriptions by phraseids": json.dumps(
        ONE_BOX | {"annotations": [{"image_id": 1, "bbox": DOG, "phrase_ids": [4]}]}
    ),
    "links descriptions by captionid": lines({"image": "a.jpg", "bbox": DOG, "caption_id": 4}),
    "class 2 is not among the file's 2": json.dumps(
        {"classes": NAMES, "rows": [{"image": "a.jpg", "bbox": DOG, "label": 2}]}
    ),
    "several pictures .left, right.": json.dumps(
        [task(result("c", "box", CAT_PERCENT), data={"left": "a.jpg", "right": "b.jpg"})]
    ),
    "several pictures .image, other.": json.dumps([SHORT | {"other": "b.jpg"}]),
    "degrees or radians": "image,cx,cy,w,h,angle\na.jpg,35,40,50,40,1.2",
    "about different points": "image,x,y,w,h,rotation\na.jpg,35,40,50,40,30",
    "2 boxes, but 1 labels": lines({"image": "a.jpg", "boxes": [CAT, DOG], "labels": ["cat"]}),
    "under both truth and found": lines(
        {"image": "a.jpg", "truth": [{"bbox": CAT}], "found": [{"bbox": DOG}]}
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_harmful_or_ambiguous_file_is_refused_with_its_cause(table, read, message):
    with pytest.raises(InputError, match=message):
        read(table(REFUSED[message], "boxes.dat"))


def test_percentages_that_would_pass_for_pixels_are_refused(table, read, photo, tmp_path):
    photo(tmp_path / "large.jpg", size=(640, 480))
    path = table("image,x,y,w,h\nlarge.jpg,16.51,48.8,61.4,50.1\nlarge.jpg,34.86,33.4,60.3,44.1")
    with pytest.raises(InputError, match="--box-format xywh-percent or --box-format xywh"):
        read(path)
    assert read(path, box_format="xywh-percent")[0]["bbox"][2] == pytest.approx(392.96)
    assert read(path, box_format="xywh")[0]["bbox"][2] == 61.4
    with pytest.raises(InputError, match="--box-format xywh-percent or --box-format xywh"):
        read(table("image,x,y,w,h\nlarge.jpg,16,48,61,50"))


def test_skip_bad_refuses_where_most_rows_fail_alike(table, read):
    rows = "".join(f"a.jpg,{x},2,30,{height}\n" for x, height in enumerate((40, "?", "?")))
    with pytest.raises(InputError, match="Most rows are bad for one cause"):
        read(table(f"image,x,y,w,h\n{rows}"), skip_bad=True)


def test_a_table_s_other_rows_are_objects_when_the_user_says_so(table, read, official):
    path = table("image,bbox,split\na.jpg,1 2 30 40,val\na.jpg,5 6 7 8,test\nb.jpg,9 2 3 4,val")
    assert [row["objects"] for row in read(path)] == [[], [], []]
    rows = read(path, all_objects=True, splits=("val",), limit=1)
    assert [[one["bbox"] for one in row["objects"]] for row in rows] == [[[5, 6, 7, 8]]]
    assert read(official / "refcoco", all_objects=True) == read(official / "refcoco")


def test_fractions_that_could_be_centres_are_refused_until_told(table, read):
    path = table("image,x,y,w,h\na.jpg,0.175,0.4,0.25,0.4")
    with pytest.raises(InputError, match="--box-format cxcywh-norm or --box-format xywh-norm"):
        read(path)
    assert read(path, box_format="cxcywh-norm")[0]["bbox"] == CAT


def test_a_table_comes_before_files_beside_the_pictures(table, read, tmp_path):
    table('{"camera": "phone"}', "a.jpg.json")
    with pytest.raises(InputError, match="refexp generate --detect"):
        read(tmp_path)
    table(VOC, "a.xml")
    assert_boxes(read(tmp_path))
    table(lines({"imagePath": "a.jpg", "bbox_xywh": CAT}), "val.json")
    assert [(row["split"], row["bbox"]) for row in read(tmp_path)] == [("val", CAT)]
