"""Editing boxes in a real browser, on the example of 600 x 400 pixels."""

import pytest
from playwright.sync_api import expect

from tests.demo.visiting import DESKTOP, add_by_keys, described_box, drag, enter, number


@pytest.fixture
def page(visit, coffee):
    """With one box, [60, 40, 240, 160]."""
    page = visit(coffee, **DESKTOP)
    described_box(page)
    for name, value in zip(("width", "height", "x", "y"), (240, 160, 60, 40), strict=True):
        enter(number(page, name), value)
    return page


def shown(page):
    return pytest.approx(described_box(page), abs=2)


def test_a_box_is_moved_resized_and_removed_by_mouse_and_keys_and_all_is_undone(page):
    drag(page, (0.3, 0.3), (0.4, 0.55))  # by its middle
    assert shown(page) == [120, 140, 240, 160]
    drag(page, (0.6, 0.75), (0.9, 0.9))  # by a corner
    assert shown(page) == [120, 140, 420, 220]
    drag(page, (0.55, 0.625), (1, 0.625))  # it stops at the edge
    assert shown(page) == [180, 140, 420, 220]

    add_by_keys(page, "Add a distractor", (10, 20, 30, 40))
    page.get_by_role("button", name="distractor 1").focus()
    for key in ("ArrowRight", "Shift+ArrowDown"):
        page.keyboard.press(key)
    assert described_box(page) == [13, 20, 30, 43]
    expect(page.locator(".used")).to_contain_text("ignores the distractor")
    page.keyboard.press("Delete")
    expect(page.locator("#chips button")).to_have_text(["target"])
    expect(page.locator(".used")).to_contain_text("no distractor")
    page.keyboard.press("Delete")
    expect(page.locator("#message")).to_contain_text("Drag a box")
    expect(page.locator("#result")).to_be_hidden()

    for _ in range(8):
        page.keyboard.press("Control+z")
    expect(page.locator("#chips button")).to_have_text(["target"])
    assert described_box(page) == [60, 40, 240, 160]


def test_a_click_takes_the_smallest_box_and_a_bad_one_is_refused(page):
    for start, end in (((0.02, 0.02), (0.9, 0.9)), ((0.15, 0.15), (0.25, 0.25))):
        page.get_by_role("button", name="Add a distractor").click()
        drag(page, start, end)
    for place, box in (
        ((0.45, 0.45), [60, 40, 240, 160]),
        ((0.18, 0.18), [90, 60, 60, 40]),
        ((0.7, 0.7), [12, 8, 528, 352]),
    ):
        drag(page, place, place)
        assert shown(page) == box
        expect(page.locator("#chips [aria-pressed=true]")).to_have_text("target")

    page.get_by_role("button", name="Add a distractor").click()
    drag(page, (0.2, 0.95), (0.6, 0.95))
    expect(page.locator("#refusal")).to_contain_text("That box is flat")
    expect(page.locator("#chips button")).to_have_count(3)

    number(page, "x").fill("11")  # and without Enter
    page.get_by_role("button", name="distractor 1").click()
    for name, value, said in (
        ("x", 700, "x: give a number from 0 to 599"),
        ("x", 500, "width, with x at 500: give a number from 1 to 100"),
        ("width", 0, "width, with x at 500: give a number from 1 to 100"),
    ):
        enter(number(page, name), value)
        expect(page.locator("#refusal")).to_contain_text(said)
        expect(page.locator("#status")).to_contain_text("Old result")
    enter(number(page, "width"), 100)
    assert described_box(page) == [500, 40, 100, 160]
    expect(page.locator("#refusal")).to_be_empty()
