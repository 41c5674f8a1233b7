"""What each release wrote still opens, and a program written against it gets the same values,
apart from the corrections that CHANGELOG.md lists.
"""

import json
import re
import runpy
from pathlib import Path

import datasets
import pytest
from transformers import AutoModelForImageTextToText, AutoProcessor

PROGRAM = runpy.run_path(str(Path(__file__).with_name("program.py")))


SIGNED = ("shapley", "gradient")
since_bac094a = pytest.mark.parametrize("release", ["bac094a"], indirect=True)


@pytest.fixture(autouse=True, params=["f35214b", "bac094a"])
def release(request, thaw, monkeypatch):
    monkeypatch.chdir(thaw(request.param))
    return request.param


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


def corrected(results, named=True):
    """The pipeline's. With no method named, words have gained their Shapley values."""
    for result in results:
        if result["method"] in SIGNED:
            result["chance"] = {"shares": dict.fromkeys(result["visible"], 1 / 3), "delta": 0}
        for word in () if named else result["words"]:
            assert word.pop("signed") is None
    return results


def corrected_tables(tables):
    """A signed method's chance counted tokens, and Δ without the context was given as 1."""
    for name, records in tables.items():
        for record in records:
            if record.get("method") in SIGNED and name != "agreement":
                for key in [key for key in record if key.startswith(("chance", "excess"))]:
                    del record[key]
            if record.get("measure") == "delta" and "context" in record.get("intervention", ""):
                for key in record.keys() - {"label", "method", "group", "measure", "intervention"}:
                    del record[key]
                record["value"] = None
    return tables


def released_tables(folder):
    """Less the records that no release had."""
    tables = load(f"{folder}/summary.json")["tables"]
    tables["firmness"] = [record for record in tables["firmness"] if record["by"] != "effect"]
    for name in ("interventions", "by"):
        tables[name] = [
            record
            for record in tables[name]
            if not record.get("measure", "").startswith("nam")
            and not ("intervention" in record and record["group"] == "head_nouns")
        ]
    return tables


def test_the_program_gets_the_same_values():
    then = load("values.json")
    del then["pipeline"]["noise"]  # it was drawn after resizing; test_edits.py has its definition
    for name, results in then["pipeline"].items():
        corrected(results, named="method" in PROGRAM["CALLS"][name])
    corrected(then["given"], named=False)
    assert_agrees(PROGRAM["values"](), then, tolerance=1e-3)


@since_bac094a
def test_adapters_foils_regions_and_conditions_give_the_same_values():
    then = load("later_values.json")
    for method in SIGNED:
        corrected(then[f"foil, {method}"])
    for method in ("attention", "shapley"):
        corrected(then["listening"][method])
        for result in corrected(then["adapter"][method]):  # a prompted model's end does not count
            result["log_prob"] -= result["words"][-1]["log_prob"]
    assert_agrees(PROGRAM["later_values"](), then, tolerance=1e-3)


def test_every_flag_is_still_there_and_means_the_same():
    now = PROGRAM["flags"]()
    for command, flags in load("flags.json").items():
        for flag, then in flags.items():
            if (command, flag) == ("describe", "--method"):
                then["default"] = "both"
            if flag in ("--detector", "--detect-threshold", "--candidates"):
                # It depends on the classes, the detector or the writer. Their `choices` are a type.
                then |= {"default": None, "choices": []}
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
    for row in then:
        row.pop("unpacked_image", None)  # a place in the cache
    assert_agrees(now, then)
    scored = refexp("score", "generated.jsonl", "--data", "dataset", "--no-meteor", "--json")
    assert_agrees(json.loads(scored.out), load("scores.json"))


def assert_redrawn_whole(refexp, label, folder):
    assert refexp("report", f"{label}={folder}", "--output", "redrawn").status == 0
    then = corrected_tables(load(f"{folder}/summary.json")["tables"])
    assert_agrees(released_tables("redrawn"), then)
    for kind in ("tables", "figures"):
        now, then = ({f.name for f in Path(p, kind).iterdir()} for p in ("redrawn", folder))
        sweep = "sweep_target_noise_after_resizing"  # one figure for all methods
        assert now >= {re.sub(r"^noise_[a-z]+", sweep, name) for name in then}


def test_the_analysis_is_redrawn_whole(refexp):
    assert_redrawn_whole(refexp, "scenes", "analysis")


@since_bac094a
def test_an_analysis_with_conditions_is_redrawn_whole(refexp):
    assert_redrawn_whole(refexp, "boxes", "conditions")


def test_analysing_again_replaces_it_with_the_same_figures(refexp, release):
    then = corrected_tables(load("analysis/summary.json")["tables"])
    assert refexp(*PROGRAM["ANALYZE"], "--output", "analysis", "--overwrite").status == 0
    now = released_tables("analysis")
    for tables in (now, then) if release == "f35214b" else ():  # its nouns have been corrected
        for name, records in tables.items():
            tables[name] = [r for r in records if "noun" not in str(r.get("group"))]
        tables["shares"] = [r for r in tables["shares"] if "subordinate" not in r["group"]]
    assert_agrees(now, then, tolerance=1e-3)
