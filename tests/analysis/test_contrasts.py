"""Naming, conditions and parts set against each other, on runs whose every number is planted."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

from modeling_reg import load_analysis
from modeling_reg.analysis.breakdown import Breakdown
from modeling_reg.analysis.comparison import bootstrap_over
from modeling_reg.analysis.folder import ReportView, open_run
from modeling_reg.analysis.summary import contrast_records, summarise
from modeling_reg.core.errors import InputError
from modeling_reg.report.join import join_runs
from modeling_reg.report.sweeps import parse_curves, sweep_figure, sweep_points
from modeling_reg.report.table import SummaryTables
from tests.analysis.handmade import Said, as_format_4, described, matching, save_run


def answer(index, noun, context, role="head", middle=0.5):
    """One word, with the `context`'s Shapley value in nats, and three layers of attention."""
    layers = [[[target, 0, 1 - target]] for target in (0.5, middle, 0.5)]
    word = Said(noun, layers, role, [1 - context, 0, context])
    return described(index, [word], sentences=["the dog"])


def with_columns(folder, **columns):
    table = pq.read_table(folder / "referents.parquet")
    pq.write_table(
        pa.table({name: table[name] for name in table.column_names} | columns),
        folder / "referents.parquet",
    )


def noised(scene, level):
    name, sweep = f"scene {scene}, target noise {level}", [f"scene {scene}", "target noise", level]
    return {"name": name, "noise": [["target", level]], "changes": {"scene": scene}, "sweep": sweep}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Ten dogs. With noise the last six are a couch in their own scene, and in a foreign one the
    last two a giraffe and the first two have no head noun.
    """
    plain = [answer(n, "dog", n / 100) for n in range(10)]
    own = [answer(n, "dog", 0.2) for n in range(4)]
    own += [answer(n, "couch", 0.8, middle=0.2) for n in range(4, 10)]
    foreign = [answer(n, "dog", 0.9, "other") for n in range(2)]
    foreign += [answer(n, "dog" if n < 8 else "giraffe", n / 100 + 0.3) for n in range(2, 10)]
    conditions = [
        (noised("own", 0), plain),
        (noised("own", 1), own),
        (noised("foreign", 1), foreign),
    ]
    run = save_run(tmp_path_factory.mktemp("study"), plain, conditions=conditions)
    for tables in run.folder.rglob("referents.parquet"):
        with_columns(tables.parent, other_categories=[["couch"]] * 10)
    run = replace(open_run(run.folder), view=ReportView(by=("naming",)))
    return run, summarise({"run": [run]})["tables"]


def test_a_conditions_names_are_judged_and_set_against_the_run_and_the_other_scene(study):
    run, tables = study

    def outcome(scene, kind, measure="naming"):
        wanted = {"intervention": f"scene {scene}, target noise 1", "kind": kind}
        (record,) = matching(tables["interventions"], measure=measure, **wanted)
        return record

    assert matching(tables["naming"], measure="naming")[0]["value"] == 100
    assert [outcome("own", kind)["value"] for kind in ("value", "change")] == [40, -60]
    assert outcome("own", "value", "names_scene")["value"] == 60
    assert outcome("foreign", "value", "names_absent")["value"] == 20
    contrast = outcome("foreign", "contrast")
    assert (contrast["value"], contrast["against"]) == (40, "scene own, target noise 1")
    # A resample has none of the four that differ with a probability of 0.6 ** 10.
    assert contrast["p_value"] == approx(2 * 0.6**10, abs=0.01)
    assert "p_value" not in outcome("own", "value")
    assert load_analysis(run.folder).under("scene own, target noise 1")["naming"].sum() == 4


def test_a_change_of_head_nouns_is_of_the_referents_that_have_one_on_both_sides(study):
    wanted = {"intervention": "scene foreign, target noise 1", "kind": "change"}
    (change,) = matching(
        study[1]["interventions"], group="head_nouns", measure="signed_context", **wanted
    )
    assert [change[key] for key in ("low", "value", "high", "samples")] == approx([0.3] * 3 + [8])


def test_right_and_wrong_names_are_those_of_each_condition(study):
    records = matching(study[1]["contrasts"], intervention="scene own, target noise 1")
    records = matching(records, group="head_nouns")
    signed = matching(records, measure="signed_context", against=None)
    assert {r["part"]: r["value"] for r in signed} == approx(
        {"right": 0.2, "wrong": 0.8, "wrong: another object": 0.8}
    )
    gaps = matching(records, part="wrong", against="right", measure="share_target")
    by_layer = {r["layer"]: r["value"] for r in matching(gaps, method="attention")}
    assert by_layer == approx({None: -0.1, "early": 0, "middle": -0.3, "late": 0})
    assert {r["part"] for r in matching(study[1]["contrasts"], intervention="none")} == {"right"}


def test_the_figure_draws_each_runs_and_scenes_values(study):
    run, tables = study
    stats = SummaryTables(tables, run.partitions)
    (points,) = sweep_points({"run": [run]}, stats)[0].values()
    panels = sweep_figure("target noise", points).axes
    drawn = [[[*line.get_ydata()] for line in a.lines if line.get_marker() == "o"] for a in panels]
    assert drawn[0] == [[100, 40], [80]]
    assert drawn[1] == [approx([0.045, 0.56]), approx([0.355])]  # the context's Shapley value
    asked = replace(run, view=ReportView(curves=("names_scene", "listener_accuracy")))
    points, (warning,) = sweep_points({"run": [asked]}, stats)
    assert points["target noise"]["value"].tolist() == [0, 60, 0]
    assert "listener_accuracy is not drawn" in warning


def test_a_sweeps_points_are_all_of_the_same_referents(tmp_path):
    plain = [answer(0, "dog", 0.1), answer(1, "cat", 0.1)]
    conditions = [(noised("own", 0), plain), (noised("foreign", 0), plain[:1])]
    tables = summarise({"run": [save_run(tmp_path, plain, conditions=conditions)]})["tables"]
    assert [r["value"] for r in matching(tables["sweeps"], measure="naming")] == [100, 100]
    values = matching(tables["interventions"], measure="naming", kind="value")
    assert [r["value"] for r in values] == [50, 50, 100]


def test_noise_before_and_after_resizing_never_share_an_axis(tmp_path):
    items = [answer(0, "dog", 0.1)]
    noise = {"name": "target noise 0.5", "noise": [["target", 0.5]]}
    save_run(tmp_path / "old", items, conditions=[(noise, items)])
    swept = noise | {"sweep": ["", "target noise", 0.5]}
    groups = {"new": [save_run(tmp_path / "new", items, conditions=[(swept, items)])]}
    groups["old"] = [as_format_4(tmp_path / "old")]
    points, _ = sweep_points(groups, SummaryTables(summarise(groups)["tables"], ["context"]))
    assert {option: {*zip(p["run"], p["level"], strict=True)} for option, p in points.items()} == {
        "target noise": {("new", 0), ("new", 0.5)},
        "target noise (after resizing)": {("old", 0), ("old", 0.5)},
    }


@pytest.mark.parametrize("text", ["nameing", "share_dog", "attention:signed_target", "alti:delta"])
def test_a_curve_that_cannot_be_drawn_is_refused(text):
    with pytest.raises(InputError, match=f"--curve {text}"):
        parse_curves(text, ["shapley", "attention"], ["target", "context"])


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Eight scenes that differ much. Editing adds 0.05, the nth has n edits, and the 0th none."""
    rows = [(scene, edit) for scene in range(8) for edit in range(scene + 1)]
    items = [
        answer(n, "dog", scene / 10 + 0.05 * (edit > 0)) for n, (scene, edit) in enumerate(rows)
    ]
    folder = save_run(tmp_path_factory.mktemp("versions"), items).folder
    columns = {
        "scene": [f"s{scene}" for scene, _ in rows],
        "version": ["edited" if edit else "original" for _, edit in rows],
        "room": ["kitchen" if scene < 4 else "hall" for scene, _ in rows],
        "file": [f"{n}.jpg" for n in range(len(rows))],
        "source": ["mine"] * len(rows),
    }
    with_columns(folder, **columns)
    summary = json.loads((folder / "summary.json").read_bytes())
    summary["run"]["columns"] = {name: name for name in columns}
    (folder / "summary.json").write_text(json.dumps(summary), encoding="utf-8")
    return open_run(folder)


