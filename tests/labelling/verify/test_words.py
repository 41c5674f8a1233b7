import pytest

from modeling_reg.labelling.verify.categories import renamed
from modeling_reg.text.nouns import name_of
from modeling_reg.text.phrases import Phrase


@pytest.mark.parametrize(
    ("text", "noun", "places", "looks"),
    [
        ("baby giraffe on the far left", "giraffe", {"left"}, ("baby",)),
        ("top right wine glass", "wine glass", {"top", "right"}, ()),
        ("man white shirt", "man", set(), ("white", "shirt")),
        ("woman in red top", "woman", set(), ("red", "top")),
        ("zebra closest to us", "zebra", {"front"}, ()),
        ("chair to the left of the red table", "chair", set(), ()),
        ("tall man waving his left hand", "man", {"tall"}, ("waving", "his", "left", "hand")),
        ("skier in red jacket near the top", "skier", {"top"}, ("red", "jacket")),
        ("left one", None, {"left"}, ("one",)),
    ],
)
def test_what_a_phrase_claims(text, noun, places, looks):
    phrase = Phrase.of(text)
    assert (phrase.noun, phrase.places, phrase.looks) == (noun, places, looks)
    assert phrase.text == text
    assert phrase.can_be_checked


@pytest.mark.parametrize(
    "text",
    [
        "second bottle", "dog next to the", "second red cup from left", "man in", "asian skier",
        "woman with dark skin", "dog that is bigger than the cat", "left of pizza",
        "red shirt in red", "dark man on left", "white guy", "toast girl on left",
    ],
)  # fmt: skip
def test_what_neither_a_crop_nor_a_box_can_confirm(text):
    assert not Phrase.of(text).can_be_checked


@pytest.mark.parametrize(
    ("text", "category", "wanted"),
    [
        ("left bike", "Cargo_Trike", "left cargo trike"),
        ("a white pizza slice on right", "Omelette", "a white omelette on right"),
        ("a dog", "axolotl", "an axolotl"),
        ("red shirt on left", "nurse", "nurse in red shirt on left"),
        ("left shoe", "person", "left person"),
        ("red shirt on left", "couch", "couch on left"),
        ("little boy in middle", "person", "person in middle"),
        ("red light", "red light", "red light"),
        ("black thing on top", "USB cable", "black USB cable on top"),
        ("left blue triangle next to a bar", "ring", "left blue ring next to a bar"),
        ("blue triangle left of a dog", "ring", "blue ring left of a dog"),
        ("blue triangle near the dog", "ring", "blue ring near the dog"),
        ("second triangle from left", "ring", "second ring from left"),
        ("second from left bottle", "flask", "second from left flask"),
        ("left screen", "tvmonitor", "left tv monitor"),
        ("left table", "DiningTable", "left dining table"),
        ("cat on a couch", "couch", "couch"),
        ("zebra behind another zebra", "zebra", "zebra behind another zebra"),
        ("", "Straßenbahn", "straßenbahn"),
    ],
)
def test_the_users_class_becomes_the_noun(text, category, wanted):
    assert renamed(text, name_of(category)).text == wanted


@pytest.mark.parametrize("category", [None, "", "17", "class_3", "/m/01g317", "n02084071"])
def test_a_code_is_no_name(category):
    assert name_of(category) is None
