"""What the page shows and hands out is what was used, in a real browser."""

import io
import json
import shlex
from itertools import combinations
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from dataset_scripts.distractors import distractors_of
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.core.private_paths import short_name
from modeling_reg.demo.app import build_demo
from modeling_reg.demo.reproduce import Launch
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.requests import Request
from modeling_reg.inference.settings import Settings
from modeling_reg.listeners.exact import ExactListener
from tests.demo.visiting import (
    COFFEE,
    DESKTOP,
    PHONE,
    add_by_keys,
    choose,
    described_box,
    downloaded,
    drag,
    enter,
    expect_shares,
    expect_values,
    numbers_in,
    overflowing,
    upload,
)

DATA = DataSpec("scenes:240", splits=("test",))
PHOTOGRAPH = np.s_[84:430, 24:544]  # where the coffee picture lies in a downloaded figure


@pytest.fixture(scope="module")
def rows():
    return select(DATA).splits["test"]


@pytest.fixture(scope="module")
def other(untrained_folder):
    return load_speaker(untrained_folder, "cpu")


@pytest.fixture(scope="module")
def study(serve, describer, other, rows):
    """Two speakers, a dataset and a listener."""
    started = Launch(data=DATA, listener="exact")
    more = {"splits": {"test": rows}, "listener": ExactListener(), "started": started}
    return serve(build_demo(describer.speaker, other, **more))


def said(page, row=0):
    return page.locator(".sentence").nth(row).locator(".word:not(.end)")


def expect_old(page, reason):
    expect(page.locator("#status")).to_contain_text(f"Old result. {reason}")
    expect(page.locator(".download:enabled")).to_have_count(0)
    expect(page.locator("#said")).to_have_count(0)


def test_a_result_is_old_until_it_answers_the_settings_on_show(visit, coffee):
    page = visit(coffee, **DESKTOP)
    described_box(page)
    expect(page.locator(".used")).to_contain_text("Greedy; no distractor")
    typed = page.get_by_label("Score your own expression")
    enter(typed, "red ring")
    expect(said(page, 1)).to_have_text(["red", "ring"])
    typed.fill("blue ring")
    expect_old(page, "Press Enter")
    typed.press("Enter")
    expect(said(page, 1)).to_have_text(["blue", "ring"])

    enter(page.get_by_label("Noise on the target"), 1.5)
    expect_old(page, "Noise on the target: give a number from 0 to 1.")
    enter(page.get_by_label("Noise on the target"), 0.5)
    choose(page, "Decoding", "beam")
    enter(page.get_by_label("Beams"), 2.5)
    expect_old(page, "Beams: give a whole number from 1 to 10.")
    choose(page, "Decoding", "es")
    page.get_by_role("checkbox", name="location").check()
    page.get_by_alt_text("Example: camera").click()
    expect(page.locator("#caption")).to_contain_text("Varshney")
    described_box(page)
    marked = ["but with no distractor", "Noise on 50% of the target", "Hidden: location"]
    expect(page.locator(".used mark")).to_contain_text(marked)
    expect(page.locator(".sentence")).to_have_count(1)  # what was typed was of another photograph


def test_a_network_cut_loses_neither_the_photograph_nor_the_boxes(visit, coffee):
    page = visit(coffee, **DESKTOP)
    described_box(page)
    upload(page, "mine.png", COFFEE.read_bytes())
    expect(page.locator("#caption")).to_have_text("mine.png")
    drag(page, (0.1, 0.1), (0.5, 0.5))
    described_box(page)
    page.context.set_offline(True)
    expect_old(page, "The connection to the server is lost")
    page.get_by_role("button", name="Add a distractor").click()
    drag(page, (0.6, 0.6), (0.9, 0.9))
    page.context.set_offline(False)
    for step in (lambda: None, page.reload):
        step()
        expect(page.locator(".used")).to_contain_text("ignores the distractor")
        expect(page.locator("#chips button")).to_have_text(["target", "distractor 1"])
        expect(page.locator("#caption")).to_have_text("mine.png")
        expect(page.locator(".download:enabled")).to_have_count(2)

    held = []
    page.route("**/gradio_api/upload*", lambda route: held.append(route), times=1)
    upload(page, "slow.png", COFFEE.read_bytes())
    expect_old(page, "Opening the photograph")
    page.get_by_alt_text("Example: cat").click()
    expect(page.locator("#caption")).to_contain_text("Walt")
    with page.expect_request("**/queue/join*"):
        held[0].continue_()
    drag(page, (0.1, 0.1), (0.3, 0.3))
    described_box(page)  # which waited its turn behind the upload
    expect(page.locator("#caption")).to_contain_text("Walt")
    upload(page, "again.png", COFFEE.read_bytes())
    expect(page.locator("#chips button")).to_have_text(["target", "distractor 1"])

    page.route("**/queue/data*", lambda route: route.abort(), times=1)  # cut while it answers
    drag(page, (0.2, 0.2), (0.4, 0.4))
    page.get_by_role("button", name="target", exact=True).click()
    assert described_box(page) == pytest.approx([120, 80, 120, 80], abs=2)


