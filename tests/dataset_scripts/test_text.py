import json

import pytest

from dataset_scripts import load_referents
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
        ("utf-16-le", "café 左"),
        ("utf-16-be", "plain"),
        ("utf-8", "é"),
    ],
)
@pytest.mark.parametrize("rows_before", [0, 12_000])
def test_the_encoding_is_found_however_late_it_shows(table, read, encoding, sentence, rows_before):
    text = HEAD + f"{',' * 20}\n" * rows_before + ROW.format(sentence)
    assert read(table(text.encode(encoding)))[0]["sentences"] == [sentence]


def test_a_given_encoding_overrules_the_guess_and_the_cache(table, caplog):
    path = table((HEAD + ROW.format("café à gauche")).encode("mac_roman"))
    assert load_referents(path)[0]["sentences"] != ["café à gauche"]
    assert "--encoding" in caplog.text
    caplog.clear()
    assert load_referents(path, encoding="mac_roman")[0]["sentences"] == ["café à gauche"]
    assert "Warning" not in caplog.text


def test_a_wrong_encoding_is_refused_or_warned_of(table, caplog):
    path = table((HEAD + ROW.format("café")).encode("cp1252"))
    for name, cause in (
        ("utf-8", "not text in a known"),
        ("klingon", "Unknown"),
        ("hex", "Unknown"),
    ):
        with pytest.raises(InputError, match=f"{cause}.*encoding"):
            load_referents(path, encoding=name)
    load_referents(table(HEAD + ROW.format("café")), encoding="cp1252")
    assert "looks like utf-8, but --encoding says cp1252" in caplog.text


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
