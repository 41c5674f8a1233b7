import json

import pytest

from dataset_scripts import load_referents
from dataset_scripts.readers.text import read_text
from modeling_reg import InputError

HEAD, ROW = "image,x,y,w,h,sentence\n", "a.jpg,1,2,30,40,{}\n"


@pytest.mark.parametrize(
    ("encoding", "sentence"),
    [
        ("cp1252", "man’s hat – red"),
        ("cp1252", "größere Tür"),
        ("cp1251", "левая собака"),
        ("shift_jis", "左の犬"),
        ("gbk", "左边的狗"),
        ("mac_roman", "café à gauche"),
    ],
)
def test_a_legacy_code_page_is_refused_until_it_is_named(table, read, encoding, sentence):
    path = table((HEAD + ROW.format(sentence)).encode(encoding))
    with pytest.raises(InputError, match=r"boxes\.csv, line 2 .*--encoding"):
        read(path, skip_bad=True)
    assert read(path, encoding=encoding)[0]["sentences"] == [sentence]


def test_the_line_is_named_however_late_it_comes(table, read):
    text = HEAD + f"{',' * 20}\n" * 2_000 + ROW.format("à gauche")
    with pytest.raises(InputError, match="line 2002 is not text"):
        read(table(text.encode("cp1252")))


def test_utf_16_needs_its_byte_order_mark_or_the_option(table, read):
    text = HEAD + ROW.format("left")
    with pytest.raises(InputError, match="--encoding utf-16-le"):
        read(path := table(text.encode("utf-16-le")))
    assert read(path, encoding="utf-16-le")[0]["sentences"] == ["left"]
    assert read(table(text.encode("utf-16")), encoding="cp1252")[0]["sentences"] == ["left"]


def test_another_encoding_is_not_answered_from_the_cache(table):
    path = table((HEAD + ROW.format("à gauche")).encode("cp1252"))
    assert load_referents(path, encoding="cp1251")[0]["sentences"] == ["\u0430 gauche"]
    assert load_referents(path, encoding="cp1252")[0]["sentences"] == ["à gauche"]
    for name in ("klingon", "hex"):
        with pytest.raises(InputError, match="Unknown --encoding"):
            load_referents(path, encoding=name)


BOX = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
FOLDERS = {
    "class names": {"a.txt": "0 0.5 0.5 0.2 0.2", "classes.txt": "café"},
    "yaml": {"a.txt": "0 0.5 0.5 0.2 0.2", "data.yaml": "names: [café]"},
    "sidecar": {"a.xml": f"<annotation><object><name>café</name>{BOX}</object></annotation>"},
    "json": {"x.json": '[{"image": "a.jpg", "bbox": [50, 2, 9, 9], "class": "café"}]'},
    "among tables": {"x.csv": "image,x,y,w,h,class\na.jpg,1,2,9,9,café", "credits.csv": "a,b\n1,2"},
}


@pytest.mark.parametrize("kind", FOLDERS)
def test_the_option_reaches_every_file_of_a_folder(table, read, tmp_path, kind):
    for name, text in FOLDERS[kind].items():
        table(text.encode("cp1252"), name)
    with pytest.raises(InputError, match="--encoding cp1252"):
        read(tmp_path, skip_bad=True)
    assert read(tmp_path, encoding="cp1252")[0]["category"] == "café"


def test_a_file_that_the_option_does_not_reach_is_not_told_of_it(table):
    with pytest.raises(InputError, match=r"prompt\.txt, line 1 .* Save the file as UTF-8\.$"):
        read_text(table("Décris {marked}".encode("cp1252"), "prompt.txt"), 100)


def test_no_score_comes_from_a_file_that_the_option_garbles(refexp, table):
    data = table((HEAD + ROW.format("café rouge")).encode("cp1252"))
    guesses = table("ref_id,expression\n0,café rouge\n", "guesses.csv")
    done = refexp("score", guesses, "--data", data, "--encoding", "cp1252", "--no-meteor")
    assert done.status == 2 and "cp1252 garbles" in done.said


def test_the_commands_take_it_for_data_and_predictions(refexp, table, tmp_path):
    rows = "".join(f"a.jpg,{n},2,30,40,ž{word},{n}\n" for n, word in enumerate(("ába", "ito"), 1))
    data = table(("image,x,y,w,h,sentence,ref_id\n" + rows).encode("cp852"))
    (said := tmp_path / "said.csv").write_bytes(
        "ref_id,expression\n1,žába\n2,žito\n".encode("cp852")
    )
    assert refexp("prepare", data, "--encoding", "cp852", "--output", tmp_path / "out").status == 0
    assert load_referents(tmp_path / "out")["sentences"] == [["žába"], ["žito"]]
    scored = refexp(
        "score", said, "--data", tmp_path / "out", "--encoding", "cp852", "--no-meteor", "--json"
    )
    assert json.loads(scored.out)["bleu1"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("declared", "saved", "name"),
    [("ISO-8859-1", "latin-1", "Tür"), ("GB2312", "gb2312", "猫"), ("utf-16", "utf-8", "Tür")],
)
def test_xml_is_read_in_the_encoding_that_it_declares(table, read, declared, saved, name):
    """猫 in GB2312 is also è in UTF-8."""
    box = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>60</xmax><ymax>60</ymax></bndbox>"
    text = f"<annotation><filename>a.jpg</filename><object><name>{name}</name>{box}</object>"
    text = f"<?xml version='1.0' encoding='{declared}'?>{text}</annotation>"
    assert read(table(text.encode(saved), "a.xml"))[0]["category"] == name
    assert read(table(text.encode(), "a.xml"), encoding="utf-8")[0]["category"] == name
    with pytest.raises(InputError, match="--encoding"):
        read(table(text.partition("?>")[2].replace(name, "Tür").encode("latin-1"), "a.xml"))
