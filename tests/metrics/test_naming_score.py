"""Known answers of the `naming` score."""

import gzip
import json
from math import nan
from pathlib import Path

import numpy as np
import pytest

from modeling_reg.core.errors import InputError
from modeling_reg.metrics.naming import naming

RIGHT, SCENE, ABSENT, NEITHER = (1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 0)
UNTOLD = (nan, nan, nan)

# The expression, the category, people's sentences, the other categories, and the row.
CASES = [
    ("guy on left", "person", [], [], RIGHT),
    ("The batter.", "person", [], ["baseball bat"], RIGHT),
    ("two women", "person", [], [], RIGHT),
    ("blue shirt", "person", [], [], RIGHT),
    ("pink top", "person", [], [], RIGHT),
    ("A man's head.", "person", [], [], RIGHT),
    ("girl pink umbrella", "person", [], ["umbrella"], RIGHT),
    ("A tie.", "person", ["tall man"], ["tie"], SCENE),
    ("blue shirt", "chair", [], ["person"], SCENE),
    ("man on a horse", "person", [], ["horse"], RIGHT),
    ("man on a horse", "horse", [], ["person"], SCENE),
    ("A man rides a horse.", "horse", ["man is on it"], ["person"], SCENE),
    ("horse the man is riding", "horse", [], ["person"], RIGHT),
    ("stool lady is on", "chair", [], ["person"], RIGHT),
    ("a man's dog", "dog", [], ["person"], RIGHT),
    ("baby elephant", "elephant", [], ["person"], RIGHT),
    ("A hot dog.", "hot dog", [], [], RIGHT),
    ("A hot dog.", "dog", [], [], ABSENT),
    ("A dog.", "hot dog", [], [], ABSENT),
    ("brown bear", "teddy bear", [], [], RIGHT),
    ("A teddy bear.", "bear", [], [], ABSENT),
    ("Knives.", "knife", [], [], RIGHT),
    ("A duck.", "bird", [], [], RIGHT),
    ("A bird.", "duck", [], [], NEITHER),
    ("I cannot see a dog.", "dog", [], [], NEITHER),
    ("a referee", "players", [], ["referees"], SCENE),
    ("a close-up of a slice of pizza", "pizza", [], [], RIGHT),
    ("a slice of cake", "pizza", [], [], ABSENT),
    ("a piece of broccoli", "broccoli", [], [], RIGHT),
    ("a bowl of carrots", "bowl", [], ["carrot"], RIGHT),
    ("a bowl of carrots", "carrot", [], ["bowl"], RIGHT),
    ("the head of a zebra", "person", [], [], ABSENT),
    ("back of chair", "chair", [], [], RIGHT),
    ("in front of chair", "chair", [], [], NEITHER),
    ("left of the dog", "dog", [], [], NEITHER),
    ("second from left zebra", "zebra", [], [], RIGHT),
    ("orange and white cat", "cat", [], ["orange"], RIGHT),
    ("top orange", "orange", [], [], RIGHT),
    ("An orange.", "apple", [], [], ABSENT),
    ("The animal in the image is a zebra.", "zebra", [], [], RIGHT),
    ("An animal.", "zebra", [], [], NEITHER),
    ("left car", "truck", ["the car on the left"], ["car"], RIGHT),
    ("left car", "truck", ["truck behind a car"], ["car"], SCENE),
    ("A weiner.", "hot dog", ["left weiner"], [], RIGHT),
    ("A violin.", "dog", [], [], ABSENT),
    ("A violin.", "dog", ["dog by the violin"], [], NEITHER),
    ("It is a white wall.", "dog", [], [], NEITHER),
    ("left", "dog", ["left"], [], NEITHER),
    ("the red one", "car", ["red one"], [], NEITHER),
    ("second from right", "dog", ["second thing from right"], [], NEITHER),
    ("holding a cup", "cup", [], [], NEITHER),
    ("It is blurry noise.", "dog", [], [], NEITHER),
    ("I'm sorry, I can't tell what that is.", "dog", [], [], NEITHER),
    ("There is no dog in the image.", "dog", [], [], NEITHER),
    ("", "dog", [], [], NEITHER),
    ("The capacitor is the black one.", "Capacitor", [], ["resistor"], RIGHT),
    ("It is a small resistor.", "capacitor", [], ["resistor"], SCENE),
    ("the referee", "player", [], ["referee", "player"], SCENE),
    ("A scene from a bar, specifically focusing on a mug.", "cup", [], [], RIGHT),
    ("a retriever", "golden_retriever", [], [], RIGHT),
    ("a tench", "tench, Tinca tinca", [], [], RIGHT),
    ("The object is the box on the right.", "box", [], [], RIGHT),
    ("a sofa", None, ["left couch"], [], RIGHT),
    ("a dog", "17", ["left couch"], None, (0, nan, nan)),
    ("a dog", "dog", [], None, (1, nan, nan)),
    ("a dog", None, ["left"], [], UNTOLD),
    ("a dog", None, ["der große Hund auf der linken Seite"], [], UNTOLD),
    ("der große Hund auf der linken Seite", "dog", [], [], UNTOLD),
    ("左边的狗", "dog", [], [], UNTOLD),
]


