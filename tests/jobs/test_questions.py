"""`analyze()` and `load_analysis()`: conditions, parts and objects, from Python as from flags."""

import csv
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from dataset_scripts import load_referents
from dataset_scripts.builtin.scenes import scene_referents
from modeling_reg import InputError, analyze, load_analysis, load_pipeline
from modeling_reg.analysis.breakdown import parts_by_value
from modeling_reg.analysis.tidy import naming_words
from modeling_reg.attribution.result import Word
from modeling_reg.jobs.conditions import parse_conditions
from modeling_reg.model.backbone import ConvBackbone
from modeling_reg.speakers.vlm.tower import Tower
from modeling_reg.text.roles import WordTag
from tests.speakers.vlm import tiny

QUICK = {"meteor": False, "max_new_tokens": 4, "no_images": True}
SCENES = {"split": "val", "limit": 4} | QUICK
BY = [
    "Kind of thing",
    "size_target",
    "category",
    "box_size",
    "distractors",
    "word-position",
    "word-class",
]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    with (folder / "boxes.csv").open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", *"xywh", "sentence", "category", "Kind of thing", "size_target"])
        for index, row in enumerate(list(scene_referents("test"))[::4][:24]):
            (folder / f"{index}.png").write_bytes(row["image"]["bytes"])
            kind = ["<b>one</b>", "=two", "=two", ""][index % 4]
            rows.writerow(
                [f"{index}.png", *row["bbox"], row["sentences"][0], row["category"], kind, index]
            )
    return folder / "boxes.csv"


@pytest.fixture(scope="module")
def breakdown_records(table, untrained_folder):
    asked = {"by": BY, "hide": "context", "expressions": "references", "faithfulness": True}
    return analyze(table, model=untrained_folder, output=table.parent / "out", **asked, **QUICK)


def test_a_part_has_the_mean_of_its_own_words(breakdown_records):
    words = breakdown_records.words.query("method == 'attention'")
    words = words.merge(breakdown_records.referents, on="referent", suffixes=("", "_"))
    masks = {
        ("Kind of thing", "=two"): words["Kind of thing"] == "=two",
        ("Kind of thing", "(none)"): words["Kind of thing"].isna(),
        ("size_target", "0 to 5"): words["referent"] < 6,
        ("category", "circle"): words["category"] == "circle",
        ("box-size", "under 5%"): words["bbox"].str[2] ** 2 < 0.05 * 96**2,
        ("distractors", "(none)"): words["referent"] >= 0,
        ("word-position", "4 or later"): (words["position"] > 2) & ~words["is_end"],
        ("word-class", "location"): words["position"] == 0,
    }
    saved = (
        breakdown_records.tables["by"]
        .query("group == 'decoder' and method == 'attention'")
        .set_index(["table", "measure", "by", "part"])
    )
    for key, mask in masks.items():
        for table, measure in (("shares", "share_location"), ("faithfulness", "faithfulness")):
            (found,) = saved.loc[[(table, measure, *key)], "value"]
            assert found == approx(words.loc[mask, measure].mean(), abs=1e-6), key
    assert breakdown_records.referents["column_size_target"].tolist() == [str(n) for n in range(24)]
    page = (breakdown_records.folder / "report.html").read_text(encoding="utf-8")
    assert ("&lt;b&gt;one" in page, "<b>one" in page) == (True, False)
    assert ",'=two," in (
        breakdown_records.folder / "tables/by_kind_of_thing_findings.csv"
    ).read_text("utf-8")


def test_conditions_are_split_by_words_too(breakdown_records):
    rows = breakdown_records.by("word-position", "interventions")
    assert "log_prob" not in set(rows["measure"])
    rows = rows.query("method == 'attention'")
    (found,) = rows.query("part == '1' and kind == 'change' and measure == 'share_target'")["value"]
    with_, without = (
        own.query("position == 0 and method == 'attention'")["share_target"].mean()
        for own in (breakdown_records.under("hide context", "words"), breakdown_records.words)
    )
    assert found == approx(with_ - without, abs=1e-6)


def test_python_splits_by_any_values_and_sets_a_part_against_the_rest(breakdown_records):
    is_round = breakdown_records.referents.category == "circle"
    found = breakdown_records.by(is_round[::-1]).query(
        "finding == 'target_bias' and side == 'encoder'"
    )
    means = breakdown_records.encoder.groupby(is_round)["delta"].mean()
    own = found.set_index("part").loc["True"]
    assert (own["value"], own["over_rest"]) == approx(
        (means[True], means[True] - means[False]), abs=1e-6
    )
    assert own["verdict"] == "too few data"
    with pytest.raises(InputError, match="each of the 24 referents"):
        breakdown_records.by(breakdown_records.words.is_end)
    with pytest.raises(InputError, match="Choose from: Kind of thing, size_target, category"):
        breakdown_records.by("colour")