def test_a_dataset_is_opened_by_ref_id_and_the_page_follows_the_box(visit, study, rows, describer):
    row, neighbour = next(
        pair
        for pair in combinations(list(rows)[4:], 2)
        if all(pair[0][name] == pair[1][name] for name in ("image_id", "category"))
    )
    page = visit(f"{study}?ref_id={row['ref_id']}", **DESKTOP)
    assert described_box(page) == row["bbox"]
    (scored,) = describer.explain([row], [row["sentences"]], Settings())
    for place, own in enumerate(scored, 1):
        expect(said(page, place)).to_have_text(own.expression.split())
        about = page.locator(".about").nth(place)
        expect(about).to_contain_text(f"{own.log_prob:.2f}".replace("-", "−"))
        expect(page.locator(".verdict").nth(place)).to_contain_text("chose the target (100%)")

    enter(page.get_by_label("Score your own expression"), neighbour["sentences"][0])
    titles = page.locator("#chips .distractor").all_inner_texts()
    boxes = [rival["bbox"] for rival in distractors_of(row, row["width"], row["height"])]
    title = titles[boxes.index(tuple(neighbour["bbox"]))]
    expect(page.locator(".verdict").nth(1)).to_have_text(
        f"The listener chose {title} (100%), not the target (0%)."
    )
    expect(page.locator("#boxes .distractor")).to_have_text(titles)
    enter(page.get_by_label("Score your own expression"), row["category"])
    expect(page.locator(".verdict").nth(1)).to_contain_text("cannot choose one box")
    enter(page.get_by_label("Score your own expression"), "")

    x, y, w, h = (value / row["width"] for value in neighbour["bbox"])
    drag(page, *[(x + w / 2, y + h / 2)] * 2)
    expect(page.locator("#caption")).to_contain_text(f"ref_id {neighbour['ref_id']} in test")
    expect(said(page, 1)).to_have_text(neighbour["sentences"][0].split())
    assert page.url.endswith(f"?ref_id={neighbour['ref_id']}&split=test")
    drag(page, (0.02, 0.02), (0.3, 0.2))
    expect(page.locator("#caption")).to_contain_text(
        "This box is not one of the dataset's objects."
    )
    expect(page.locator(".sentence")).to_have_count(1)
    expect(page.get_by_label("ref_id")).to_be_empty()
    assert page.url == study and "ref_id" not in page.locator("#caption").inner_text()

    enter(page.get_by_label("ref_id"), "nope")
    expect(page.locator("#refusal")).to_contain_text("has the ref_id nope")
    enter(page.get_by_label("ref_id"), rows[-1]["ref_id"])
    expect(page.locator("#caption")).to_contain_text(f"({len(rows)} of {len(rows)})")
    page.context.set_offline(True)
    expect_old(page, "The connection")
    page.locator("#next").click(click_count=3)
    page.context.set_offline(False)
    described_box(page)
    place = page.locator("#next").bounding_box()
    for expected in (rows[0], rows[1]):
        page.mouse.click(place["x"] + 5, place["y"] + 5)
        expect(page.get_by_label("ref_id")).to_have_value(str(expected["ref_id"]))
        assert described_box(page) == expected["bbox"]


def test_after_a_restart_with_other_rows_the_address_opens_the_same_referent(
    visit, serve, describer, rows
):
    first, second = (
        build_demo(describer.speaker, splits={"test": rows.select(order)})
        for order in (range(8), range(7, -1, -1))
    )
    address, row = serve(first), rows[1]
    page = visit(f"{address}?ref_id={row['ref_id']}", **DESKTOP)
    expect(page.locator("#caption")).to_contain_text(f"ref_id {row['ref_id']} in test (2 of 8)")
    described_box(page)
    page.goto("about:blank")
    first.close(verbose=False)
    serve(second, urlsplit(address).port)
    page.go_back()
    expect(page.locator("#caption")).to_contain_text(f"ref_id {row['ref_id']} in test (7 of 8)")
    assert described_box(page) == row["bbox"]


def test_two_speakers_stand_side_by_side_with_and_without_distractors(
    visit, study, rows, describer, other
):
    page = visit(study, **DESKTOP)
    page.get_by_label("Score people's sentences").uncheck()
    choose(page, "Decoding", "es")
    enter(page.get_by_label("λ"), 0.25)
    choose(page, "Beside it", "1")
    settings = Settings.from_keywords({"decoding": "es", "lam": 0.25})
    for panel, speaker in enumerate((describer, Describer(other))):
        shown = page.locator(".panel").nth(panel)
        expect(shown.locator(".used")).to_contain_text("lambda 0.25, against")
        expect(shown.locator(".about > :first-child")).to_have_text(
            [f"{short_name(speaker.speaker.name)} says", "Without the distractors"]
        )
        for place, own in enumerate((settings, Settings())):
            (expected,) = speaker.describe([rows[0]], own)
            expect(said(shown, place)).to_have_text([w.text for w in expected.words if w.text])
    left, right = (own.bounding_box() for own in page.locator(".panel").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]


