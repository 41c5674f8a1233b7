import json

import pytest

from dataset_scripts.prepare.run import prepare
from dataset_scripts.readers.cards import MANIFEST, card_header
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec

ROW = {"image": "a.jpg", "bbox": [10, 20, 50, 40], "box_format": "xywh", "sentence": "dog"}
CSV = """,Unnamed: 0,Größe (cm),image,x,y,w,h,sentence,category,Label,never,columns,%,occlusion
0,0,,a.jpg,1,2,30,40,dog,dog,pet,,2,007,none
1,1,"1,5",b.jpg,1,2,30,40,cat,cat,N/A,,,,
"""
TITLES = ("Größe (cm)", "Label", "columns", "%", "occlusion")
CELLS = [{"Label": "pet", "columns": "2", "%": "007", "occlusion": "none"}, {"Größe (cm)": "1,5"}]


def chosen(path, **options):
    return select(DataSpec(str(path), **options), default="all")


def cells(selection):
    return [json.loads(text) for part in selection.splits.values() for text in part["columns"]]


def test_columns_without_a_role_keep_their_titles_and_order_through_prepare(table, tmp_path):
    source = chosen(table(CSV))
    prepare(DataSpec(str(tmp_path / "boxes.csv")), tmp_path / "out")
    for selection in (source, chosen(tmp_path / "out")):
        assert (selection.columns, cells(selection)) == (TITLES, CELLS)
        assert (selection.fingerprint, selection.extras_fingerprint) == (
            source.fingerprint,
            source.extras_fingerprint,
        )
    assert json.loads((tmp_path / "out" / MANIFEST).read_text())["format_version"] == 2
    assert "| `columns` |" in (tmp_path / "out/README.md").read_text()


def test_typed_scalars_become_text_and_nothing_else_is_kept(table, caplog):
    typed = {"n": 0, "p": 0.5, "ok": False, "nan": float("nan"), "tags": ["a"], "mixed": "a"}
    odd = {"ref_id": 1, "mixed": ["a"], "n": "\ud800", "\ud800": "half"}
    selection = chosen(table([ROW | typed, ROW | odd]))
    assert cells(selection) == [
        {"n": "0", "p": "0.5", "ok": "false", "mixed": "a"},
        {"\ud800": "half"},
    ]
    assert "left out of the columns 'n', 'mixed'." in caplog.text


def test_rows_that_merge_keep_only_what_they_agree_on(table, caplog):
    rows = [{"who": "a", "sent_id": 1, "kind": "x"}, {"who": "b", "sent_id": 2, "late": "y"}]
    rows += [{"who": "a", "kind": "x"}, {"who": "c", "image": "b.jpg"}]
    assert cells(chosen(table([ROW | row for row in rows]))) == [
        {"kind": "x", "late": "y"},
        {"who": "c"},
    ]
    assert caplog.text.count("WARNING") == 1
    assert "differ in the column 'who'." in caplog.text


def test_the_limits_are_kept_and_said(table, caplog):
    selection = chosen(table([ROW | {"long": "x" * 2001} | {f"c{n}": n for n in range(300)}]))
    assert selection.columns == tuple(f"c{n}" for n in range(255))
    assert "first 256 further columns" in caplog.text
    assert "2,000 characters were left out of the column 'long'" in caplog.text


def test_a_repeated_title_is_not_lost_silently(table, caplog):
    selection = chosen(table("image,x,y,w,h,note,Note,note\na.jpg,1,2,30,40,a,b,c\n"))
    assert cells(selection) == [{"note": "a", "Note": "b"}]
    assert "Two columns are called 'note'" in caplog.text


@pytest.mark.parametrize("copy", ["jxu124", "lmms"])
def test_the_hub_copies_own_columns_are_not_carried(shared, copy):
    selection = select(DataSpec(str(shared / "inputs/hub" / copy)), need_images=False)
    assert (selection.columns, selection.extras_fingerprint) == ((), "")
    assert "columns" not in selection.splits["testB"].column_names


def test_a_changed_cell_changes_the_card_but_not_the_fingerprint(table, tmp_path):
    fingerprints, descriptions = set(), set()
    for cell in ({}, {"colour": "red"}, {"colour": "blue"}):
        path = table([ROW | cell])
        fingerprints.add(select(DataSpec(str(path)), need_images=False).fingerprint)
        prepare(DataSpec(str(path)), tmp_path / "out", overwrite=True)
        descriptions.add(card_header(tmp_path / "out/README.md")["configs"][0]["description"])
    assert (len(fingerprints), len(descriptions)) == (1, 3)
