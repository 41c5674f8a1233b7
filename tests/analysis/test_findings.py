from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from modeling_reg.analysis.summary import summarise
from tests.analysis.handmade import Said, described, matching, one, save_run


def verdicts(summary, finding):
    return {r["side"]: r["verdict"] for r in matching(summary["findings"], finding=finding)}


@pytest.mark.parametrize(
    ("targets", "hidden", "expected"),
    [
        ([0.7] * 20, [], "holds"),
        ([0.3] * 20, [], "reversed"),
        ([0.1, 0.9] * 10, [], "not shown"),
        ([0.5] * 20, [], "not shown"),
        ([0.7] * 20, [7, 8, 9], "not beyond chance"),  # Δ is 0.4, but the box's shape gives 0.6
        ([0.8] * 20, [7, 8, 9], "not beyond chance"),  # exactly chance
        ([0.7] * 3, [], "too few data"),
    ],
)
def test_target_bias_must_clear_zero_and_chance(tmp_path, targets, hidden, expected):
    items = [described(i, encoder=[t, 0, 1 - t], hidden=hidden) for i, t in enumerate(targets)]
    summary = summarise({"run": [save_run(tmp_path, items)]})
    assert verdicts(summary, "target_bias")["encoder"] == expected


def test_the_head_noun_finding_needs_subordinate_nouns(tmp_path):
    both = save_run(tmp_path / "a", [described(i) for i in range(20)])
    assert verdicts(summarise({"run": [both]}), "head_nouns") == {"decoder": "holds"}
    items = [described(i, [Said("dog", [1, 0, 0], "head")]) for i in range(20)]
    summary = summarise({"run": [save_run(tmp_path / "b", items)]})
    assert verdicts(summary, "head_nouns") == {"decoder": "too few data"}


LOCATIONS = np.random.default_rng(0).uniform(0.1, 0.6, size=30)


def located(objects, shift=0.0, **changes):
    """Each object has its own location share. Its `ref_id` is its place in `objects`."""
    items = []
    for index, number in enumerate(objects):
        location = LOCATIONS[number] + shift
        shares = [0.9 - location, location, 0.1]
        ids = {"image_id": number, "ann_id": 100 + number}
        items.append(described(index, [Said("dog", shares)], shares, **ids | changes))
    return items


def location_difference(summary):
    return one(summary, "differences", group="decoder", measure="share_location")


def test_the_location_finding_pairs_objects_by_ann_id_whatever_the_order_of_labels(tmp_path):
    plain = save_run(tmp_path / "a", located(range(25), 0.02), "refcoco")
    plus = save_run(tmp_path / "b", located(range(29, 4, -1)), "refcoco+")
    summary = summarise({"plus": [plus], "plain": [plain]})
    difference = location_difference(summary)
    assert (difference["label"], difference["shared_objects"]) == ("plain", 20)
    assert [difference[key] for key in ("value", "low", "high")] == approx([0.02] * 3, abs=1e-6)
    assert verdicts(summary, "location") == {"encoder": "holds", "decoder": "holds"}
    assert any("20 objects are in all" in warning for warning in summary["warnings"])
    assert not matching(summary["tables"]["differences"], measure="cider")


def test_one_models_styles_are_compared_in_the_decoder_alone(tmp_path):
    model = {"fingerprint": "same"}
    plain = save_run(tmp_path / "a", located(range(20)), "refcoco", model, style="refcoco")
    plus = save_run(tmp_path / "b", located(range(20), 0.02), "refcoco", model, style="refcoco+")
    assert verdicts(summarise({"a": [plain], "b": [plus]}), "location") == {"decoder": "reversed"}


def test_unrelated_objects_with_the_same_ids_are_not_paired(tmp_path):
    first = save_run(tmp_path / "a", located(range(9)))
    second = save_run(tmp_path / "b", located(range(9), bbox=[50, 50, 20, 20]))
    assert location_difference(summarise({"a": [first], "b": [second]}))["shared_objects"] == 0


def test_seeds_give_a_mean_and_sd_and_a_difference_of_means(tmp_path):
    runs = [
        save_run(tmp_path / str(shift), located(range(9), shift)) for shift in (0, 0.1, 0.2, 0.3)
    ]
    summary = summarise({"single": runs[:1], "seeds": runs[1:]})
    seeds = one(summary, "shares", label="seeds", group="encoder", measure="share_location")
    assert (seeds["value"], seeds["sd"]) == approx((LOCATIONS[:9].mean() + 0.2, 0.1))
    assert seeds["runs"] == 3
    assert location_difference(summary)["value"] == approx(0.2)
    assert one(summary, "differences", measure="bleu1")["value"] == 0
    (warning,) = summary["warnings"]
    assert "All of this rests on 9 photographs" in warning


def test_a_runs_figures_do_not_depend_on_what_it_is_joined_with(tmp_path):
    first = save_run(tmp_path / "a", located(range(9)))
    joined = summarise({"a": [first], "b": [save_run(tmp_path / "b", located(range(5, 20)))]})
    assert (
        matching(joined["tables"]["shares"], label="a")
        == summarise({"a": [first]})["tables"]["shares"]
    )


def test_runs_that_differ_in_protocol_or_are_not_seeds_are_warned_of(tmp_path):
    first = save_run(tmp_path / "a", [described(0)], "refcoco", model={"fingerprint": "x"})
    second = save_run(
        tmp_path / "b", [described(0)], "refcoco+", model={"fingerprint": "x"}, protocol="original"
    )
    text = "\n".join(summarise({"both": [first, second]})["warnings"])
    assert "differ in protocol: default against original" in text
    assert "differ in dataset: refcoco against refcoco+" in text
    assert "same model" in text
    assert "padding queries" in text


def test_a_model_trained_on_padding_is_not_warned_of_but_seen_images_are(tmp_path):
    items = [replace(described(i, image_id=i // 2), in_training=i < 2) for i in range(6)]
    run = save_run(tmp_path, items, model={"training_protocol": "original"}, protocol="original")
    _, warning = summarise({"run": [run]})["warnings"]  # the first is of few photographs
    assert "1 of the 3 images analysed (2 of 6 referents)" in warning