def test_pairing_finds_the_planted_edit_which_the_scenes_hide(versions):
    def difference(pair):
        run = replace(versions, view=ReportView(pair=pair))
        records = contrast_records({"run": [run]}, Breakdown.named("version", [run]))
        (record,) = matching(records, against="edited", group="decoder", measure="signed_context")
        return record, len(bootstrap_over([run]).images)

    paired, resampled = difference("scene")
    assert [paired[key] for key in ("low", "value", "high")] == approx([-0.05] * 3, abs=1e-6)
    assert (paired["samples"], resampled, paired["p_value"]) == (7, 8, approx(0.002, abs=1e-4))
    unpaired, resampled = difference(None)
    edited = np.average(np.arange(8) / 10, weights=np.arange(8)) + 0.05
    assert (unpaired["value"], resampled) == (approx(0.35 - edited, abs=1e-6), 36)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pair": "scen"}, "--pair scen: the data has no such column. Choose from: scene"),
        ({"pair": "file"}, "no two rows share a value"),
        ({"pair": "source"}, "have the same"),
        ({"pair": "scene", "by": ["room"]}, "never differ in room"),
        ({"curves": ["naming"]}, "no condition gives an option several"),
    ],
)
def test_a_useless_option_is_refused(versions, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        join_runs({"run": [versions.folder]}, tmp_path / "report", **options)