@pytest.mark.parametrize(
    ("values", "parts"),
    [
        (["10", "9", "007", "9"], ["007", "9", "10"]),
        (["b", "a", "b", None], ["b", "a", "(none)"]),
        ([None, None], ["(none)"]),
        ([f"n{i:02}" for i in range(23)], [*(f"n{i:02}" for i in range(20)), "(rarer values)"]),
        (range(12), ["0 to 2", "3 to 5", "6 to 8", "9 to 11"]),
    ],
)
def test_every_referent_is_in_exactly_one_part(values, parts):
    found, rows = parts_by_value(pd.Series(values)), pd.DataFrame({"referent": range(len(values))})
    assert list(found) == parts
    assert (sum(test(rows) for test in found.values()) == 1).all()


def test_report_splits_a_saved_run_and_says_what_an_old_one_lacks(
    refexp, breakdown_records, frozen, tmp_path
):
    assert not refexp(
        "report", frozen / "analysis", "--by", "category", "--output", tmp_path / "r"
    ).status
    joined = load_analysis(tmp_path / "r")
    assert set(joined.tables["by"]["part"]) == set(
        load_analysis(frozen / "analysis").referents.category
    )
    with pytest.raises(InputError, match="joined report"):
        _ = joined.words
    old = refexp("report", frozen / "analysis", "--by", "box-size", "--output", tmp_path / "s")
    assert "Analyse again" in old.said


def test_a_released_analysis_loads_without_torch(frozen):
    program = (
        "import sys; from modeling_reg import load_analysis; a = load_analysis(sys.argv[1]); "
        "print(len(a.words), len(a.shares), 'bias' in a._repr_html_(), 'torch' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", program, frozen / "analysis"], text=True)
    summary = json.loads((frozen / "analysis/summary.json").read_bytes())
    counts = (
        len(pd.read_parquet(frozen / "analysis/words.parquet")),
        len(summary["tables"]["shares"]),
    )
    assert said.split() == [*map(str, counts), "True", "False"]


def test_each_condition_says_what_a_run_of_its_own_would(refexp, scenes_folder, tmp_path):
    conditions = ["decoding=es lambda=0,1", {"noise": {"target": 1}, "hide": "location"}]
    ours = analyze(
        "scenes:200", model=scenes_folder, output=tmp_path / "a", conditions=conditions, **SCENES
    )
    rows, pipe = (
        load_referents("scenes:200", split="val", limit=4),
        load_pipeline(scenes_folder, max_new_tokens=4),
    )
    for name, options in {
        "decoding es, lambda 0": {"decoding": "es", "lam": 0},
        "decoding es, lambda 1": {},
        "target noise 1.0, hide location": {"noise": {"target": 1}, "hide": "location"},
    }.items():
        results, saved = pipe(rows, **options), ours.under(name)
        assert saved["expression"].tolist() == [own["expression"] for own in results]
        assert saved["log_prob"].tolist() == approx([own["log_prob"] for own in results], abs=1e-4)
    changes = ours.interventions.query("kind == 'change' and measure == 'log_prob'")["value"]
    assert [abs(own) > 1e-3 for own in changes] == [True, False, True]
    assert (ours.folder / "figures/sweep_lambda.pdf").exists()
    flags = [
        "--condition",
        conditions[0],
        "--condition",
        "noise=target=1 hide=location",
        "--no-meteor",
    ]
    flags += ["--split", "val", "--limit", 4, "--max-new-tokens", 4, "--no-images"]
    refexp(
        "analyze",
        "--data",
        "scenes:200",
        "--model",
        scenes_folder,
        *flags,
        "--output",
        tmp_path / "b",
    )
    assert load_analysis(tmp_path / "b").summary == ours.summary


def test_a_sweep_looks_at_each_distinct_view_once(untrained_folder, tmp_path, monkeypatch):
    views, look = [], ConvBackbone.feature_map
    monkeypatch.setattr(
        ConvBackbone, "feature_map", lambda s, p: views.append(len(p)) or look(s, p)
    )
    asked = {
        "noise": {"target": np.linspace(0.2, 1, 5)},
        "hide": ["target", ["location", "context"]],
    }
    found = analyze("scenes:200", model=untrained_folder, output=tmp_path / "a", **asked, **SCENES)
    assert 4 * 5 < sum(views) <= 4 * (2 + 5)
    assert found.under("hide location+context", "words")["share_target"].eq(1).all()


