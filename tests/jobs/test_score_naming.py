"""Naming in `refexp score`, the p-values of comparisons, and the blind baseline."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.bootstrap import Bootstrap, p_value
from modeling_reg.core.errors import InputError
from modeling_reg.jobs.options import ScoreOptions
from modeling_reg.jobs.score import score_file
from modeling_reg.metrics.blind import blind_expressions
from modeling_reg.metrics.cider import CiderScorer, Likeness
from tests.jobs.test_score import refexp_score, write

NAMING = ("naming", "names_scene", "names_absent")
ANSWERS = ["the dog"] * 5 + ["the bench"] * 3 + ["a giraffe"] * 2
BENCH = [{"bbox": [60, 0, 30, 30], "category": "bench"}]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dog(number, left=0, **cells):
    place = {"image": f"{number}.jpg", "width": 100, "height": 100, "bbox": [left, 5, 20, 30]}
    ids = {"ref_id": number, "image_id": number}
    return {**ids, **place, "category": "dog", "sentences": [], "split": "val", **cells}


def answers(name, texts):
    return write(Path(name), [{"ref_id": n, "expression": text} for n, text in enumerate(texts)])


def run(data, texts, baseline=None, splits=(), **options):
    spec = DataSpec(str(write(Path("pets.jsonl"), data)), splits=splits)
    if isinstance(baseline, list):
        baseline = answers("theirs.jsonl", baseline)
    options = ScoreOptions(spec, baseline=baseline, meteor=False, **options)
    return score_file(answers("ours.jsonl", texts), options)


def test_categories_alone_give_naming_and_no_word_overlap():
    write(Path("pets.jsonl"), [dog(n, objects=BENCH) for n in range(10)])
    arguments = answers("ours.jsonl", ANSWERS), "--data", "pets.jsonl"
    result = json.loads(refexp_score(*arguments, "--json"))
    assert [result[name] for name in NAMING] == pytest.approx([50, 30, 20])
    assert [result["counts"][name] for name in (*NAMING, "cider")] == [10, 10, 10, 0]
    assert result["intervals"]["naming"] == pytest.approx(
        stats.binom.interval(0.95, 10, 0.5) * np.array(10)
    )
    assert (result["referents"], result["cider"], result["bleu1"]) == (10, None, None)
    assert result["notes"] == ["val: no referent has sentences, so word overlap is left out."]
    table = refexp_score(*arguments, "--baseline", "ours.jsonl")
    assert "50.0 [20.0, 80.0]" in table and "+0.0 [+0.0, +0.0] p=1.000" in table
    assert "CIDEr" not in table


def test_nothing_is_called_absent_where_the_data_lists_no_objects():
    result = run([dog(n) for n in range(10)], ANSWERS)
    assert (result["naming"], result["names_absent"]) == (50, None)
    assert result["counts"]["names_absent"] == 0


def test_referents_without_sentences_count_for_naming_alone_and_splits_are_pooled():
    data = [dog(n, split="testA", sentences=["the dog"] * (n < 3)) for n in range(6)]
    result = run([*data, *(dog(n, split="testB") for n in range(6, 10))], ANSWERS)
    first, second = result["splits"].values()
    assert (first["referents"], first["counts"]["naming"], first["bleu1"]) == (
        3,
        6,
        pytest.approx(100),
    )
    assert [first["naming"], second["naming"], result["naming"]] == pytest.approx([500 / 6, 0, 50])
    assert (second["bleu1"], result["bleu1"]) == (None, pytest.approx(100))


def test_naming_leaves_out_another_language_and_says_so():
    result = run([dog(n) for n in range(2)], ["der Hund"] * 2, language="de")
    assert (result["naming"], result["counts"]["naming"]) == (None, 0)
    assert "naming leaves out 2 of 2 referents" in result["notes"][1]


def test_naming_is_compared_where_it_can_be_told_for_both():
    compared = run([dog(n) for n in range(10)], ANSWERS, ["собака"] * 2 + ["dog"] * 8)["baseline"]
    assert compared["counts"]["naming"] == 8
    assert compared["difference"]["naming"]["value"] == pytest.approx(100 * (3 - 8) / 8)


def test_the_p_value_is_near_the_sign_tests_and_counts_a_picture_once():
    ours = ["dog"] * 60 + ["bench"] * 40 + ["dog"] * 20
    theirs = ["bench"] * 60 + ["dog"] * 60
    data = [dog(n, sentences=["dog"]) for n in range(120)]
    compared = run(data, ours, theirs)["baseline"]
    assert compared["difference"]["naming"]["value"] == pytest.approx(100 * 20 / 120)
    exact = stats.binomtest(60, 100).pvalue
    assert compared["p_values"]["naming"] == pytest.approx(exact, abs=0.025)
    assert compared["p_values"]["rouge_l"] == compared["p_values"]["naming"]

    copies = [row | {"ref_id": n} for n, row in enumerate(data * 4)]
    assert run(copies, ours * 4, theirs * 4)["baseline"]["p_values"] == compared["p_values"]


def test_p_values_are_uniform_where_there_is_no_difference():
    images, random = np.repeat(np.arange(100), 3), np.random.default_rng(0)
    differences = random.normal(size=(100, 400))[images] + random.normal(size=(300, 400))
    p_values = list(map(p_value, Bootstrap(images).means(images, differences).T))
    assert stats.kstest(p_values, "uniform").pvalue > 0.05


def test_likeness_is_cider_with_even_word_weights():
    texts = ["dog dog on the left", "the dog on the left of the dog", "dog", "", "left dog"]
    # No n-gram is in more than one item, so all weigh the same.
    expected = [[CiderScorer([[b], ["cat"]]).score(a, 0) / 1000 for b in texts] for a in texts]
    likeness, order, weights = Likeness(texts), [4, 0, 3, 1], [1, 0.3, 2, 7]
    table = np.array(expected)[order][:, order]
    assert likeness.agreement(order, weights) == pytest.approx(table @ weights)
    assert likeness.to_itself == pytest.approx(np.diagonal(expected))
    assert Likeness([""]).agreement([0], [1]).tolist() == [0]


def training_dogs():
    """The very nearest box on each side has an odd sentence."""
    return [
        dog(100 + left, left, split="train", sentences=[side if left % 70 else "brown fur"])
        for side, lefts in {"left dog": range(8), "right dog": range(70, 78)}.items()
        for left in lefts
    ]


def test_the_blind_baseline_says_what_most_said_of_like_boxes_in_other_pictures():
    cats = [dog(n, category="cat", sentences=["a cat"] * 9) for n in range(200, 203)]
    doubled = dog(2, width=200, height=200, bbox=[140, 10, 40, 60])
    asked = [dog(0), dog(1, 70), doubled, dog(3, category="fox")]
    texts, notes = blind_expressions([*training_dogs(), *cats], asked)
    assert texts == ["left dog", "right dog", "right dog", "fox"]
    assert "For 1 of 4 referents" in notes[1]

    itself = dog(0, sentences=["my own sentence"] * 20)
    assert blind_expressions([*training_dogs(), itself], [itself])[0] == ["left dog"]
    texts, notes = blind_expressions(training_dogs(), [dog(1, 70, width=None)])
    assert texts == ["right dog"] and "in pixels" in notes[-1]


def test_the_blind_baseline_is_compared_like_a_file_of_its_sentences():
    sides = ["left dog", "right dog"] * 5
    data = [dog(n, 70 * (n % 2), sentences=[side, "a puppy"]) for n, side in enumerate(sides)]
    blind, file = (run(data + training_dogs(), ANSWERS, other) for other in ("blind", sides))
    assert blind["baseline"] == file["baseline"] | {"name": "blind"}


def test_the_blind_baseline_needs_a_train_split_and_is_not_taken_for_a_file():
    with pytest.raises(InputError, match="train, which is missing in pets"):
        run([dog(0)], ["dog"], "blind")
    with pytest.raises(InputError, match="train, which has no sentences in pets"):
        run([dog(0), dog(1, split="train")], ["dog"], "blind")
    answers("blind", ["dog"])
    with pytest.raises(InputError, match="also a file"):
        run([dog(0), *training_dogs()], ["dog"], "blind")
