"""What a listener hears of an answer."""

import pytest

from modeling_reg.text.answers import referring_phrase, without_frame

PHRASES = ["left dog", "guy that is sitting", "bench woman is on", "second from right", "tapir"]


@pytest.mark.parametrize(
    "frame",
    [
        "The object in the image is the {}",
        "the object in the red box appears to be {}",
        "The thing that the box surrounds is a {}.",
        "Sure! It's the {}. Let me know if you need more.",
        "Okay, let me take a closer look. I believe that it's the {}.",
        '**Answer:** "{}"',
        '{"answer": "{}"}',
        "<answer>{}</answer>",
        "In this case, there is a {}.",
        "The rectangle is drawn around the {}.",
        "I would describe the marked object as the {}.",
        "Outlined in red is the {}.",
        "Take a look at the {}.",
        "A close-up view of the {}.",
        "The {} is what you are looking for.",
        "{}, I think.",
        "The {}.",
        "Most people would refer to this as the {}.",
        "What is in the box? It is the {}!",
    ],
)
def test_a_frame_is_not_heard(frame):
    assert [without_frame(frame.replace("{}", phrase)) for phrase in PHRASES] == PHRASES


def test_a_place_in_the_picture_itself_is_a_frame():
    assert without_frame("left dog shown in the red box") == without_frame("left dog in the photo")
    assert without_frame("left dog in the photo") == "left dog"


def test_a_clause_that_no_pattern_lists_is_a_frame_if_it_speaks_of_the_task():
    assert without_frame("The picture draws our attention to the left dog.") == "left dog"
    assert without_frame("The tapir draws closer to the left dog.").startswith("tapir")


@pytest.mark.parametrize(
    "text",
    [
        *PHRASES,
        "man in the picture frame",
        "the picture on the left",
        "girl in the left photo",
        "box on the right",
        "donut in the box",
        "left of the picture",
        "cow barely in the picture",
        "the red thing that the woman is holding",
        "what the cat is sleeping on",
        "Horse whose head we can see.",
        "the cat is holding a ball.",
        "Tall man, wearing a hat.",
        "St. Bernard at 3:00",
        "i cani a sinistra",
        "Vaca a la izquierda.",
        "左边的狗",
        "?",
        "",
        "red box " * 2000,
    ],
    ids=lambda text: text[:40],
)
def test_a_plain_expression_is_heard_as_it_is(text):
    assert without_frame(text) == text


@pytest.mark.parametrize(
    ("answer", "heard"),
    [
        ("The object on the left is a dog.", "dog on the left"),
        ("This is a man. He is wearing red. The wall is blue.", "man He is wearing red"),
        ("It is next to the dog.", "next to the dog"),
        ("It is sitting on the table.", "sitting on the table"),
        ("The object in the image is", ""),
    ],
)
def test_what_tells_objects_apart_is_kept(answer, heard):
    assert without_frame(answer) == heard


def test_a_given_name_is_no_frame():
    answer = "The outline is a curve."
    assert answer[slice(*referring_phrase(answer))] == "a curve"
    assert answer[slice(*referring_phrase(answer, {"outline"}))] == "The outline is a curve"
