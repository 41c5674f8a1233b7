"""Effects planted in known places, and none at all."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.findings import FEWEST_IMAGES, claims, judged
from modeling_reg.analysis.statistic import means, record
from modeling_reg.analysis.summary import summarise
from modeling_reg.report import write
from tests.analysis.handmade import Said, described, matching, one, save_run

SPLITS = ("val", "testA", "testB")
ROLES = ("head", "other", "subordinate", "other")


def planted(effect, count=75, measure="delta", seed=0):
    """`effect(split, position, word)` is a word's Δ, or its location's share less 0.4."""
    random, items = np.random.default_rng(seed), []
    for index in range(count):
        split, words = SPLITS[index % 3], []
        for position, role in enumerate(ROLES):
            text = "shirt" if position == 2 and index % 4 else f"w{index}x{position}"
            size = effect(split, position, text) + random.normal(0, 0.04)
            target, location = (0.3 + 0.3 * size, 0.4) if measure == "delta" else (0.1, 0.4 + size)
            words.append(Said(text, [target, location, 1 - target - location], role))
        items.append(described(index, words, split=split))
    return items


def finding(summary, name="target_bias", **fields):
    return matching(summary["findings"], finding=name, side="decoder", **fields)[0]


@pytest.mark.parametrize(
    ("name", "effect", "caveats"),
    [
        ("target_bias", lambda s, p, w: 0.4, []),
        ("target_bias", lambda s, p, w: 0.6 * (p == 0), ["most of it comes from first words"]),
        (
            "target_bias",
            lambda s, p, w: 0.6 * (s == "testA") + 0.01,
            ["most of it comes from the split testA"],
        ),
        (
            "target_bias",
            lambda s, p, w: -0.1 if s == "testB" else 0.4,
            ["it goes the other way in testB"],
        ),
        ("head_nouns", lambda s, p, w: 0.5 * (p == 0), []),
        (
            "head_nouns",
            lambda s, p, w: -0.5 * (w == "shirt"),
            ["most of it comes from the subordinate noun “shirt”"],
        ),
    ],
)
def test_a_verdict_names_where_its_effect_was_planted(tmp_path, name, effect, caveats):
    found = finding(summarise({"run": [save_run(tmp_path, planted(effect))]}), name)
    assert (found["verdict"], found["caveats"]) == ("holds", caveats)


def test_splits_that_cancel_each_other_are_not_passed_over(tmp_path):
    items = planted(lambda split, *_: {"testA": 0.4, "testB": -0.4}.get(split, 0.02))
    found = finding(summarise({"run": [save_run(tmp_path, items)]}))
    assert found["statement"] == "not shown; it goes the other way in testB"


def test_the_report_names_a_location_effect_that_lies_in_first_words(tmp_path):
    effects = {"refcoco": lambda s, p, w: 0.3 * (p == 0), "refcoco+": lambda s, p, w: 0}
    groups = {
        name: [save_run(tmp_path / name, planted(effect, measure="location", seed=len(name)), name)]
        for name, effect in effects.items()
    }
    summary = write.write_report(groups, tmp_path, {})
    said = "holds, but most of it comes from first words"
    assert finding(summary, "location")["statement"] == said
    assert said in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert said[11:] in (tmp_path / "tables/findings.csv").read_text(encoding="utf-8")
    parts = matching(summary["tables"]["firmness"], finding="location", side="decoder")
    parts = {own["part"]: own for own in parts}
    assert list(parts) == ["first words", "later words", *SPLITS, "without “shirt”"]
    # α-norm of a location of 2 tokens in 10, with a share of 0.7 less with one of 0.4.
    assert parts["first words"]["value"] == approx(1.4 / 1.7 - 0.8 / 1.4, abs=0.02)
    assert parts["later words"]["value"] == approx(0, abs=0.02)
    whole = one(summary, "differences", group="decoder", measure="norm_location")
    assert finding(summary, "location")["low"] == approx(whole["low"], abs=1e-12)


def test_a_method_that_finds_the_opposite_is_named(tmp_path):
    items, others = (planted(lambda *_, size=size: size, 30) for size in (0.4, -0.4))
    for item, other in zip(items, others, strict=True):
        item.descriptions[0].attributions["norm"] = other.descriptions[0].attributions["attention"]
    summary = summarise({"run": [save_run(tmp_path, items)]})
    said = finding(summary, method="attention")["statement"]
    assert said == "holds, but it goes the other way under norm"


@pytest.mark.parametrize(("images", "verdict"), [(19, "too few data"), (20, "holds")])
def test_many_words_in_few_images_get_no_verdict(tmp_path, images, verdict):
    items = [described(index, image_id=index % images) for index in range(60)]
    found = finding(summarise({"run": [save_run(tmp_path, items)]}))
    assert (found["verdict"], found["images"]) == (verdict, images)


def test_on_shuffled_data_few_verdicts_hold_at_the_fewest_images(tmp_path):
    """Target and context change places at random for each image, and nouns' roles likewise."""
    run, random = save_run(tmp_path, planted(lambda *_: 0, FEWEST_IMAGES)), np.random.default_rng(0)
    words, tested, holds = run.samples("decoder", "attention"), list(claims({"run": [run]}))[1:], 0
    owners = words.rows["referent"].to_numpy()
    for _ in range(200):
        sizes = random.beta(2, 2, len(owners)) * random.choice([-1, 1], FEWEST_IMAGES)[owners]
        shares = np.stack([1 + sizes, np.ones_like(sizes), 1 - sizes], axis=1) / 3
        run._samples["decoder", "attention"] = replace(words, shares=shares)
        holds += sum(judged(claim.seeds())["verdict"] == "holds" for claim in tested)
    assert 0 < holds <= 0.05 * 200 * len(tested)


def test_the_interval_of_seeds_is_students_where_images_do_not_differ():
    images, levels = np.arange(30), [0.2, 0.5, 0.35]
    seeds = [means(Bootstrap(images), images, {"x": np.full(30, own)})["x"] for own in levels]
    found = record(seeds)
    expected = stats.t.interval(0.95, 2, np.mean(levels), stats.sem(levels))
    assert (found["low"], found["high"]) == approx(expected, abs=0.01)


def test_one_lucky_seed_makes_no_finding_but_styles_of_the_same_seeds_are_paired(tmp_path):
    def seeds(name, sizes, measure):
        items = [planted(lambda *_, own=own: own, 24, measure) for own in sizes]
        return [
            save_run(tmp_path / f"{name}{n}", own, name, {"fingerprint": str(n)})
            for n, own in enumerate(items)
        ]

    assert finding(summarise({"a": seeds("mine", [0.6, 0, 0], "delta")}))["verdict"] == "not shown"
    levels = np.array([-0.2, 0, 0.2])
    groups = {
        n: seeds(n, levels + gap, "location") for n, gap in (("refcoco", 0.03), ("refcoco+", 0))
    }
    assert finding(summarise(groups), "location")["verdict"] == "holds"


def test_a_label_is_split_as_its_first_seed_was(tmp_path):
    plain, other = (save_run(tmp_path / name, [described(0)]) for name in "ab")
    split = replace(other, view=replace(other.view, by=("category",)))
    assert summarise({"run": [plain, split]})["tables"]["by"] == []
    assert {own["part"] for own in summarise({"run": [split, plain]})["tables"]["by"]} == {"dog"}
