"""The page in a real browser. What it shows is held against the library's own answer."""

import io
import re
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from gradio_client import handle_file
from PIL import Image
from playwright.sync_api import expect

from dataset_scripts.builtin.examples import EXAMPLES, referents_in
from modeling_reg.attribution.methods import methods_of
from modeling_reg.demo.app import build_demo
from modeling_reg.demo.service import Service
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.settings import Settings
from modeling_reg.labelling.detect.detector import Detector
from modeling_reg.labelling.options import DetectOptions
from tests.demo.visiting import (
    COFFEE,
    DESKTOP,
    ON_COFFEE,
    PHONE,
    add_by_keys,
    answer,
    choose,
    described_box,
    drag,
    enter,
    expect_shares,
    expect_values,
    heat,
    number,
    overflowing,
    upload,
)
from tests.labelling.verify.doubles import save_detector
from tests.speakers.vlm import tiny


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["mouse", "phone"])
def test_dragging_a_box_gives_its_expression_and_a_word_its_maps(visit, coffee, describer, device):
    page, touch = visit(coffee, **device), "has_touch" in device
    described_box(page)
    drag(page, (0.9, 0.75), (0.5, 0.25), touch)
    box = described_box(page)
    assert box == pytest.approx([300, 100, 240, 200], abs=2)
    description, result = answer(describer, COFFEE, box)
    words = page.locator(".word")
    expect(words).to_have_text([*description.expression.split(), "[end]"])
    expect_shares(page, result.decoder.shares[0])
    expect(page.locator(".shares")).to_contain_text(f"chance {description.chance[0]:.0%}")
    expect(page.locator(".tokens")).to_contain_text("x1 = 0.50")

    before = heat(page)
    words.nth(1).tap() if touch else words.nth(1).click()
    expect_shares(page, result.decoder.shares[1])
    assert [old != new for old, new in zip(before, heat(page), strict=True)] == [True, True]
    assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]
    assert overflowing(page) == []

    page.evaluate("scrollTo(0, 0)")
    if touch:
        page.locator("#controls").evaluate("own => own.scrollIntoView()")
    for part in ("#controls", ".used", ".sentences", ".values", *["#stage", ".maps"] * (not touch)):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)


def test_every_control_changes_the_readout_as_the_library_says(visit, coffee, describer):
    page = visit(coffee, **DESKTOP)
    page.get_by_alt_text("Example: camera").click()
    expect(page.locator("#caption")).to_contain_text("Varshney")
    page.locator("#numbers input").first.fill("100")
    page.keyboard.press("Enter")
    box, image = described_box(page), EXAMPLES["camera"].path
    assert box == [100, 63, 332, 449]
    description, result = answer(describer, image, box)

    shapley = answer(describer, image, box, "shapley")[1]
    expect_values(page, shapley, 0)
    expect_shares(page, result.decoder.shares[0])
    expect(page.locator(".measures h2")).to_have_text(
        [re.compile("depended on"), re.compile("looked")]
    )
    before = heat(page)
    page.locator("[name=cell-1-2]").click()
    expect_shares(page, result.decoder.head_shares[0, 1, 2])
    assert heat(page) != before
    page.locator(".encoder").click()
    expect_shares(page, result.encoder.shares[0])
    page.locator(".norm").check()
    expect_shares(page, description.readout(result.encoder.shares[0])["shares_norm"].values())
    page.locator(".norm").uncheck()

    choose(page, "Method", "shapley")
    expect(page.locator(".looked")).to_be_hidden()
    expect_values(page, shapley, 0)
    against = shapley.signed[0].round(2) < 0
    expect(page.locator(".values .against")).to_have_count(int(against.sum()))
    expect(page.locator(".heat")).to_have_count(0)
    expect(page.locator(".encoder")).to_be_hidden()
    expect(page.locator(".depth")).to_be_hidden()

    choose(page, "Method", "norm")
    page.get_by_role("checkbox", name="location").check()
    page.get_by_label("Noise on the target").fill("0.5")
    page.keyboard.press("Enter")
    changed = answer(describer, image, box, "norm", hide=("location",), noise=(("target", 0.5),))
    expect_shares(page, changed[1].decoder.shares[0])

    page.get_by_label("Score your own expression").fill("red <b>ring")
    page.keyboard.press("Enter")
    typed = page.locator(".sentence").nth(1).locator(".word")
    expect(typed).to_have_text(["red", "<", "b", ">", "ring", "[end]"])
    expect(page.locator(".warnings")).to_contain_text("does not know")


def test_a_word_that_the_picture_hardly_affects_is_shown_as_that(visit, coffee, describer):
    page = visit(coffee, **DESKTOP)
    description, result = answer(describer, EXAMPLES["coffee"].path, described_box(page), "shapley")
    word = np.abs(result.signed).sum(1).argmin()
    page.locator(".word").nth(int(word)).click()
    expect(page.locator(".cause")).to_contain_text(description.words[word].label)
    expect(page.locator(".remark")).to_have_text("The picture hardly affects it.")
    expect(page.locator(".depended")).not_to_contain_text(re.compile("%|against"))


def test_a_phone_photograph_is_upright_and_bad_input_is_explained(visit, coffee, describer):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 3, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[274] = 6  # stored on its side
    Image.fromarray(pixels).resize((1500, 2000)).save(file := io.BytesIO(), "JPEG", exif=exif)
    page = visit(coffee, **DESKTOP)
    described_box(page)
    upload(page, "broken.jpg", file.getvalue()[:2000])
    expect(page.get_by_text("broken.jpg is truncated")).to_be_visible()
    upload(page, "phone.jpg", file.getvalue())
    expect(page.locator("#message")).to_contain_text("Drag a box")
    drag(page, (0.5, 0.5), (1.05, 1.05))
    box = described_box(page)
    assert box == pytest.approx([1000, 750, 1000, 750], abs=4)
    expect_shares(page, answer(describer, file.getvalue(), box)[1].decoder.shares[0])


