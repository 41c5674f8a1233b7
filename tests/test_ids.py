"""An id that int64 cannot hold is text, and the same text at every step."""

import json

import pytest
from PIL import Image

from dataset_scripts import load_referents
from modeling_reg import load_analysis

IDS = {
    "ref_id": [2**64 + 1, 2**64 + 2, 7],
    "image_id": ["00f3", "00f3", 10**30],
    "ann_id": ["Dx_aB91", "007", "7"],
}
TEXTS = {column: [str(value) for value in values] for column, values in IDS.items()}


@pytest.fixture
def data(tmp_path):
    rows = []
    for n, name in enumerate(("a.png", "a.png", "b.png")):
        Image.new("RGB", (64, 64), (90 * n, 0, 0)).save(tmp_path / name)
        row = {"image": name, "bbox": [20 * n, 5, 18, 30], "sentence": "red circle", "class": "x"}
        rows.append(json.dumps(row | {column: values[n] for column, values in IDS.items()}))
    (tmp_path / "boxes.json").write_text(f"[{','.join(rows)}]")
    return tmp_path / "boxes.json"


def ids_of(rows):
    return {column: [row[column] for row in rows] for column in IDS}


def test_ids_pass_through_every_command(refexp, untrained_folder, data, tmp_path):
    def run(*arguments):
        done = refexp(*arguments)
        assert done.status == 0, done.said
        return done

    assert ids_of(load_referents(data)) == TEXTS
    run("prepare", data, "--all-objects", "--output", prepared := tmp_path / "prepared")
    assert ids_of(back := load_referents(prepared)) == TEXTS
    assert back[0]["objects"][0]["ann_id"] == "007"
    job = ("--data", prepared, "--model", untrained_folder, "--max-new-tokens", 2)
    run("generate", *job, "--output", rows := tmp_path / "rows.jsonl")
    assert ids_of([json.loads(line) for line in rows.read_text().splitlines()]) == TEXTS
    assert "not covered" not in run("score", rows, "--data", data, "--no-meteor").said
    run(
        "analyze",
        *job,
        "--object-effects",
        "--no-meteor",
        "--no-images",
        "--output",
        tmp_path / "analysis",
    )
    assert ids_of(load_analysis(tmp_path / "analysis").referents.to_dict("records")) == TEXTS


def test_ids_that_fit_stay_numbers(tmp_path):
    (tmp_path / "a.csv").write_text(f"image,bbox,ref_id,ann_id\na.jpg,5 2 3 4,{2**63 - 1},a")
    (row,) = load_referents(tmp_path / "a.csv")
    assert (row["ref_id"], row["image_id"], row["ann_id"]) == (2**63 - 1, 0, "a")
