"""A detector's class is checked, and the user's is trusted."""

import json
from pathlib import Path

import pytest

from modeling_reg.labelling.options import VerifyOptions
from modeling_reg.labelling.verify.verifier import Candidate, Verifier
from modeling_reg.speakers.stimuli import open_stimuli
from modeling_reg.text.nouns import words_for
from modeling_reg.text.word_lists import NARROWER_KINDS
from tests.labelling.verify.doubles import ColourListener, painted, save_detector

LEFT, RIGHT = (10, 30, 40, 40), (150, 30, 40, 40)
DETECTED = {"detector_score": 0.99}


def choose(paint, category, origin, **options):
    row = {"image": painted([(LEFT, paint)]), "bbox": LEFT, "category": category, "objects": []}
    verifier = Verifier(ColourListener(), VerifyOptions(True, True, **options))
    kept, reason = verifier.choose(open_stimuli([row | origin])[0], [Candidate("cow", 0)], False)
    return kept or reason


@pytest.mark.parametrize(
    ("origin", "wanted"),
    [
        (DETECTED, "unsure_of_kind"),
        ({"columns": '{"Confidence": "0.99"}'}, "unsure_of_kind"),
        ({"columns": '{"detector_score": "0.99"}', "sentences": ["zebra"]}, "unsure_of_kind"),
        ({"columns": '{"score": "5"}', "sentences": ["a rated sentence"]}, [("zebra", 1)]),
        ({}, [("zebra", 1)]),
    ],
)
def test_a_tiger_is_a_zebra_only_on_the_users_word(origin, wanted):
    assert choose("orange", "zebra", origin) == wanted


def test_sureness_holds_the_doubt():
    assert choose("orange", "zebra", DETECTED, threshold=0.2) == [("zebra", 0.25)]
    assert choose("orange", "Tiger", DETECTED) == [("tiger", 0.75)]


def test_a_class_is_true_of_its_narrower_kinds():
    assert choose("yellow", "bird", DETECTED) == [("bird", 1)]


def test_a_class_that_the_list_lacks_must_hold_up_against_the_likeliest_kinds():
    assert choose("red", "hound", DETECTED) == [("hound", 0.9526)]  # a tie, and sigmoid(3)
    assert choose("red", "blue gizmo", DETECTED) == "unsure_of_kind"


def test_the_command_names_no_box_by_a_doubted_class(
    refexp, untrained_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "modeling_reg.jobs.generate.open_embedding_listener", lambda *_: ColourListener()
    )
    monkeypatch.setattr(
        "modeling_reg.labelling.verify.labeller.candidates_of",
        lambda _, seen, *__: [[Candidate("left cow", 0), Candidate("right cow", 0)]] * len(seen),
    )
    painted([(LEFT, "red"), (RIGHT, "orange")]).save("a.png")
    Path("found.csv").write_text(
        "image,x,y,w,h,category,score\na.png,10,30,40,40,dog,0.9\na.png,150,30,40,40,dog,0.9\n"
    )
    detector = "--detect", "--detector", save_detector(tmp_path / "detector")

    def rows(*options):
        common = "--model", untrained_folder, "--use-category", "--max-new-tokens", 2
        done = refexp("generate", *common, *options, "--output", "out.jsonl", "--overwrite")
        assert done.status == 0, done.said
        return [*map(json.loads, Path("out.jsonl").read_text(encoding="utf-8").splitlines())][:2]

    for data in (["--data", "a.png", *detector], ["--data", "found.csv"]):
        dog, tiger = rows(*data, "--verify")
        assert (dog["expression"], tiger["reason"]) == ("left dog", "unsure_of_kind")
        dog, tiger = rows(*data)
        assert ("dog" in dog["expression"], "dog" in tiger["expression"]) == (True, False)
        assert "doubted_category" in tiger["flags"] and "use_category" not in tiger["flags"]


def test_the_narrower_kinds_are_all_in_the_list_of_nouns():
    names = [*NARROWER_KINDS, *", ".join(NARROWER_KINDS.values()).split(", ")]
    assert [words_for(name)[0] for name in names] == names