@contextmanager
def held_up(owner, name):
    """Calls of that method wait until the block is over. Gives an event that the first sets."""
    begun, free, method = threading.Event(), threading.Event(), getattr(owner, name)

    def waiting(*arguments):
        begun.set()
        free.wait(60)
        return method(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, waiting)
        try:
            yield begun
        finally:
            free.set()


def expect_work(page, text):
    expect(page.locator("#busy")).to_contain_text(text)
    expect(page.locator("#busy")).to_be_in_viewport(ratio=1)
    expect(page.locator("#busy")).to_have_css("opacity", "1")


def test_the_page_opens_on_the_shuttle_and_shows_the_queue_and_a_download(visit, url, client):
    with held_up(Service, "describe") as begun:
        earlier = client.submit(handle_file(COFFEE), [[0, 0, 99, 99]], api_name="/describe")
        assert begun.wait(30)
        page = visit(url, **PHONE)
        expect_work(page, "Waiting for the server: number 1 in its queue.")
    earlier.result()
    assert described_box(page) == [355, 0, 105, 270]
    expect(page.locator("#caption")).to_contain_text("NASA")
    expect(page.locator("#examples img").last).to_have_attribute("alt", "Example: coffee")
    expect(page.locator("#busy")).to_be_empty()

    with page.expect_download(), held_up(Service, "_answer"):
        page.get_by_role("button", name="Download JSON").tap()
        expect_work(page, "Preparing the download")
        expect(page.locator("button[aria-busy]")).to_have_text("Download JSON")
    expect(page.locator("button[aria-busy]")).to_have_count(0)


def test_another_family_is_shown_with_its_own_grids_and_methods(visit, serve):
    speaker = load_speaker("toy", plugins=[Path(__file__).parents[1] / "speakers/toy.py"])
    page, row = visit(serve(build_demo(speaker)) + ON_COFFEE), referents_in("coffee")[0]
    (description,) = Describer(speaker).describe([row], Settings())
    expect_shares(page, description.attributions["attention"].decoder.shares[0])
    expect(page.locator(".maps .heat")).to_have_count(2)
    expect(page.get_by_label("Method").locator("option")).to_have_text(
        ["both", *methods_of(speaker)]
    )


def test_a_vision_language_model_is_shown_with_its_outside_and_relative_maps(visit, serve):
    speaker = load_speaker(tiny.folder("qwen2_vl"), prompt="marked")
    (description,) = Describer(speaker).describe(referents_in("coffee")[:1], Settings())
    page = visit(
        serve(build_demo(speaker)) + ON_COFFEE
    )  # only now, since its thread runs the same model
    readout = description.attributions["attention"].decoder
    expect_shares(page, readout.shares[0])
    expect(page.locator(".facts")).to_contain_text(
        f"{readout.outside[0]:.0%} of the weight is outside"
    )
    heat = page.locator(".maps .heat").last
    plain = heat.get_attribute("src")
    page.get_by_label("Maps relative to a neutral request").check()
    expect(heat).not_to_have_attribute("src", plain)
    expect(page.locator(".used")).to_contain_text("Prompt: marked")


def test_found_objects_are_labelled_and_join_the_boxes_drawn_meanwhile(
    visit, serve, describer, tmp_path
):
    detector = Detector(DetectOptions(True, str(save_detector(tmp_path))), "cpu")
    page = visit(serve(build_demo(describer.speaker, detector=detector)) + ON_COFFEE, **DESKTOP)
    chips = page.locator("#chips button")
    described_box(page)
    with held_up(Detector, "find"):
        page.get_by_role("button", name="Find objects").click()
        expect_work(page, "Finding objects")
        drag(page, (0.05, 0.3), (0.25, 0.65))  # nearly the first dog
        add_by_keys(page, "Mark a region", (10, 10, 50, 50))
        page.get_by_role("button", name="Add a distractor").click()
        number(page, "x").fill("400")
    expect(page.locator("#caption")).to_contain_text("Found: 2 dog, 1 cat")
    for name, value in (("y", 10), ("width", 40), ("height", 40)):
        enter(number(page, name), value)
    assert described_box(page) == [400, 10, 40, 40]
    titles = ["region", "dog 2", "cat 1", "distractor 1"]
    expect(chips).to_have_text(["target: dog 1", *titles])
    expect(page.locator("#boxes .box")).to_have_text(["dog 1", *titles])
    chips.first.click()
    assert described_box(page) == pytest.approx([30, 120, 120, 140], abs=2)
    drag(page, (0.5, 0.5), (0.5, 0.5))  # a click
    assert described_box(page) == pytest.approx([240, 120, 120, 160], abs=0.2)
    expect(page.locator("#chips [aria-pressed=true]")).to_have_text("target: cat 1")

    upload(page, "mine.png", COFFEE.read_bytes())  # which has no annotated objects
    expect(page.locator("#caption")).to_have_text("mine.png")
    with held_up(Detector, "find"):
        page.get_by_role("button", name="Objects as partitions").click()
        add_by_keys(page, "Add a partition", (10, 10, 50, 50))
    expect(chips).to_have_count(4)
    assert sorted(chips.all_inner_texts()) == ["cat", "dog 1", "dog 2", "part 1"]
    page.get_by_role("button", name="Find objects").click()
    assert described_box(page) == pytest.approx([30, 120, 120, 160], abs=0.2)
