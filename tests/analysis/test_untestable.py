"""What a construction decides, or what nobody measured, gets no verdict and no number."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pytest import approx

from modeling_reg import load_analysis
from modeling_reg.analysis.folder import ReportView
from modeling_reg.analysis.summary import summarise
from modeling_reg.analysis.tidy import objects_table
from modeling_reg.attribution.result import Effect
from modeling_reg.report.write import write_report
from tests.analysis.handmade import Said, described, matching, one, save_run

CONTEXT = [6, 7, 8, 9]  # its positions
WORDS = [
    Said("dog", [0.9, 0, 0.1], "head", [3, 0, 1]),
    Said("sofa", [0.4, 0, 0.6], "subordinate", [2, 0, 3]),
]
ALONE = [Said("dog", [0.9, 0.1, 0], "head", [3, 1, 0])]


def verdicts(records):
    return {(record["finding"], record["verdict"]) for record in records}


def test_a_bias_that_is_built_in_is_not_testable_but_the_location_is(tmp_path):
    groups, model = {}, {"nouns_from_attention": True}
    for name, location in (("refcoco", 0.5), ("refcoco+", 0.1)):
        words = [*WORDS, Said("left", [0.9 - location, location, 0.1], signed=[1, 9 * location, 1])]
        items = [described(i, words, [0.9 - location, location, 0.1]) for i in range(20)]
        run = save_run(tmp_path / name, items, name, model)
        groups[name] = [replace(run, view=ReportView(by=("category",)))]
    summary = summarise(groups)
    expected = {("target_bias", "not testable"), ("head_nouns", "not testable")}
    for records in (summary["findings"], matching(summary["tables"]["by"], table="findings")):
        assert verdicts(records) == expected | {("location", "holds")}
    assert {part["finding"] for part in summary["tables"]["firmness"]} == {"location"}
    assert "built to take its nouns from the target" in summary["findings"][0]["statement"]


def test_a_delta_under_a_hidden_context_is_no_result(tmp_path):
    hidden = [described(i, ALONE, [0.9, 0.1, 0], hidden=CONTEXT) for i in range(6)]
    condition = {"name": "hide context", "hide": ["context"]}
    run = save_run(
        tmp_path, [described(i, WORDS) for i in range(6)], "mine", None, [(condition, hidden)]
    )
    summary = write_report({"run": [run]}, tmp_path, {})
    deltas = matching(
        summary["tables"]["interventions"], intervention="hide context", measure="delta"
    )
    assert [(record["value"], record["verdict"]) for record in deltas] == [
        (None, "not testable")
    ] * 10  # the encoder under attention, and all words and head nouns under both, with changes
    assert pd.read_parquet(tmp_path / "interventions/0/words.parquet")["delta"].isna().all()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Its shift is not testable" in page and "Δ moved" not in page
    shifts = tmp_path / "tables/intervention_shifts_attention"
    assert "not testable" in shifts.with_suffix(".tex").read_text(encoding="utf-8")
    assert pd.read_csv(shifts.with_suffix(".csv"))["delta"].isna().all()


def test_a_context_hidden_by_repainting_leaves_attention_a_delta_and_shapley_none(tmp_path):
    repainted = [described(0, [replace(WORDS[0], signed=[3, 1, 1e-7])])]
    conditions = [({"name": "hide context", "hide": ["context"]}, repainted)]
    summary = summarise(
        {"run": [save_run(tmp_path, [described(0, WORDS)], "mine", None, conditions)]}
    )
    wanted = {"intervention": "hide context", "kind": "value", "group": "decoder"}
    records = matching(summary["tables"]["interventions"], measure="delta", **wanted)
    assert {r["method"]: r["value"] for r in records} == {"attention": approx(0.8), "shapley": None}
    share = one(summary, "interventions", method="shapley", measure="share_target", **wanted)
    assert share["chance"] == 0.5


def test_a_box_that_leaves_no_context_adds_no_delta(tmp_path):
    whole = [described(i, ALONE, [0.9, 0.1, 0], hidden=CONTEXT) for i in range(20)]
    summary = summarise({"run": [save_run(tmp_path / "whole", whole)]})
    assert {finding["verdict"] for finding in summary["findings"]} == {"not testable"}
    summary = summarise({"run": [save_run(tmp_path / "mixed", [*whole, described(20, WORDS)])]})
    delta = one(summary, "shares", method="attention", group="decoder", measure="delta")
    assert (delta["value"], delta["samples"]) == (approx(0.3), 2)


def test_one_speaker_in_one_style_cannot_test_the_location(tmp_path):
    model = {"fingerprint": "same", "speaker_fingerprint": "same"}
    groups = {
        name: [save_run(tmp_path / name, [described(i) for i in range(20)], name, model)]
        for name in ("refcoco", "refcoco+")
    }
    found = matching(summarise(groups)["findings"], finding="location")
    assert verdicts(found) == {("location", "not testable")}


def test_a_layer_that_reaches_no_partition_adds_no_zero_to_a_mean(tmp_path):
    words = [Said("dog", [[[1, 0, 0]], [[0.8, 0, 0.2]]]), Said("toy", [[[1, 0, 0]], [[0, 0, 0]]])]
    summary = summarise({"run": [save_run(tmp_path, [described(0, words)])]})
    found = one(summary, "layers", side="decoder", layer=1, measure="share_target")
    assert (found["value"], found["samples"]) == (approx(0.8), 1)


def test_objects_on_the_target_stand_apart_from_the_context(tmp_path):
    objects = [{"ann_id": n, "bbox": [12, 12, 5, 5], "category": "tie"} for n in (7, 8)]
    item = described(0, WORDS, objects=objects)
    beside, upon = (Effect(np.full(2, size), None, 0.1) for size in (0.5, 4.0))
    item.descriptions[0].regions = {"0": beside, "1": replace(upon, on_target=True)}
    run = save_run(tmp_path, [item])
    run.info.object_effects = True
    pq.write_table(objects_table([item]), tmp_path / "objects.parquet")
    records = matching(summarise({"run": [run]})["tables"]["object_effects"], measure="effect")
    effects = {record["objects"]: record["value"] for record in records}
    assert effects == {"all": 1, "other": 1, "not named": 1, "tie": 1, "on the target": 8}


def test_an_effect_that_an_earlier_release_never_measured_is_no_number(thaw):
    folder = thaw("bac094a") / "conditions"
    saved = pd.read_parquet(folder / "objects.parquet")
    within = saved["object"] == 0
    saved.loc[within, ["area", "effect"]] = 0  # as it wrote an object within the target's box
    saved.to_parquet(folder / "objects.parquet")
    assert load_analysis(folder).objects["effect"].isna().tolist() == within.tolist()


def test_without_spacys_model_only_what_needs_nouns_is_unavailable(
    refexp, untrained_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr("modeling_reg.text.roles._is_present", lambda name: False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    data = ("--data", "scenes:20", "--limit", 2, "--expressions", "references", "--no-images")
    done = refexp("analyze", *data, "--model", untrained_folder, "--output", tmp_path / "out")
    assert done.status == 0
    summary = json.loads((tmp_path / "out/summary.json").read_bytes())
    expected = {("target_bias", "too few data"), ("head_nouns", "not testable")}
    assert verdicts(summary["findings"]) == expected
    assert summary["tables"]["word_classes"] and not summary["tables"]["parts_of_speech"]
    for text in (done.said, (tmp_path / "out/report.html").read_text(encoding="utf-8")):
        assert "python -m spacy download en_core_web_sm" in text
