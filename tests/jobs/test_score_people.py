"""`refexp score --clicks`, on clicks that are made up so that the answers are known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dataset_scripts import load_referents
from modeling_reg.jobs.score_people import accuracy, agreement, among_people, comparison, is_hit


def table(hits, rows=None, participants=0):
    rows = np.arange(len(hits)) if rows is None else np.array(rows)
    columns = {"row": rows, "image_id": rows, "participant": participants, "split": "val"}
    unused = dict.fromkeys(("in_box", "cannot_tell", "chance", "chance_anywhere"), 0)
    return pd.DataFrame({"accuracy": 100.0 * np.array(hits), **columns, **unused})


def test_where_boxes_overlap_the_nearest_centre_has_the_click():
    points = [(5, 5), (69, 50), (71, 50), (99, 5), (101, 5), (50, 50)]
    hits = is_hit(points, (0, 0, 100, 100), [(60, 20, 60, 60), (45, 45, 10, 10)])
    assert hits.tolist() == [True, True, False, True, False, False]


def test_kappas_are_cohens_and_fleisss():
    """Of 50, both find 20 and neither 15. Chance gives 0.5 by Cohen, and 0.505 by Fleiss."""
    first, second = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [20, 5, 10, 15], axis=1)
    result = agreement(table([*first, 1]), pd.Series([*second, np.nan]), 0)
    assert (result["referents"], result["agreement"]["value"]) == (50, pytest.approx(70))
    assert result["kappa"]["value"] == pytest.approx(0.2 / 0.5)
    result = among_people(table([*first, *second, 1], [*range(50), *range(51)]), 0)
    assert (result["referents"], result["kappa"]["value"]) == (50, pytest.approx(0.195 / 0.495))
    assert agreement(table([1] * 9), pd.Series([1] * 9), 0)["kappa"]["value"] is None


def test_intervals_are_binomial_until_participants_differ():
    hits = np.arange(400) % 2
    alike = accuracy(table(hits, participants=np.arange(400) // 20), 0)["accuracy"]
    assert alike["high"] - alike["low"] == pytest.approx(2 * 1.96 * 50 / 400**0.5, rel=0.1)
    unlike = accuracy(table(hits, participants=np.arange(400) % 20), 0)["accuracy"]
    assert unlike["high"] - unlike["low"] == pytest.approx(2 * 2.09 * 50 / 19**0.5, rel=0.1)


def test_a_referent_counts_once_and_a_comparison_is_paired():
    assert accuracy(table([1, 1, 1, 0], [0, 0, 0, 1]), 0)["accuracy"]["value"] == pytest.approx(50)
    result = comparison(table(np.arange(110) < 58), table(np.arange(100) < 50), 0)
    assert (result["referents"], result["difference"]["value"]) == (100, pytest.approx(8))
    assert result["p_value"] < 0.01  # unpaired, it would be 0.26


def test_clicks_count_only_for_the_words_that_were_shown(refexp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    referents, lines = list(load_referents("scenes:8", split="test")), []
    words = {"good": [r["sentences"][0] for r in referents], "vague": ["one"] * len(referents)}
    for number, referent in enumerate(referents):
        x, y, w, h = referent["bbox"]
        line = {key: referent[key] for key in ("ref_id", "ann_id", "image_id", "bbox")}
        line |= {"format_version": 1, "study": "s", "list_number": 0, "seconds": 1, "time": 0}
        line |= {"dataset": "scenes", "split": "test", "size": [4 * w, 5 * h]}
        line["distractors"] = [[x - w, y, w, h]]
        for system, point in {"good": [x + 1, y + 1], "vague": None}.items():
            shown = {"system": system, "expression": words[system][number], "point": point}
            lines.append(json.dumps(line | shown | {"participant": system}))
    Path("clicks.jsonl").write_text("\n".join(lines + lines[:1]))

    def score(expressions, *options):
        for name, texts in {"mine": expressions, "theirs": words["vague"]}.items():
            rows = {r["ref_id"]: text for r, text in zip(referents, texts, strict=True)}
            Path(f"{name}.json").write_text(json.dumps(rows))
        given = ("--data", "scenes:8", "--clicks", "clicks.jsonl", "--no-meteor")
        return refexp("score", "mine.json", *given, *options)

    options = ("--baseline", "theirs.json", "--listener", "exact")
    done = score(["changed", *words["good"][1:]], *options, "--json")
    people = json.loads(done.out)["people"]
    assert (people["system"], people["clicks"]) == ("good", len(referents) - 1)
    assert "1 clicks for good are left out" in done.said
    assert (people["chance"], people["chance_anywhere"]) == pytest.approx((50, 5))
    assert people["others"]["vague"]["cannot_tell"] == 100
    assert people["accuracy"]["value"] == people["baseline"]["difference"]["value"] == 100
    assert people["listener"]["agreement"]["value"] == 100
    assert "People - baseline" in score(words["good"], *options).out
    people = json.loads(score(words["vague"], *options, "--json").out)["people"]
    assert (people["accuracy"]["value"], "baseline" in people) == (0, False)
    assert "not for those of mine.json" in score(["other"] * len(referents)).said
