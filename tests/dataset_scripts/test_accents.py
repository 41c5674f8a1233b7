"""Composed and decomposed accents are the same text, and the same file."""

import unicodedata
import zipfile

import pytest

from modeling_reg.core.images import open_image

FORMS = pytest.mark.parametrize(("typed", "stored"), [("NFC", "NFD"), ("NFD", "NFC")])
normalize = unicodedata.normalize


@FORMS
def test_rows_in_either_form_are_one_referent(tmp_path, photo, read, typed, stored):
    photo(tmp_path / normalize(stored, "bücher/café.jpg"))
    row = "café.jpg,1,2,30,40,grüner Stuhl,Möbel,prüfung\n"
    text = (
        "image,x,y,w,h,sentence,category,split\n" + normalize(typed, row) + normalize(stored, row)
    )
    (tmp_path / normalize(stored, "stühle.csv")).write_text(text, encoding="utf-8")
    images = tmp_path / normalize(typed, "bücher")
    (found,) = read(tmp_path / normalize(typed, "stühle.csv"), images=images, splits=("prüfung",))
    assert (found["sentences"], found["category"]) == (["grüner Stuhl"] * 2, "Möbel")


@FORMS
def test_an_image_opens_under_either_name(tmp_path, photo, typed, stored):
    photo(tmp_path / normalize(stored, "bücher/café.jpg"))
    assert open_image(tmp_path / normalize(typed, "bücher/café.jpg")).size == (200, 100)


def test_a_zip_as_macos_writes_it(tmp_path, photo, table, read):
    name = normalize("NFD", "café.jpg").encode()
    with zipfile.ZipFile(tmp_path / "plain.zip", "w") as archive:
        archive.writestr("x" * len(name), photo())
    unmarked = (tmp_path / "plain.zip").read_bytes().replace(b"x" * len(name), name)
    (tmp_path / "mac.zip").write_bytes(unmarked)
    (row,) = read(table("image,x,y,w,h\ncafé.jpg,1,2,30,40\n"), images=tmp_path / "mac.zip")
    assert row["width"] == 200
