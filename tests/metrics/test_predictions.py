import gzip
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modeling_reg.core.errors import InputError
from modeling_reg.metrics.predictions import read_predictions

EXPECTED = {47: "left, café", 1090: "", 110: "15", 111: "null"}
ROWS = [{"ref_id": number, "expression": text} for number, text in EXPECTED.items()]
REFER = [{"sent": text, "ref_id": number} for number, text in EXPECTED.items()]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "predictions"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        predictions = read_predictions(path)
        return {getattr(row, predictions.key): row.expression for row in predictions.rows}

    return read


FORMS = {
    "JSON Lines": lines(ROWS),
    "gzipped": gzip.compress(lines(ROWS).encode()),
    "Windows": (lines(ROWS).replace("\n", "\r\n") + "\r\n").encode("utf-16"),
    "array": json.dumps(REFER, indent=2),
    "refer": json.dumps({"predictions": REFER}),
    "by id": json.dumps(EXPECTED),
    "lists by id": json.dumps({number: [text] for number, text in EXPECTED.items()}),
    "other types": lines(
        [
            {"ref_id": "47", "expression": ["left, café"]},
            {"ref_id": 1090.0, "expression": None},
            {"ref_id": 110, "expression": 15},
            {"ref_id": 111, "expression": "null"},
        ]
    ),
    "by ann_id": lines({"ann_id": key, "caption": text} for key, text in EXPECTED.items()),
    "plain id": lines({"id": key, "output": text} for key, text in EXPECTED.items()),
    "CSV": pd.DataFrame(ROWS).to_csv(),
    "spreadsheet": "Run 3\n\nRef ID;Prediction\n47;left, café\n1.090;\n110;15\n111;null\n;\n",
    "Parquet": pd.DataFrame(ROWS).to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_usual_form_gives_the_same_predictions(read, form):
    assert read(FORMS[form]) == EXPECTED


@given(st.dictionaries(st.integers(0, 10**12), st.text("ab |\n\"',<=é"), min_size=1))
def test_any_text_comes_back_as_typed(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("any") / "p.jsonl"
    path.write_text(lines({"ref_id": k, "expression": v} for k, v in texts.items()), "utf-8")
    found = {row.ref_id: row.expression for row in read_predictions(path).rows}
    assert found == {number: text.strip() for number, text in texts.items()}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines([*ROWS, ROWS[0]]), r"line 5: ref_id 47 is repeated \(first in predictions, line 1"),
        (lines([*ROWS, {"ref_id": "47", "expression": "other"}]), "ref_id 47 is repeated"),
        (json.dumps(REFER * 2), "ref_id 47 is repeated"),
        ('{"47": "a", "48": "b", "47": "c"}', "ref_id 47 is repeated"),
        (lines([*ROWS, {"expression": "a"}]), "line 5: The ref_id is missing"),
        (lines([*ROWS, {"ref_id": 1.5, "expression": "a"}]), "1.5 is not a whole number"),
        (lines([*ROWS, {"ref_id": 1}]), "line 5: It has no `expression`"),
        (lines([*ROWS, {"ref_id": 1, "expression": ["a", "b"]}]), "not one expression"),
        (lines([*ROWS, {"ref_id": 1, "expression": "a" * 5000}]), "5,000 characters"),
        (lines(ROWS)[:-9], "line 4: It is not valid JSON"),
        (lines([{"image_id": 1, "caption": "a"}] * 2), "Give each row a `ref_id`"),
        (lines([{"ref_id": 1, "sentences": ["a"]}] * 2), "no column of predictions"),
        ("[]", "holds no predictions"),
        ("", "is empty"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_refers_padding_of_the_last_batch_counts_once(read, caplog):
    rows = [{"sent": f"thing {number}", "ref_id": number} for number in range(30)]
    assert len(read(json.dumps({"predictions": rows + rows[:2]}))) == 30
    assert "last 2 rows" in caplog.text
    with pytest.raises(InputError, match="repeated"):
        read(json.dumps({"predictions": [*rows, rows[0], {**rows[1], "sent": "other"}]}))


def test_a_prediction_beside_the_truth_is_the_one_scored(read):
    assert read("ref_id,expression,prediction\n1,truth,guess\n") == {1: "guess"}
    with pytest.raises(InputError, match=r"`expression`, `output`\. Name the one to score"):
        read("ref_id,expression,output\n1,truth,guess\n")
