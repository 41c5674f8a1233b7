"""No file of an analysis or a report says where anything lies on its author's machine."""

import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.analysis.handmade import as_format_4, described, save_run


def naming(folder, secret):
    def content(path):
        if path.suffix == ".parquet":
            return pd.read_parquet(path).select_dtypes(exclude="number").to_csv().encode()
        return path.read_bytes()

    files = [path for path in folder.rglob("*") if path.is_file()]
    assert len(files) > 10
    return [path.name for path in files if secret.encode() in content(path)]


@pytest.mark.parametrize("is_at_home", [True, False])
def test_an_analysis_names_no_folder_and_still_finds_its_data(
    refexp, frozen, tmp_path, monkeypatch, is_at_home
):
    home = frozen.rename(tmp_path / "j.doe")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    output = (home if is_at_home else tmp_path) / "runs/mine"
    models = ("--model", home / "checkpoint", "--listener", home / "checkpoint")
    options = ("--data", home / "dataset", "--limit", 1, "--no-meteor", "--no-images")
    assert refexp("analyze", *models, *options, "--output", output).status == 0
    assert naming(output, "j.doe") == []

    ref_id = pd.read_parquet(output / "referents.parquet")["ref_id"][0]
    again = ("report", output, "--gallery", ref_id, "--output", tmp_path / "again")
    if not is_at_home:
        assert "with --data" in refexp(*again).said
        again += ("--data", home / "dataset")
    assert refexp(*again).status == 0
    assert naming(tmp_path / "again", "j.doe") == []


def test_redrawing_copies_no_path_of_an_earlier_release(refexp, tmp_path):
    items, prompts = [described(0)], ("/home/j.doe/a/p.txt", r"C:\Users\j.doe\p.txt")
    conditions = [({"name": f"prompt {p}", "changes": {"prompt": p}}, items) for p in prompts]
    first = tmp_path / "j.doe/a/run"
    save_run(first, items, model={"name": "/home/j.doe/model"}, conditions=conditions)
    summary = json.loads((first / "summary.json").read_bytes())
    run = summary["run"]
    run["source"] = {"source": "/home/j.doe/boxes.csv", "images": "/home/j.doe/photos"}
    run["parser"]["name"] = "~/j.doe/parser"
    run["settings"]["decoding"]["rerank_listener"] = "../../j.doe/judge"
    run["splits"]["val"]["notes"] = ["/home/j.doe/my jdk/java does not start (and/or is gone)"]
    (first / "summary.json").write_text(json.dumps(summary), encoding="utf-8")
    second, output = shutil.copytree(first, tmp_path / "j.doe/b/run"), tmp_path / "j.doe/out"

    assert refexp("report", first, second, "--output", output).status == 0
    assert naming(output, "j.doe") == []
    joined = json.loads((output / "summary.json").read_bytes())
    assert [own["folder"] for own in joined["runs"]] == ["../a/run", "../b/run"]
    names = {record["intervention"] for record in joined["tables"]["interventions"]}
    assert names == {"none", "prompt p.txt (1)", "prompt p.txt (2)"}
    assert joined["warnings"][-1].endswith(": java does not start (and/or is gone)")


def test_paths_in_a_tables_cells_lose_their_folders_and_still_find_referents(
    refexp, frozen, tmp_path
):
    Image.new("RGB", (96, 96), "teal").save(tmp_path / "a.png")
    rows = [
        {
            "image": "a.png",
            "bbox_xyxy": [5, 7, 30 + day, 30],
            "note": f"see /home/j.doe/{day}/x.txt",
        }
        | {"image_id": "/home/j.doe/a.png", "ref_id": f"/home/j.doe/{day}/box"}
        for day in (1, 2)
    ]
    (tmp_path / "boxes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run, again = tmp_path / "run", tmp_path / "again"
    options = "--data", tmp_path / "boxes.jsonl", "--by", "note", "--gallery", rows[0]["ref_id"]
    done = refexp("analyze", "--model", frozen / "checkpoint", *options, "--output", run)
    assert done.status == 0, done.said
    assert naming(run, "j.doe") == []

    saved = pd.read_parquet(run / "referents.parquet")
    table = pq.read_table(run / "referents.parquet")  # as an earlier release wrote it
    for name in ("ref_id", "image_id", "note"):
        cells = [[row[name] for row in rows]]
        table = table.set_column(table.column_names.index(name), name, cells)
    pq.write_table(table, run / "referents.parquet")
    as_format_4(run)
    chosen = f"{saved['ref_id'][0]},{rows[1]['ref_id']}"
    done = refexp("report", run, "--gallery", chosen, "--output", again)
    assert done.status == 0, done.said
    assert naming(again, "j.doe") == []
    parts = {
        row["part"] for row in json.loads((again / "summary.json").read_bytes())["tables"]["by"]
    }
    assert parts == set(saved["note"]) and len(parts) == 2
