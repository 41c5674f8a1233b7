"""Tables as people save them give the clean table's referents, or a message with the cause."""

import csv
import gzip
import io
import json

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dataset_scripts.readers import cells
from dataset_scripts.readers.tables import read_rows
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import MAX_SENTENCE_CHARACTERS

CLEAN = """image,x,y,w,h,sentence
a.jpg,10.5,20,50,40.25,café sign
a.jpg,120,5,70,90,15
a.jpg,10.5,20,50,40.25,null
a.jpg,10.5,20,50,40.25,null
"""
FIRST, SECOND = [10.5, 20, 50, 40.25], [120, 5, 70, 90]
EXPECTED = [(FIRST, ["café sign", "null", "null"]), (SECOND, ["15"])]
ROWS = [{"image": "a.jpg", "bbox": box, "sentences": texts} for box, texts in EXPECTED]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
FRAME = pd.DataFrame(ROWS)
SEMICOLONS = CLEAN.replace(",", ";").replace("0.5", "0,5").replace("0.25", "0,25")


def with_rows(header, first, second):
    lines = [f"{first},café sign", f"{second},15", f"{first},null", f"{first},null"]
    return "\n".join([header, *lines])


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": SEMICOLONS,
    "excel's hint": "sep=;\n" + SEMICOLONS,
    "title rows": "Boxes, by image and sentence\nExported 1 May,,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,,\n\n"),
    "row of totals": CLEAN + "Total,151.5,65,220,210.75,\n",
    "two files joined": CLEAN.replace("15\n", "15\n\ufeffimage,x,y,w,h,sentence\n"),
    "spaces": CLEAN.replace(",", " , ").replace("é s", "é\xa0s"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "windows path": CLEAN.replace("a.jpg", r".\A.JPG"),
    "corners": with_rows(
        "File Name,xmin,ymin,xmax,ymax,Expression",
        r".\a.jpg,10.5,20,60.5,60.25",
        r".\a.jpg,120,5,190,95",
    ),
    "corners from zero": with_rows(
        "img,x0,x1,y0,y1,text", "a.jpg,10.5,60.5,20,60.25", "a.jpg,120,190,5,95"
    ),
    "corners beside the image's size": with_rows(
        "filename,width,height,x1,y1,x2,y2,caption",
        "a.jpg,200,100,10.5,20,60.5,60.25",
        "a.jpg,200.0,100,120,5,190,95",
    ),
    "the box's width and height": CLEAN.replace("x,y,w,h", "Left (px),Top (px),Width,Height"),
    "centres": with_rows(
        "path,cx,cy,w,h,phrase", "a.jpg,35.5,40.125,50,40.25", "a.jpg,155,50,70,90"
    ),
    "fractions": with_rows(
        "image,x_center,y_center,width,height,text",
        "a.jpg,0.1775,0.40125,0.25,0.4025",
        "a.jpg,0.775,0.5,0.35,0.9",
    ),
    "empty cells left off": CLEAN + "a.jpg,120,5,70,90\n",
    "a box in one cell": with_rows(
        "image,bbox,text", 'a.jpg,"(10.5, 20, 50, 40.25)"', "a.jpg,120 5 70 90"
    ),
    "pandas' csv": FRAME.to_csv(),
    "numpy's lists": FRAME.to_csv().replace("', '", "' '"),
    "numbered sentences": "image,x,y,w,h,sent1,sent2,sent3\n"
    "a.jpg,10.5,20,50,40.25,café sign,null,null\na.jpg,120,5,70,90,15,,",
    "json lines": LINES,
    "json lines, gzipped": gzip.compress(LINES.encode()),
    "json lines, utf-16": LINES.encode("utf-16"),
    "json lines, fenced": f"```json\n# exported\n{LINES}\n\n```\n",
    "a number as a sentence": LINES.replace('["15"]', "15"),
    "a box as an object": "\n".join(
        json.dumps(row | {"bbox": dict(zip("xywh", row["bbox"], strict=True))}) for row in ROWS
    ),
    "a point beside a box": "\n".join(
        json.dumps(row | {"x": 1, "y": 2, "width": 200, "height": 100}) for row in ROWS
    ),
    "json array": json.dumps(ROWS, indent=1),
    "json objects in a row": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "json under a key": json.dumps({"version": 2, "data": ROWS}),
    "json by columns": FRAME.to_json(),
    "json by index": FRAME.to_json(orient="index"),
    "json, split": FRAME.to_json(orient="split"),
    "parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_gives_the_clean_table_s_referents(table, read, variant):
    rows = read(table(SAME[variant], "boxes.dat"))  # the content decides, not the name
    assert [(row["bbox"], row["sentences"]) for row in rows] == EXPECTED
    assert [(row["ref_id"], row["width"], row["height"]) for row in rows] == [
        (0, 200, 100),
        (1, 200, 100),
    ]


REFUSED = {
    "is empty": "",
    "has no rows": "image,x,y,w,h,sentence\n",
    "no header row.*image,x,y,w,h,sentence": CLEAN.partition("\n")[2],
    "no box among its columns": "image,sentence\na.jpg,dog",
    "Two columns are called x": CLEAN.replace("sentence", "X"),
    "line 3: .*quotation mark": CLEAN.replace(",15", ',"15'),
    "line 3: It has more cells": CLEAN.replace(",15", ",15, or so"),
    "line 3: 'n/a' is not a number": CLEAN.replace("120", "n/a"),
    "line 3: A number of the box is missing": CLEAN.replace("120", ""),
    "line 3: The file ends in the middle": CLEAN[: CLEAN.index("0,15")],
    "line 3: It names no image": CLEAN.replace("a.jpg,120", ",120"),
    "line 2: 1,200 may be 1200 or 1.200": "image;x;y;w;h\na.jpg;1,200;5;6;7",
    "line 3: A sentence has 2,001 characters": CLEAN.replace(
        "15", "a" * (MAX_SENTENCE_CHARACTERS + 1)
    ),
    "line 2: It is not valid JSON": LINES[:-9],
    "line 2: .*half of a character": LINES.replace('"15"', r'"\ud83d"'),
    "not valid JSON.*line 10": json.dumps(ROWS, indent=1)[:75],
    "truncated or damaged": gzip.compress(CLEAN.encode())[:-12],
    "boxes.csv is truncated": FRAME.to_parquet()[:-40],
    "line 2: The box .* is cut off": 'image,bbox\na.jpg,"[60, 20, 50, 4"',
    "line 2: Its box format 'ltrb' is unknown": "image,bbox,box_format\na.jpg,60 2 90 40,ltrb",
    "line 2: Its sentences hold .* a list": "image,x,y,w,h,sentences\na.jpg,1,2,30,40,dog|pet",
    "is a web page": "<!DOCTYPE html><title>404</title>",
    "git lfs pull": "version https://git-lfs.github.com/spec/v1\n",
    "not text in the encoding": bytes(range(1, 256)) + bytes(300),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_broken_table_is_refused_with_its_cause(table, read, message):
    with pytest.raises(InputError, match=message):
        read(table(REFUSED[message]))


def test_commas_between_a_box_s_numbers_are_no_decimal_marks(table, read):
    assert read(table('image,bbox\na.jpg,"60.125,20,50,40"'))[0]["bbox"] == [60.125, 20, 50, 40]


def test_an_image_id_with_leading_zeros_finds_its_file(table, read, photo, tmp_path):
    photo(tmp_path / "007.png", kind="PNG")
    assert read(table("image_id,x,y,w,h\n007,1,2,30,40"))[0]["image_id"] == 7


def test_unquoted_tabs_keep_quotation_marks(table, read):
    path = table('image\tbbox\tsentence\na.jpg\t1,2,30,40\t"stop" sign\n')
    assert read(path)[0]["sentences"] == ['"stop" sign']


def test_an_unknown_column_of_text_is_pointed_out(table, read, caplog):
    assert read(table(CLEAN.replace("sentence", "Satz")))[0]["sentences"] == []
    assert "If one of satz holds them" in caplog.text


@pytest.mark.parametrize(
    ("text", "others", "value"),
    [
        ("1,234", ["20,5"], 1.234),
        ("1,234", ["20.5"], 1234),
        ("1.234", ["20,5"], 1234),
        ("1.234", [], 1.234),
        ("0,234", [], 0.234),
        ("1.234,5", [], 1234.5),
        ("1,234.5", [], 1234.5),
        ("1\u202f234,5", [], 1234.5),
        ("1.2e3", [], 1200),
        ("１２．５", [], 12.5),
    ],
)
def test_a_number_is_read_as_the_file_s_others_are(text, others, value):
    assert cells.number(text, cells.decimal_mark([text, *others])) == value


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text(st.sampled_from("ab é犬,;|\t\"'\n#{["), min_size=1), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_python_s_csv_writer_wrote_is_read_back(tmp_path, texts, separator, encoding):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([("ID", "Text"), *enumerate(texts)])
    path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
    path.write_bytes(buffer.getvalue().encode(encoding))
    found = [row.cells["text"] for row in read_rows(path, {"id", "text"})]
    assert found == [text.strip() for text in texts]