@pytest.mark.parametrize(("expression", "category", "sentences", "others", "row"), CASES)
def test_known_answers(expression, category, sentences, others, row):
    np.testing.assert_array_equal(naming([expression], [category], [sentences], [others]), [row])


def test_a_word_that_two_languages_share_gives_no_score_to_the_other_language():
    texts = ["die Pizza auf dem großen Teller", "der Mann mit dem roten Hemd", "Pizza"]
    asked = texts, ["pizza", "person", "pizza"], [[]] * 3, [[]] * 3
    assert naming(*asked).isna().all(axis=None)
    assert naming(*asked, language="en")["naming"].tolist() == [1, 0, 1]


def test_cells_of_a_table_are_read_like_lists():
    rows = naming(
        ["sofa", "cat"], [nan, "dog"], [np.array(["couch"]), None], [nan, np.array(["cat"])]
    )
    np.testing.assert_array_equal(rows, [(1, nan, nan), SCENE])
    assert naming([], [], [], []).shape == (0, 3)


def test_it_agrees_with_model_labelled_answers(shared):
    """A label holds SmolVLM-256M's answer, or names the file of published outputs that has it."""
    lines = Path(__file__).with_name("naming_labels.jsonl").read_text(encoding="utf-8").splitlines()
    labels, referents, outputs = [*map(json.loads, lines)], {}, {}
    for name in {label["dataset"] for label in labels}:
        with gzip.open(shared / f"data/annotations/{name}.jsonl.gz", "rt") as file:
            rows = (json.loads(line) for line in file if '"train"}' not in line)
            referents |= {(name, row["ref_id"]): row for row in rows}
    for name in {label["file"] for label in labels if "file" in label}:
        rows = json.loads((shared / "data/predictions" / name).read_bytes())
        rows = rows["predictions"] if isinstance(rows, dict) else rows
        outputs |= {(name, row["ref_id"]): row["sent"] for row in rows}
    targets = [referents[label["dataset"], label["ref_id"]] for label in labels]
    scores = naming(
        [label.get("answer") or outputs[label["file"], label["ref_id"]] for label in labels],
        *([target[key] for target in targets] for key in ("category", "sentences")),
        [None] * len(labels),
    )
    assert (scores["naming"] == [label["is_right"] for label in labels]).sum() >= 96


@pytest.mark.parametrize("sentences", [["a dog"], []])
def test_lists_of_the_wrong_shape_are_refused(sentences):
    with pytest.raises(InputError, match="each expression"):
        naming(["dog"], ["dog"], sentences, [[]])


def test_a_transplanted_targets_sentences_put_nothing_else_in_the_picture():
    rows = ["couch"] * 2, ["dog"] * 2, [["dog by the couch"]] * 2, [[], []]
    assert naming(*rows, transplanted=[False, True])["names_absent"].tolist() == [0, 1]
