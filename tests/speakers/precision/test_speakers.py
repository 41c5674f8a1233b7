"""Each kind of model in a lower precision, and what the outputs say of it."""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from dataset_scripts.builtin.scenes import scene_referents
from modeling_reg import InputError, load_analysis, load_pipeline
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.inference.models import load_speaker
from modeling_reg.pipeline import TASK
from modeling_reg.speakers.precision import arithmetic
from tests.speakers.vlm import tiny

ROWS = [row | {"expression": "left red circle"} for row in islice(scene_referents("val"), 3)]
DATA = "--data", "scenes:8", "--split", "val", "--limit", 4


@pytest.fixture(autouse=True)
def narrow_layers_too(monkeypatch, tmp_path):
    monkeypatch.setattr(arithmetic, "NARROWEST_LINEAR", 16)
    monkeypatch.setattr("modeling_reg.speakers.precision.speed.gain", lambda *_: 1)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder(request):
    name = request.param
    return request.getfixturevalue(name) if name.endswith("folder") else tiny.folder(name)


def shares(results):
    return np.array([[[*word["shares"].values()] for word in one["words"]] for one in results])


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.parametrize(
    "folder", ["scenes_folder", "open_folder", "smolvlm", "qwen3_vl"], indirect=True
)
def test_shares_move_a_little_and_still_add_up(folder, precision):
    full, lower = load_pipeline(folder), load_pipeline(folder, precision=precision)
    wanted, found = shares(full(ROWS)), shares(lower(ROWS))
    assert 1e-7 < np.abs(found - wanted).max() < 0.05
    np.testing.assert_allclose(found.sum(-1), 1, atol=1e-5)
    np.testing.assert_allclose(shares(lower(ROWS, batch_size=1)), found, atol=2e-3)
    assert full.describer.speaker.fingerprint != lower.describer.speaker.fingerprint


def test_it_is_the_same_model_and_is_saved_unrounded(scenes_folder, tmp_path):
    full, lower = load_speaker(scenes_folder), load_pipeline(scenes_folder, precision="int8")
    lower(ROWS)
    lower.save_pretrained(tmp_path / "saved")
    assert lower.describer.speaker.model_fingerprint == full.model_fingerprint
    assert load_speaker(tmp_path / "saved").fingerprint == full.fingerprint


def test_rounding_is_not_taken_for_an_effect(scenes_folder):
    """Every coalition runs in the same arithmetic, so a hidden partition changes nothing."""
    (result,) = load_pipeline(scenes_folder, precision="int8")(
        ROWS[:1], method="shapley", hide="context"
    )
    assert [word["signed"]["context"] for word in result["words"]] == pytest.approx(
        [0] * 4, abs=1e-5
    )


def test_every_method_runs_in_int8(scenes_folder, refexp):
    own = "--model", scenes_folder, "--method", "all", "--no-meteor", "--precision", "int8"
    assert refexp("analyze", *DATA, *own, "--output", "lower").status == 0
    analysis = load_analysis("lower")
    assert analysis.words.groupby("method")["share_target"].count().min() > 4
    assert "|precision:int8|" in json.dumps(analysis.summary)


def test_rows_name_it_and_so_do_signatures_unless_it_is_float32(untrained_folder, refexp):
    for precision, mark in (("float32", ""), ("int8", "|precision:int8")):
        own = "--model", untrained_folder, "--max-new-tokens", 3, "--precision", precision
        assert refexp("generate", *DATA, *own, "--output", f"{precision}.jsonl").status == 0
        rows = map(json.loads, Path(f"{precision}.jsonl").read_text().splitlines())
        assert {row["precision"] for row in rows} == {precision}
        scored = refexp("score", f"{precision}.jsonl", *DATA, "--no-meteor", "--json")
        assert f"tokenizer:ptb-1{mark}|version" in scored.out


def test_a_report_of_two_precisions_says_so(untrained_folder, refexp):
    for precision in ("float32", "int8"):
        own = "--model", untrained_folder, "--max-new-tokens", 3, "--precision", precision
        refexp("analyze", *DATA, *own, "--no-meteor", "--output", precision + "-run")
    done = refexp("report", "one=float32-run", "other=int8-run", "--output", "both")
    assert done.status == 0
    assert any("precision" in text and "int8" in text for text in load_analysis("both").warnings)


def test_transformers_own_pipeline_takes_it(scenes_folder):
    theirs = transformers.pipeline(TASK, str(scenes_folder), precision="int8", device="cpu")
    ours = load_pipeline(scenes_folder, "cpu", precision="int8")
    np.testing.assert_allclose(shares(theirs(ROWS)), shares(ours(ROWS)), atol=1e-7)


def test_half_weights_are_named_and_not_rounded_again(untrained_folder):
    model = load_checkpoint(str(untrained_folder))[0].to(torch.bfloat16)
    assert arithmetic.precision_of(model, "float32")[0] == "bfloat16"
    with pytest.raises(InputError, match="Load it in float32 for int8"):
        arithmetic.precision_of(model, "int8")
