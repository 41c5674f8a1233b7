"""Shapley values in an analysis: they lead, have a null of their own, and noise is called so."""

import html
import json
import re

import pandas as pd
import pytest
from pytest import approx

from modeling_reg.analysis.summary import summarise
from tests.analysis.handmade import Said, described, matching, one, save_run

LOOKING = [0.1, 0.1, 0.8]
DOG = Said("dog", LOOKING, "head", [3, 0, 2])  # Δ is 0.2
THE = Said("the", LOOKING, signed=[0.001, 0.001, -0.028])  # 93% of next to nothing


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def test_chance_is_an_equal_share_whatever_the_token_counts(tmp_path):
    # Four tokens of the target against one of the context, which gives attention a chance Δ of 0.6.
    items = [described(i, [DOG], hidden=[7, 8, 9]) for i in range(20)]
    summary = summarise({"run": [save_run(tmp_path, items)]})
    for table in ("shares", "word_classes", "parts_of_speech"):
        records = matching(summary["tables"][table], method="shapley")
        records = [r for r in records if r["measure"].startswith(("share_", "delta"))]
        assert {round(record["chance"], 3) for record in records} == {0.333, 0}
    (bias,) = matching(summary["findings"], finding="target_bias", method="shapley")
    assert (bias["value"], bias["chance"], bias["verdict"]) == (approx(0.2), 0, "holds")
    attention = one(summary, "shares", method="attention", group="decoder", measure="delta")
    assert attention["chance"] == approx(0.6)


def test_the_location_finding_does_not_divide_shapley_values_by_token_counts(tmp_path):
    groups = {}
    for name, signed in (("refcoco", [1, 2, 1]), ("refcoco+", [2, 1, 2])):
        items = [described(i, [Said("dog", LOOKING, signed=signed)]) for i in range(20)]
        groups[name] = [save_run(tmp_path / name, items, name)]
    (found,) = matching(summarise(groups)["findings"], finding="location", method="shapley")
    assert (found["value"], found["chance"]) == approx((0.5 - 0.2, 0))


def test_a_verdict_that_rests_on_hardly_affected_words_says_so(tmp_path):
    def summary_of(words):
        run = save_run(tmp_path / str(len(words)), [described(i, words) for i in range(20)])
        summary = summarise({"run": [run]})
        return summary, matching(summary["findings"], finding="target_bias", method="shapley")[0]

    summary, bias = summary_of([THE, THE, THE, DOG])
    assert bias["verdict"] == "reversed"
    assert "it goes the other way for the words that the picture affects" in bias["caveats"]
    records = matching(summary["tables"]["dependence"], group="decoder")
    found = {record["measure"]: record["value"] for record in records}
    expected = {"hardly_affected": 0.75, "delta": 0.2, "baseline": -6, "disagree": 1}
    assert {name: found[name] for name in expected} == approx(expected)
    _, bias = summary_of([THE])
    assert bias["caveats"] == ["all of it comes from words that the picture hardly affects"]


@pytest.mark.parametrize("words", [[THE, DOG], [THE]])
def test_page_and_terminal_lead_with_what_the_words_depended_on(refexp, tmp_path, words):
    save_run(tmp_path / "run", [described(i, words) for i in range(20)])  # attention is first here
    said = refexp("report", tmp_path / "run", "--output", tmp_path / "out").said
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8").partition("<body>")[2]
    opening, whole = text_of(page.partition("<nav")[0]), text_of(page)
    for text in (said, opening):
        assert 0 <= text.index("depended on (shapley)") < text.index("looked (attention)")
        assert f"The picture hardly affects 20 of {20 * len(words)} words" in text
        disagreement = "depended most on the target, but the model looked most at the context"
        assert (disagreement in text) == (DOG in words)
    assert "the hardly affected" in opening
    assert "the picture hardly affects it baseline −0.97" in whole
    assert ("context +2.00 baseline −6.00 The measures disagree" in whole) == (DOG in words)
    gallery = text_of(page.partition('id="gallery"')[2].partition("</section>")[0])
    assert "93%" not in opening + gallery


def test_verdicts_of_the_two_measures_stand_together_and_are_said_to_differ(refexp, tmp_path):
    save_run(tmp_path / "run", [described(i, [DOG]) for i in range(20)])
    refexp("report", tmp_path / "run", "--output", tmp_path / "out")
    text = text_of((tmp_path / "out/report.html").read_text(encoding="utf-8"))
    assert re.search("depended on: yes .* looked: no, the opposite .* measures disagree\\.", text)


def test_attention_alone_is_never_worded_as_a_cause(refexp, tmp_path):
    objects = [{"ann_id": 9, "bbox": [50, 50, 40, 40], "category": "dog"}]
    save_run(tmp_path / "run", [described(i, objects=objects) for i in range(20)])
    said = refexp("report", tmp_path / "run", "--output", tmp_path / "out").said
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    text = said + text_of(page.partition("<body>")[2].partition("<script")[0])
    text = text.replace("need not be what a word depended on", "")
    assert "Where the model looked" in text
    assert re.findall(r"came from|dr[ae]ws? (?:\d+% )?on|depended|traced to|\bused\b", text) == []


def test_an_earlier_releases_folder_is_redrawn_with_that_null(refexp, thaw, tmp_path):
    folder = thaw("bac094a") / "analysis"
    assert refexp("report", folder, "--output", tmp_path / "out").status == 0
    summary = json.loads((tmp_path / "out/summary.json").read_bytes())
    words = pd.read_parquet(folder / "words.parquet").query("method == 'shapley'")
    signed = words.filter(like="signed_")
    wanted = {"method": "shapley", "group": "decoder"}
    share = one(summary, "shares", measure="share_location", **wanted)
    assert (share["value"], share["chance"]) == approx((words["share_location"].mean(), 1 / 3))
    rest = (words["log_prob"] - signed.sum(axis=1))[signed.abs().sum(axis=1) >= 0.1].mean()
    baseline = one(summary, "dependence", measure="baseline", **wanted)
    assert baseline["value"] == approx(rest, abs=1e-5)
