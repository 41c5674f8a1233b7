"""A report on too few photographs for any verdict. Every number is handmade."""

import re

import pytest
from playwright.sync_api import expect

from tests.analysis.handmade import Said, described, save_run

AT_TARGET, AT_LOCATION, AT_CONTEXT = [0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.2, 0.7]


def noun(text, nats, looked=AT_TARGET):
    return Said(text, looked, "head", [nats, 0, 0.5])


def place(text, nats):
    return Said(text, AT_LOCATION, "other", [0, nats, 0])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Boxes on the left. The largest values are of a wrong name, an unsure one and a wrong side."""
    items = [
        described(0, [noun("giraffe", 9, AT_CONTEXT), place("left", 9)]),
        described(1, [noun("puppy", 8), place("left", 8)]),
        described(2, [noun("dog", 7), place("right", 7)]),
        described(3, [noun("dog", 5), place("top", 1)]),
        described(4, [noun("dog", 2, AT_CONTEXT), place("left", 3)]),
    ]
    items[1].descriptions[0].flags.append("unsure_of_kind")
    return save_run(tmp_path_factory.mktemp("five"), items)


SHOWN = [
    "“dog” in “dog top” depended most on the target (+5.00 nats; location +0.00, context +0.50).",
    "“left” in “dog left” depended most on the location (+3.00 nats;",
    "“dog” in “dog left” depended most on the target (+2.00 nats), but the model looked most at "
    "the context (70% of its attention), which gave +0.50.",
]
ERROR = "1 of the model's 5 names differs from the data's: “giraffe left” for “dog”."


def test_the_terminal_shows_three_sound_words_and_then_the_errors(refexp, run, tmp_path):
    output = refexp("report", run.folder, "--output", tmp_path / "out").said
    places = [output.index(text) for text in (*SHOWN, ERROR, "With 20 or more", "is unsure of")]
    assert places == sorted(places) and len(output.splitlines()) <= 15
    assert "too few" not in output and output.count("20 or more") == 1


def test_the_clearest_name_is_kept_for_the_disagreement(refexp, tmp_path):
    items = [described(0, [noun("dog", 9, AT_CONTEXT), noun("puppy", 4)])]
    (tmp_path / "run").mkdir()
    output = refexp(
        "report", save_run(tmp_path / "run", items).folder, "--output", tmp_path / "out"
    ).said
    assert "target (+4.00 nats; location" in output and output.count("+9.00 nats") == 1


def test_the_page_opens_with_them_and_says_once_what_more_would_add(refexp, run, tmp_path, visit):
    refexp("report", run.folder, "--output", tmp_path / "out")
    page = visit((tmp_path / "out/report.html").as_uri(), viewport={"width": 1280, "height": 900})
    expect(page.locator("#highlights figcaption")).to_contain_text(SHOWN)
    expect(page.locator("#highlights")).to_be_in_viewport(ratio=1)
    expect(page.locator("#cautions")).to_contain_text(ERROR)
    text = page.locator("body").text_content()
    assert len(re.findall("too few|20 or more|20 photographs", text)) == 1
