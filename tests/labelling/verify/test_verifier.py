"""The verifier, with a listener whose every judgement is known."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from modeling_reg.labelling.options import VerifyOptions
from modeling_reg.labelling.verify.verifier import Candidate, Verifier
from modeling_reg.speakers.stimuli import open_stimuli
from tests.labelling.verify.doubles import PAINTS, ColourListener, painted

LEFT, MIDDLE, RIGHT = ((x, 30, 40, 40) for x in (10, 80, 150))


def choose(things, texts, is_unsure=False, **options):
    """`things` are (box, colour, category), the target first."""
    target, *others = ({"bbox": box, "category": category} for box, _, category in things)
    row = target | {"image": painted([thing[:2] for thing in things]), "objects": others}
    candidates = [Candidate(text, -0.1 * rank) for rank, text in enumerate(texts)]
    verifier = Verifier(ColourListener(), VerifyOptions(verify=True, **options))
    kept, reason = verifier.choose(open_stimuli([row])[0], candidates, is_unsure)
    return [text for text, _ in kept] or reason


TWINS = [(LEFT, "red", "car"), (RIGHT, "red", "car")]


@pytest.mark.parametrize(
    ("things", "texts", "wanted"),
    [
        (TWINS, ["red car", "right car", "blue car on left", "left car"], ["left car"]),
        (TWINS, ["red car", "car"], "ambiguous"),
        (TWINS, ["right car", "blue car"], "not_true"),
        (TWINS, ["left one", "car that is not blue"], "no_kind"),
        (TWINS, [], "no_kind"),
        (TWINS, ["left car", "left dog", "left pizza"], "unsure_of_kind"),
        (TWINS[:1], ["red car on the left"], ["red car"]),
        ([TWINS[0], (RIGHT, "red", "dog")], ["left car"], ["car"]),
        ([(LEFT, "red", None), (RIGHT, "red", None)], ["car", "left car"], ["left car"]),
        ([TWINS[0], ((10.5, 30, 40, 40), "red", "car")], ["car"], ["car"]),  # annotated twice
    ],
)
def test_known_answers(things, texts, wanted):
    assert choose(things, texts) == wanted


ROW = [(box, "red", "car") for box in (MIDDLE, LEFT, RIGHT)]
BY_A_DOG = [*TWINS, ((55, 30, 30, 40), "green", "dog")]


@pytest.mark.parametrize(
    ("things", "text", "wanted"),
    [
        (ROW, "the second car from the left", None),
        (ROW, "third car from right", "not_true"),
        (ROW, "car to the left of another car", "ambiguous"),
        (BY_A_DOG, "the car to the left of the dog", None),
        (BY_A_DOG, "a red car parked next to a dog", None),
        (BY_A_DOG, "car right of the dog", "not_true"),
        (BY_A_DOG, "the car to the left of the blue dog", "not_true"),
        (BY_A_DOG, "the car next to a tree", "ambiguous"),  # which nobody boxed
        (TWINS[:1], "the car next to a tree", None),
        (TWINS[:1], "the car next to a blue tree", "not_true"),
        (TWINS[:1], "a red car with a small dent in its right door", None),
        (TWINS[:1], "a blue car with a small dent in its right door", "not_true"),
        (TWINS[:1], "the car that is facing right with its doors wide open", None),
        (TWINS, "the car that is facing left with its doors wide open", "ambiguous"),
        (TWINS, "the red car with its doors wide open on the left of the picture", None),
        (TWINS[:1], "the car in the red box", "no_kind"),
    ],
)
def test_long_expressions_are_judged_by_what_they_claim(things, text, wanted):
    assert choose(things, [text]) == (wanted or [text])


def test_a_noun_on_which_all_candidates_agree_must_suit_the_listener():
    class SeesADog(ColourListener):
        def logits(self, group, things):
            return torch.tensor([[9.0 * (thing == "dog")] for thing in things])

    (stimulus,) = open_stimuli([{"image": painted([(LEFT, "red")]), "bbox": LEFT, "objects": []}])
    stimulus.referent["category"] = None
    verifier = Verifier(SeesADog(), VerifyOptions(verify=True))
    reasons = [
        verifier.choose(stimulus, [Candidate(n, 0)], False)[1] for n in ("dog", "clock", "man")
    ]
    assert reasons == [None, "unsure_of_kind", "unsure_of_kind"]


def test_a_landmark_without_a_box_must_be_on_its_side():
    class SeesATreeOnTheRight(ColourListener):
        def logits(self, group, things):
            shows = [crop.box[0] + crop.box[2] > 180 for crop in group]
            return torch.tensor([[5.0 * ("tree" in t and s) for s in shows] for t in things])

    row = {"image": painted([]), "bbox": MIDDLE, "category": "car", "objects": []}
    verifier = Verifier(SeesATreeOnTheRight(), VerifyOptions(verify=True))
    texts = "car to the left of a tree", "car to the right of a tree"
    reasons = [verifier.choose(*open_stimuli([row]), [Candidate(t, 0)], False)[1] for t in texts]
    assert reasons == [None, "not_true"]


def test_a_role_is_a_person():
    assert choose([(LEFT, "red", "person")], ["a skier in red", "a person"]) == ["a skier in red"]


def test_no_place_tells_a_box_from_one_that_mostly_is_the_same():
    tables = [((0, 0, 140, 100), "red", "car"), ((0, 0, 200, 100), "red", "car")]
    assert choose(tables, ["left car"]) == "ambiguous"


def test_several_for_a_box_really_differ():
    things = [TWINS[0], (RIGHT, "blue", "car")]
    texts = ["left car", "the car on the left", "leftmost car", "red car", "car in red", "blue car"]
    assert choose(things, texts, per_box=5) == ["left car", "red car"]
    assert choose(things, texts) == ["left car"]


def test_a_known_class_overrules_an_unsure_speaker():
    things = [(LEFT, "red", "Gizmo"), (RIGHT, "red", "Gizmo")]
    assert choose(things, ["left car"], is_unsure=True) == "unsure_of_kind"
    assert choose(things, ["left car"], is_unsure=True, use_category=True) == ["left gizmo"]


def test_the_speakers_guess_of_sex_is_not_reversed():
    people = [(LEFT, "red", "person"), (RIGHT, "red", "person")]
    texts = ["woman on right", "woman", "man on left", "person on left"]
    assert choose(people, texts) == ["person on left"]


@given(
    st.permutations([LEFT, MIDDLE, RIGHT]),
    st.lists(st.sampled_from(PAINTS), min_size=1, max_size=3),
)
def test_it_keeps_exactly_what_picks_out_the_target(boxes, colours):
    things = [(box, colour, "car") for box, colour in zip(boxes, colours, strict=False)]

    def meant(colour, place):
        """As a person hears it: of the cars of that colour, the one furthest that way."""
        fitting = [box for box, own, _ in things if colour in ("", own)]
        return [{"left": min, "right": max}[place](fitting)] if place and fitting else fitting

    claims = [(colour, place) for colour in ("", *PAINTS) for place in ("", "left", "right")]
    texts = {
        " ".join(filter(None, (place, colour, "car"))): (colour, place) for colour, place in claims
    }
    kept = choose(things, list(texts), per_box=100)
    kept = [] if isinstance(kept, str) else kept
    assert all(meant(*texts[text]) == [boxes[0]] for text in kept)
    assert (f"{colours[0]} car" in kept) == (colours.count(colours[0]) == 1)
    if len(things) > 1:
        assert ("left car" in kept) == (meant("", "left") == [boxes[0]])