def test_a_foil_and_a_region_each_have_a_row_that_fits_a_phone(visit, coffee, describer):
    page = visit(coffee, **PHONE)
    box = described_box(page)
    enter(page.get_by_label("Score your own expression"), "red ring")
    enter(page.get_by_label("a foil"), "square")
    add_by_keys(page, "Mark a region", (200, 50, 150, 120))
    regions = {"r": [200, 50, 150, 120]}
    request = Request({"image": COFFEE, "bbox": box}, ["red ring"], "red square", regions)
    ((expected,),) = describer.run([request], Settings(("shapley",)))
    expect(page.locator(".cause")).to_have_text("What “ring, not square” depended on")
    expect_values(page, expected.attributions["shapley"], 1)
    expect(page.locator(".foil h3")).to_have_text("Why “ring” and not “square”?")
    signed, foil = expected.attributions["shapley"].signed[1], page.locator(".foil p")
    favoured = "ring" if signed.max() > -signed.min() else "square"
    strongest = expected.layout.names[np.abs(signed).argmax()]
    expect(foil).to_contain_text(f"“{favoured}” is the {strongest} ({abs(signed).max():.2f} nats)")
    expect(foil).to_contain_text("After “red”")
    effects, region = expected.regions["r"].effect, page.locator(".of-region")
    expect(region).to_contain_text("What does the region do for “ring” rather than “square”?")
    expect(region).to_contain_text(f"{abs(effects[1]):.2f} nats")
    said(page, 1).first.tap()
    expect(region).to_contain_text(f"{abs(effects[0]):.2f} nats")
    expect(foil).to_be_visible()
    page.get_by_text("What the terms mean").tap()
    assert overflowing(page) == []

    enter(page.get_by_label("Score your own expression"), "")
    enter(page.get_by_label("a foil"), "tall")
    expect(page.locator(".foil h3")).to_have_text("Which word should “tall” replace?")
    *_, last = said(page).all_inner_texts()
    page.locator(".foil button").last.tap()
    expect(page.locator(".foil h3")).to_have_text(f"Why “{last}” and not “tall”?")


@pytest.mark.parametrize("on_data", [False, True])
def test_downloads_equal_the_screen_and_their_command_repeats_them(
    visit, coffee, study, rows, refexp, tmp_path, on_data
):
    page = visit(study if on_data else coffee, **DESKTOP)
    described_box(page)
    if not on_data:
        add_by_keys(page, "Add a distractor", (322.5, 66, 103, 262))
    choose(page, "Decoding", "rsa")
    enter(page.get_by_label("Noise on the context"), 0.3)
    enter(page.get_by_label("Score your own expression"), "-red 'ring'")
    expect(page.locator(".about").nth(2)).to_contain_text("Your expression")
    described_box(page)
    if on_data:
        page.locator(".encoder").click()
        page.locator(".norm").check()
    page.locator("[name=cell-0-2]").click()
    view, key = (
        ("encoder,layer=0,head=2,per-token", "shares_norm")
        if on_data
        else ("layer=0,head=2", "shares")
    )

    results = json.loads(downloaded(page, "json"))
    assert len(results) == page.locator(".sentence").count()
    assert {own["view"]["name"] for own in results} == {view}
    assert {own["used"]["ref_id"] for own in results} == {rows[0]["ref_id"] if on_data else None}
    expect_shares(page, results[2]["view"]["words"][0][key].values())
    for result in results[:4]:
        words = shlex.split(result.pop("used")["command"])[1:]
        (again,) = json.loads(refexp(*words, "--json").out)
        if on_data and "--distractor=none" in words:  # on the page, it is heard among them
            again |= {name: result[name] for name in result if name.startswith("listener")}
        assert numbers_in(again) == pytest.approx(numbers_in(result), abs=1e-4)

    typed = json.loads(downloaded(page, "json"))[2]["used"]["command"]
    refexp(*shlex.split(typed)[1:], "--figure", tmp_path / "again.png")
    ours, theirs = (
        np.asarray(Image.open(file).convert("L"), int)[:550]  # the notes below say more
        for file in (io.BytesIO(downloaded(page, "figure")), tmp_path / "again.png")
    )
    assert np.abs(ours - theirs).mean() < 0.5
    page.locator("[name=cell-0-all]").click()
    another = np.asarray(Image.open(io.BytesIO(downloaded(page, "figure"))).convert("L"), int)
    assert np.abs(another[:550] - ours).mean() > 0.5
    if not on_data:
        page.get_by_role("button", name="Remove").click()
        expect(page.locator(".used")).to_contain_text("no distractor")
        alone = np.asarray(Image.open(io.BytesIO(downloaded(page, "figure"))).convert("L"), int)
        rows, columns = np.nonzero(np.abs(alone[PHOTOGRAPH] - another[PHOTOGRAPH]) > 40)
        outline = np.array([columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)]) * 600 / 520
        assert outline == pytest.approx([322.5, 66, 103, 262], abs=5)
