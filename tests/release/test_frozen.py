"""What release f35214b wrote still opens, and a program written against it gets the same values."""

import json
import runpy
import shutil
from pathlib import Path

import datasets
import pytest
from transformers import AutoModelForImageTextToText, AutoProcessor

PROGRAM = runpy.run_path(str(Path(__file__).with_name("program.py")))


@pytest.fixture(autouse=True)
def within_a_copy(frozen, monkeypatch):
    monkeypatch.chdir(frozen)


def load(name):
    return json.loads(Path(name).read_bytes())


def assert_agrees(now, then, where="", tolerance=1e-4):
    """Keys may be added. Signatures end in the version, which moves on."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_agrees(now[key], value, f"{where}/{key}", tolerance)
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_agrees(*pair, f"{where}/{index}", tolerance)
    elif isinstance(then, float):
        assert now == pytest.approx(then, abs=tolerance), where
    elif where.endswith("signature"):
        assert now.partition("|version:")[0] == then.partition("|version:")[0]
    else:
        assert now == then, where


def test_the_program_gets_the_same_values():
    assert_agrees(PROGRAM["values"](), load("values.json"), tolerance=1e-3)


def test_every_flag_is_still_there_and_means_the_same():
    now = PROGRAM["flags"]()
    for command, flags in load("flags.json").items():
        for flag, then in flags.items():
            choices = set(then.pop("choices")) - {"str"}  # which is from "<class 'str'>"
            assert choices <= set(now[command][flag]["choices"])
            assert now[command][flag]["required"] <= then.pop("required")  # it may become optional
            assert_agrees(now[command][flag], then, f"{command} {flag}")
        assert not any(now[command][flag]["required"] for flag in now[command].keys() - flags)


def test_the_checkpoints_own_code_still_runs():
    referent = datasets.load_dataset("./dataset", "scenes", split="test", cache_dir="cache")[0]
    model = AutoModelForImageTextToText.from_pretrained("checkpoint", trust_remote_code=True)
    processor = AutoProcessor.from_pretrained("checkpoint", trust_remote_code=True)
    inputs = processor(images=[referent["image"]], boxes=[referent["bbox"]], return_tensors="pt")
    said = processor.batch_decode(model.generate(**inputs), skip_special_tokens=True)
    assert said == load("values.json")["decoded"][:1]


def test_its_training_goes_on(refexp):
    before = load("checkpoint/training.json")["history"]
    assert refexp(*PROGRAM["TRAIN"], "--resume", "--epochs", 4, "--max-steps", 230).status == 0
    *same, last = load("checkpoint/training.json")["history"]
    assert same == before
    assert last["step"] == 230
    assert last["val_loss"] == pytest.approx(before[-1]["val_loss"], abs=0.02)


def test_generate_and_score_give_the_same(refexp):
    refexp("generate", "--data", "dataset", "--model", "checkpoint", "--output", "now.jsonl")
    now, then = (
        [json.loads(line) for line in Path(name).read_bytes().splitlines()]
        for name in ("now.jsonl", "generated.jsonl")
    )
    assert_agrees(now, then)
    scored = refexp("score", "generated.jsonl", "--data", "dataset", "--no-meteor", "--json")
    assert_agrees(json.loads(scored.out), load("scores.json"))


def test_the_analysis_is_redrawn_whole(refexp):
    assert refexp("report", "scenes=analysis", "--output", "redrawn").status == 0
    assert_agrees(load("redrawn/summary.json")["tables"], load("analysis/summary.json")["tables"])
    for kind in ("tables", "figures"):
        now, then = ({f.name for f in Path(p, kind).iterdir()} for p in ("redrawn", "analysis"))
        assert now >= then


def test_analysing_again_replaces_it_with_the_same_figures(refexp):
    shutil.copy("analysis/summary.json", "then.json")
    assert refexp(*PROGRAM["ANALYZE"], "--output", "analysis", "--overwrite").status == 0
    now, then = load("analysis/summary.json")["tables"], load("then.json")["tables"]
    for tables in (now, then):  # which words count as nouns has been corrected since
        for name, records in tables.items():
            tables[name] = [r for r in records if "noun" not in str(r.get("group"))]
        tables["shares"] = [r for r in tables["shares"] if "subordinate" not in r["group"]]
    assert_agrees(now, then, tolerance=1e-3)
