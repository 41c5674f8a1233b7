from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from modeling_reg.analysis.folder import ReportView
from modeling_reg.analysis.summary import summarise
from modeling_reg.metrics.scoring import score
from tests.analysis.handmade import Said, described, matching, one, save_run


def summary_of(run, **view):
    return summarise({"run": [replace(run, view=ReportView(**view))]})


def test_shares_norms_and_deltas_are_the_papers_formulas(tmp_path):
    summary = summary_of(save_run(tmp_path, [described(i) for i in range(6)]))

    def value(group, measure):
        return one(summary, "shares", group=group, measure=measure)["value"]

    assert value("decoder", "share_target") == approx((0.2 + 0.9 + 0.2 + 0.7) / 4)
    assert value("encoder", "norm_location") == approx(0.1 / (0.125 + 0.1 + 0.075))
    assert value("encoder", "delta") == approx(0.25)
    assert value("head_nouns", "delta") == approx(0.8)
    assert value("subordinate_nouns", "delta") == approx(-0.6)
    assert value("head_minus_subordinate", "delta") == approx(1.4)
    # The mean of each word's Δ and α-norm, which is not the Δ or α-norm of the mean shares.
    assert value("decoder", "delta") == approx((0 + 0.8 - 0.6 + 0.75) / 4)
    assert value("decoder", "norm_location") == approx((0.75 + 0 + 0 + 1 / 3) / 4)


def test_chance_is_weighted_as_the_samples_are(tmp_path):
    word = Said("dog", [1, 0, 0])
    items = [described(0, [word]), described(1, [word] * 3, hidden=[7, 8, 9])]  # Δ 0, and 0.6
    summary = summary_of(save_run(tmp_path, items))
    assert one(summary, "shares", group="encoder", measure="delta")["chance"] == approx(0.3)
    decoder = one(summary, "shares", group="decoder", measure="delta")
    assert (decoder["chance"], decoder["excess"]) == approx((0.45, 0.55))
    assert (decoder["samples"], decoder["low"]) == (4, None)


def test_the_end_token_can_be_left_out(tmp_path):
    summary = summary_of(save_run(tmp_path, [described(0)]), end_token=False)
    delta = one(summary, "shares", group="decoder", measure="delta")
    assert (delta["value"], delta["samples"]) == (approx(0.2 / 3), 3)
    assert one(summary, "layers", side="decoder", measure="delta")["value"] == approx(0.2 / 3)
    assert not matching(summary["tables"]["parts_of_speech"], group="END")


def test_splits_are_reported_apart_and_pooled_by_sample(tmp_path):
    items = [described(0, encoder=[1, 0, 0], split="testA")]
    items += [described(i, encoder=[0, 0, 1], split="testB") for i in (1, 2, 3)]
    summary = summary_of(save_run(tmp_path, items))
    deltas = matching(summary["tables"]["shares"], group="encoder", measure="delta")
    assert {r["split"]: r["value"] for r in deltas} == {"pooled": -0.5, "testA": 1, "testB": -1}


@pytest.fixture
def layered(tmp_path):
    """Two decoder layers of two heads; the encoder has one layer."""
    heads = [[[1, 0, 0], [0.6, 0.2, 0.2]], [[0, 0, 1], [0.2, 0.6, 0.2]]]
    return save_run(tmp_path, [described(i, [Said("dog", heads, "head")] * 2) for i in range(3)])


def test_each_layer_and_head_has_its_own_shares(layered):
    summary = summary_of(layered)
    layers = matching(summary["tables"]["layers"], side="decoder", measure="share_target")
    assert {r["layer"]: r["value"] for r in layers} == approx({0: 0.8, 1: 0.1})
    heads = matching(summary["tables"]["heads"], side="decoder", measure="delta")
    expected = {(0, 0): 1, (0, 1): 0.5, (1, 0): -1, (1, 1): 0}
    assert {(r["layer"], r["head"]): r["value"] for r in heads} == approx(expected)


def test_chosen_layers_restrict_the_tables_and_a_side_without_them_keeps_its_own(layered):
    summary = summary_of(layered, layers=(1,))
    assert one(summary, "shares", group="head_nouns", measure="delta")["value"] == approx(-5 / 7)
    category = one(summary, "word_classes", group="category", measure="share_location")
    assert category["value"] == approx(0.3)
    assert one(summary, "shares", group="encoder", measure="delta")["value"] == approx(0.25)
    assert "--layers 1 does not restrict attention (encoder):" in summary["warnings"][1]


def test_word_classes_are_built_in_taken_from_the_data_or_the_users_own(tmp_path):
    words = [Said("Left", [0, 1, 0]), Said("orange", [0.9, 0.1, 0]), Said("wombat", [0.5, 0, 0.5])]
    objects = [{"ann_id": 9, "bbox": [50, 50, 9, 9], "category": "orange"}]
    run = save_run(tmp_path, [described(0, words, category="hairy Wombat", objects=objects)])
    summary = summary_of(run, word_classes={"mine": ["left", "wombat"], "absent": ["x"]})
    found = matching(summary["tables"]["word_classes"], measure="share_target")
    expected = {"location": 0, "colour": 0.9, "category": 0.5, "mine": 0.25}
    assert {r["group"]: r["value"] for r in found} == approx(expected)


def test_a_further_partition_is_reported_and_no_context_means_no_delta(tmp_path):
    sizes = {"target": 4, "scene": 1}
    item = described(0, [Said("dog", [0.5, 0.5], "head")], [0.8, 0.2], sizes)
    summary = summary_of(save_run(tmp_path, [item]))
    scene = one(summary, "shares", group="decoder", measure="norm_scene")
    assert (scene["value"], scene["chance"]) == approx((0.8, 0.5))
    assert not matching(summary["tables"]["shares"], measure="delta")
    assert summary["findings"] == summary["tables"]["context_objects"] == []


def test_an_intervention_is_rescored_and_its_shift_is_paired(tmp_path):
    targets = np.random.default_rng(0).uniform(0.2, 0.7, size=12)
    before = [described(i, [Said("dog", [t, 0, 1 - t])]) for i, t in enumerate(targets)]
    after = [
        described(i, [Said("dog" if i < 3 else "cat", [t - 0.1, 0, 1.1 - t])])
        for i, t in enumerate(targets)
    ]
    summary = summary_of(save_run(tmp_path, before, conditions=[({"name": "noise"}, after)]))

    def record(kind, measure, **fields):
        names = {"intervention": "noise", "kind": kind, "measure": measure}
        return one(summary, "interventions", **names, **fields)

    shift = record("change", "share_target", group="decoder")
    assert (shift["value"], shift["low"], shift["high"]) == approx((-0.1,) * 3, abs=1e-6)
    assert record("value", "same_expression")["value"] == 0.25
    sentences = [item.referent["sentences"] for item in before]
    scores = score(["dog"] * 3 + ["cat"] * 9, sentences, dataset="", split="", meteor=False)
    assert record("value", "bleu1")["value"] == approx(scores.to_dict()["bleu1"])
    assert record("change", "bleu1")["high"] < 0