def test_a_prompted_model_takes_prompts_as_conditions_in_both_orders(tmp_path, monkeypatch):
    views, compute = [], Tower._compute
    monkeypatch.setattr(Tower, "_compute", lambda s, own: views.append(1) or compute(s, own))
    model = {"model": tiny.folder("idefics3"), "processor_options": {"do_image_splitting": False}}
    prompt, asked = (
        "At {location}, {image} name it.",
        SCENES | {"limit": 2, "expressions": "references"},
    )
    asked |= {"noise": "target=0.5,1", "condition": {"prompt": prompt}, "by": "word-position"}
    asked |= {"method": "attention"}  # Shapley values repaint a whole picture, and look again
    found = analyze("scenes:200", output=tmp_path / "a", **model, **asked)
    assert 2 * 2 < len(views) <= 2 * (2 + 2) + 1  # and one photograph, which both boxes are in
    row = load_referents("scenes:200", split="val", limit=1)[0]
    pipe = load_pipeline(**model, prompt=prompt)
    expected = np.mean(
        [pipe(row | {"expression": text})[0]["log_prob"] for text in row["sentences"]]
    )
    assert found.under(f"prompt {prompt}")["log_prob"][0] == approx(expected, abs=1e-4)
    assert found.interventions["label"].nunique() == found.tables["by"]["label"].nunique() == 2
    with pytest.raises(InputError, match="cannot be paired"):
        analyze(
            "scenes:200", output=tmp_path / "b", **model, condition={"prompt": "{target}"}, **SCENES
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"condition": "beam"}, "cannot be beam"),
        ({"condition": "lambda=0.5"}, "does not apply to greedy"),
        ({"condition": "decoding=es lambda=much"}, "Give a number"),
        ({"condition": "decoding=beam", "expressions": "references"}, "generates nothing"),
        ({"condition": {"prompt": "marked"}}, "takes none"),
        ({"condition": "style=refcoco"}, "style"),
        ({"by": "colour"}, "no such column"),
        ({"methods": "norm"}, "Did you mean method"),
        ({"limit": "many"}, "whole number"),
    ],
)
def test_a_bad_option_is_refused_and_leaves_nothing(untrained_folder, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        analyze("scenes:200", model=untrained_folder, output=tmp_path / "a", **SCENES | options)
    assert not list(tmp_path.iterdir())


def test_several_values_multiply_and_only_numbers_make_a_curve():
    found = parse_conditions([], {}, ["decoding=es,rerank lambda=0.2,0.4", "decoding=beam,rsa"])
    assert [own.sweep for own in found] == [
        *(
            (f"decoding {name}", "lambda", level)
            for name in ("es", "rerank")
            for level in (0.2, 0.4)
        ),
        *[None] * 2,
    ]


def test_the_objects_effects_are_the_pipelines_and_a_named_one_leads(
    scenes_folder, tmp_path, table
):
    asked = SCENES | {"expressions": "references", "object_effects": True, "region_controls": 1}
    found = analyze("scenes:200", model=scenes_folder, output=tmp_path / "a", **asked)
    row = load_referents("scenes:200", split="val", limit=1)[0]
    neighbour = row["ann_id"] + 4
    item = row | {"expression": row["sentences"][1], "regions": {"it": neighbour}}
    expected = load_pipeline(scenes_folder)(item, region_controls=1).to_frame()
    saved = found.objects.query(f"referent == 0 and sentence == 1 and ann_id == {neighbour}")
    np.testing.assert_allclose(
        saved[["effect", "control"]], expected[["effect_it", "control_it"]], atol=1e-4
    )
    assert saved["names_it"].tolist() == [False] * 6 + [True, False]
    means = found.object_effects.query("measure == 'effect'").set_index("objects")["value"]
    sums = found.objects.groupby(["is_named", "referent", "sentence", "object"])["effect"].sum()
    assert (means["named"], means["not named"]) == approx(
        (sums[True].mean(), sums[False].mean()), abs=1e-5
    )
    assert means["named"] > means["not named"]
    parts = found.by("distractors", "context_objects")
    assert set(parts["by"]) == {"distractors"}
    assert set(parts["region_by"]) == {"kind", "position", "category"}
    assert "28 of 28 context objects have no outline" in " ".join(found.warnings)
    with pytest.raises(InputError, match="the data lists none"):
        analyze(table, model=scenes_folder, output=tmp_path / "b", object_effects=True)


@pytest.mark.parametrize(
    ("text", "category", "is_rival", "expected"),
    [
        ("man* with two dogs+", "dog", False, [3]),
        ("man* with a dog+", "person", True, []),
        ("guy* behind the woman+", "person", True, [3]),
        ("baby* girl* on sofa+", "person", True, []),
        ("cat* on orange couch+", "orange", False, []),
        ("bowl* by the orange+", "orange", False, [3]),
        ("dog* on sofa+", None, True, []),
    ],
)
def test_an_object_is_named_by_a_word_that_is_not_the_targets(text, category, is_rival, expected):
    words = [Word(own.rstrip("*+"), 0, 0, 0) for own in text.split()]
    tags = [
        WordTag("X", {"*": "head", "+": "subordinate"}.get(w[-1], "other")) for w in text.split()
    ]
    assert naming_words(category, is_rival, words, tags) == expected
