"""Classes in the user's words, with a detector's boxes and a listener's beliefs both known."""

import json
from pathlib import Path

import pytest
import torch

from modeling_reg.core.errors import InputError
from modeling_reg.labelling.detect.detector import Detector
from modeling_reg.labelling.detect.networks import Proposals
from modeling_reg.labelling.options import DETECTOR, OPEN_DETECTOR, DetectOptions
from modeling_reg.labelling.verify.categories import beliefs_in
from modeling_reg.speakers.stimuli import open_stimuli
from tests.labelling.verify.doubles import ColourListener, painted, save_detector

LEFT, MIDDLE, RIGHT = ((x, 30, 40, 40) for x in (10, 80, 150))
DOG, CAT = 0, 1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(save_detector(tmp_path_factory.mktemp("detector")))


@pytest.fixture
def find(folder):
    def find(things, size=(200, 100), **options):
        """`things` are (box, paint, label, score)."""
        detector = Detector(DetectOptions(True, folder, **options), "cpu", ColourListener)

        def propose(_, least):
            rows = [(x, y, x + w, y + h, s, n) for (x, y, w, h), _, n, s in things if s > least]
            table = torch.tensor(rows)
            return Proposals(table[:, :4], table[:, 4], table[:, 5].long())

        detector.network.propose = propose
        image = painted([thing[:2] for thing in things], size)
        return [(d.bbox, d.category, d.is_wanted) for d in detector.find(image)]

    return find


def test_the_listener_renames_what_the_detector_cannot_know(find):
    things = [(LEFT, "orange", DOG, 0.9), (MIDDLE, "red", DOG, 0.85), (RIGHT, "yellow", CAT, 0.1)]
    assert find(things, classes=("Tiger, duck",)) == [
        (LEFT, "tiger", True), (MIDDLE, "dog", False), (RIGHT, "duck", True),
    ]  # fmt: skip
    assert find(things, classes=("dog", "tiger")) == [(LEFT, "tiger", True), (MIDDLE, "dog", True)]
    assert find(things, classes=("dog",)) == [(LEFT, "dog", True), (MIDDLE, "dog", True)]
    assert find(things, classes=("duck",), threshold=0.86) == [(LEFT, "dog", False)]


def test_what_may_be_of_the_class_is_a_rival_and_no_target(find):
    assert find([(LEFT, "orange", DOG, 0.9)], classes=("zebra",)) == [(LEFT, "zebra", False)]


def test_a_part_is_no_second_object(find):
    whole, part = (100, 10, 90, 80), (110, 20, 40, 40)
    things = [(whole, "yellow", DOG, 0.6), (part, "yellow", CAT, 0.7), (LEFT, "yellow", CAT, 0.1)]
    things.append(((70, 10, 40, 40), "yellow", CAT, 0.1))  # mostly beside it, and far less sure
    assert [box for box, *_ in find(things, classes=("duck",))] == [whole, LEFT]


@pytest.mark.parametrize(
    ("size", "min_size", "is_wanted"),
    [((200, 100), None, True), ((640, 480), None, False), ((640, 480), 40, True),
     ((200, 100), 41, False)],
)  # fmt: skip
def test_a_tiny_box_stays_as_another_object(find, size, min_size, is_wanted):
    assert find([(LEFT, "red", DOG, 0.9)], size, min_size=min_size) == [(LEFT, "dog", is_wanted)]


def test_a_word_that_the_list_lacks_must_fit_the_crop_to_be_found():
    listener = ColourListener()
    listener.config = type(listener.config)(fits_above=2)
    (stimulus,) = open_stimuli([{"image": painted([(LEFT, "red")]), "bbox": LEFT}])
    names = ["gizmo", "red gizmo"]
    assert [round(b) for b in beliefs_in(names, stimulus, listener, is_sought=True)] == [0, 1]
    assert [round(b) for b in beliefs_in(names, stimulus, listener)] == [1, 1]


@pytest.mark.parametrize(
    ("classes", "default"),
    [((), DETECTOR), (("Traffic_Light, diningtable", "dog"), DETECTOR),
     (("dog", "starfish"), OPEN_DETECTOR)],
)  # fmt: skip
def test_the_default_detector_knows_the_classes(monkeypatch, classes, default):
    def unreachable(name, *_):
        raise InputError(f"No {name}.")

    monkeypatch.setattr("modeling_reg.labelling.detect.detector.load_network", unreachable)
    with pytest.raises(InputError, match=f"^No {default}") as error:
        Detector(DetectOptions(True, classes=classes))
    assert (f"--detector {DETECTOR}" in str(error.value)) == (default == OPEN_DETECTOR)


def test_the_command_finds_a_class_and_other_classes_anew(
    refexp, untrained_folder, folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "modeling_reg.jobs.generate.open_embedding_listener", lambda *_: ColourListener()
    )
    painted([(LEFT, "orange"), (RIGHT, "yellow")]).save("a.png")
    options = "--data", "a.png", "--detect", "--detector", folder, "--model", untrained_folder
    options += "--use-category", "--max-new-tokens", 2, "--output", "out.jsonl", "--overwrite"
    for name, box in (("tiger", LEFT), ("duck", RIGHT)):
        done = refexp("generate", *options, "--detect-class", name)
        assert done.status == 0, done.said
        row = json.loads(Path("out.jsonl").read_bytes())
        assert (row["category"], name in row["expression"]) == (name, True)
        assert row["bbox"] == pytest.approx(box, abs=0.2)
