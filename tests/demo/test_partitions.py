"""Questions and a visitor's own partitions. What the page shows is held against the pipeline."""

import base64
import io
import json
import shlex

import numpy as np
import pytest
from gradio_client import Client, handle_file
from PIL import Image
from playwright.sync_api import expect

from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg import InputError, load_pipeline
from modeling_reg.demo.app import build_demo
from modeling_reg.demo.photographs import Photographs
from modeling_reg.demo.service import Service
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from tests.demo.visiting import (
    COFFEE,
    DESKTOP,
    ON_COFFEE,
    PHONE,
    add_by_keys,
    choose,
    described_box,
    downloaded,
    drag,
    enter,
    expect_shares,
    numbers_in,
)
from tests.speakers.vlm import tiny

QUESTION, NAME = "Name <b>'red' $(ring)?", '-<i>"cup"'
CUP, SPOON = [172, 17, 240, 290], [322, 66, 103, 262]


@pytest.fixture(scope="module")
def pipe():
    return load_pipeline(tiny.folder("qwen2_vl"), "cpu")


@pytest.fixture(scope="module")
def speaker():
    """Not the pipeline's, since the server's thread runs it."""
    return load_speaker(tiny.folder("qwen2_vl"), "cpu")


@pytest.fixture(scope="module")
def asking(serve, speaker):
    return serve(build_demo(speaker))


def expect_word(page, word):
    """One of the pipeline's, by name."""
    rows = [*word["signed"].items(), ("baseline", word["baseline"])]
    texts = [f"{value:+z.2f}".replace("-", "−") for _, value in rows]
    expect(page.locator(".values b")).to_have_text(texts)
    expect(page.locator(".values > :nth-child(4n + 1)")).to_have_text([name for name, _ in rows])
    errors = [f"±{error:.2f}" for error in (word["errors"] or {}).values()]
    expect(page.locator(".standard-error")).to_have_text(errors)
    expect_shares(page, word["shares"].values())


def expect_painted(page, result, word, places):
    """`places` has a pixel of the photograph within each of some regions."""
    content = base64.b64decode(page.locator(".value-map").get_attribute("src").partition(",")[2])
    layer = Image.open(io.BytesIO(content)).resize((600, 400), Image.Resampling.NEAREST)
    peak = max(1, *(abs(value) for row in result["words"] for value in row["signed"].values()))
    for name, place in places.items():
        red, _, blue, opacity = layer.getpixel(place)
        level = opacity / 215 * np.sign(red - blue)
        assert level == pytest.approx(word["signed"][name] / peak, abs=0.01)


def test_a_question_is_answered_with_drawn_partitions_and_its_words(visit, asking, pipe, refexp):
    page, item = visit(asking + ON_COFFEE, **DESKTOP), {"image": COFFEE, "question": QUESTION}
    enter(page.get_by_label("Question"), QUESTION)
    expect_word(page, pipe([item])[0]["words"][0])
    expect(page.locator(".used")).to_contain_text("Question about the picture")
    expect(page.locator("#said")).to_have_count(0)

    add_by_keys(page, "Add a partition", CUP)
    enter(page.get_by_label("Name of the partition"), NAME)
    page.get_by_label("its words as partitions").check()
    page.get_by_role("checkbox", name="word:red").check()
    enter(page.get_by_label(f"Noise on the {NAME}"), 0.5)
    item["partitions"] = [{NAME: CUP}, "words"]
    (result,) = pipe([item], hide=["word:red"], noise={NAME: 0.5})
    expect_word(page, result["words"][0])
    page.locator(".word").nth(1).click()
    expect_word(page, word := result["words"][1])
    expect_painted(page, result, word, {NAME: (300, 150), "rest": (20, 20)})
    expect(page.locator(".question")).to_have_text(QUESTION)
    ring = f"{word['signed']['word:ring']:+z.2f}".replace("-", "−")
    expect(page.locator(".question mark", has_text="ring")).to_have_attribute("title", ring)
    expect(page.locator(".division")).to_contain_text("tokens are hidden. The values are exact")
    expect(page.locator(".question b, #chips i, .values i, #controls i")).to_have_count(0)

    (saved,) = json.loads(downloaded(page, "json"))
    words = shlex.split(saved.pop("used")["command"])[1:]
    (again,) = json.loads(refexp(*words, "--json").out)
    for other in (saved, again):
        assert numbers_in(other) == pytest.approx(numbers_in(result), abs=1e-4)

    page.get_by_role("button", name="Remove").click()  # and its noise goes with it
    drag(page, (0.5, 0.25), (0.9, 0.75))
    box = described_box(page)
    expect(page.get_by_label("about the box")).to_be_checked()
    item |= {"box": box, "partitions": [{"target": box}, "words"]}
    expect_word(page, pipe([item], hide=["word:red"])[0]["words"][0])


def test_the_papers_model_takes_objects_and_a_grid_beside_its_box(visit, coffee, describer):
    page, pipe = visit(coffee, **PHONE), load_pipeline(describer.speaker.name, "cpu")
    item = {"image": COFFEE, "box": described_box(page)}
    expect(page.get_by_label("Question")).to_have_count(0)
    expect(page.locator(".division > *")).to_have_count(0)
    page.get_by_role("button", name="Objects as partitions").tap()
    expect(page.locator("#chips .partition")).to_have_text(["cup", "spoon", "saucer"])
    enter(page.get_by_label("Name of the partition"), "spoon")
    expect(page.locator("#refusal")).to_contain_text("There is a partition “spoon” already")
    page.get_by_role("button", name="saucer").tap()
    page.get_by_role("button", name="Remove").tap()
    partitions = {"cup": CUP, "spoon": SPOON}
    expect_word(page, pipe([item | {"partitions": partitions}])[0]["words"][0])

    choose(page, "Grid", "5x5")
    expect(page.locator("#message")).to_contain_text("up to 25 partitions, not 27")
    for _ in partitions:
        page.get_by_role("button", name="Remove").tap()
    choose(page, "Grid", "3x3")
    expect(page.get_by_role("checkbox", name="r2c0")).to_be_visible()
    choose(page, "Region for noise", "r2c0")
    enter(page.get_by_label("Noise on the r2c0"), 1)
    (result,) = pipe([item | {"partitions": "grid:3x3"}], noise={"r2c0": 1})
    expect_word(page, word := result["words"][0])
    assert word["errors"]
    expect_painted(page, result, word, {"r2c0": (20, 380), "r0c2": (580, 20)})
    expect(page.locator(".division")).to_contain_text("a standard error")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]


def test_the_figure_is_that_of_its_command(speaker, refexp, tmp_path):
    partitions = [{"cup": CUP, "verb": {"text": "Name"}}]
    asked = {"key": "examples:coffee", "question": "Name it.", "partitions": partitions}
    asked |= {"options": {"absence": "repaint", "max_new_tokens": 2}, "speaker": 0, "view": ""}
    service = Service([Describer(speaker)], Photographs())
    (saved,) = json.loads(service.download(asked | {"kind": "json"})["text"])
    assert saved["absence"] == "repaint"
    refexp(*shlex.split(saved["used"]["command"])[1:], "--figure", tmp_path / "again.png")
    url = service.download(asked | {"kind": "figure", "sentence": 0})["url"]
    ours, theirs = (
        np.asarray(Image.open(file).convert("L"), int)[:450]  # the notes below say more
        for file in (io.BytesIO(base64.b64decode(url.partition(",")[2])), tmp_path / "again.png")
    )
    assert np.abs(ours - theirs).mean() < 0.5


def test_the_api_takes_a_question_and_partitions(asking, pipe):
    client = Client(asking, token=False, verbose=False, analytics_enabled=False)
    options = {"max_new_tokens": 2}
    for partitions in ("grid:1x2", {"cup": CUP, "verb": {"text": "Name"}}):
        item = {"question": QUESTION, "partitions": partitions}
        results = client.predict(handle_file(COFFEE), **item, options=options, api_name="/describe")
        expected = pipe([item | {"image": COFFEE}], **options)
        assert numbers_in(results) == pytest.approx(numbers_in(expected), abs=1e-4)
    client.close()


def test_no_partition_can_name_a_file_that_the_pipeline_would_read(speaker, pipe, tmp_path):
    mask = Image.new("L", (600, 400))
    mask.paste(255, (0, 0, 300, 400))
    mask.save(path := str(tmp_path / "mask.png"))
    service, options = Service([Describer(speaker)], Photographs()), {"max_new_tokens": 1}
    fields = ({"mask": path}, {"bbox": path}, {"region": path, "text": None})
    for given in ({"a": path}, f"a={path}", [f"a=image:0:{path}"], *({"a": f} for f in fields)):
        item = {"question": "Name it.", "partitions": given}
        assert "a" in pipe([item | {"image": COFFEE}], **options)[0]["visible"]
        with pytest.raises(InputError, match="takes no masks"):
            service.readout(item | {"key": "examples:coffee", "options": options})
        with pytest.raises(InputError, match="takes no masks"):
            service.describe(COFFEE.read_bytes(), None, None, options, **item)
    asked = {"key": "examples:coffee", "question": "Name it.", "options": options}
    assert service.readout(asked | {"images": [path, path]}) == service.readout(asked)


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ({"question": " "}, "or a question"),
        ({"question": "why " * 60}, "up to 200 characters"),
        ({"partitions": ["grid:5x5", "words"]}, "up to 25 partitions, not 27"),
        ({"partitions": {"a=b": CUP}}, "without a comma or an equals sign"),
        ({"partitions": [{"a": CUP}, {"a ": SPOON}]}, "named twice"),
        ({"partitions": {"a": [CUP]}}, "not four numbers"),
        ({"partitions": "grid:2x3", "options": {"absence": "repaint"}}, "up to 5 partitions"),
        ({"options": {"coalitions": 4096}}, "up to 256 coalitions"),
        ({"options": {"images": ["a.png"]}}, "Unknown option images"),
    ],
)
def test_a_mistake_or_too_much_work_is_refused_before_the_model_runs(
    speaker, monkeypatch, part, cause
):
    monkeypatch.setattr(speaker, "encode", None)
    asked = {"key": "examples:coffee", "question": "Name it.", "options": {}}
    with pytest.raises(InputError, match=cause):
        Service([Describer(speaker)], Photographs()).readout(asked | part)


def test_kept_encodings_are_not_those_of_another_question_or_other_partitions(speaker):
    options = {"decoding": "es", "max_new_tokens": 2, "method": "attention"}  # which keeps them
    first = {"key": "examples:coffee", "box": CUP, "distractors": [SPOON], "options": options}
    first |= {"question": "Name it.", "partitions": {"a": CUP}}
    service = Service([Describer(speaker)], Photographs())
    before = service.readout(first)
    for change in ({"question": "Describe the picture."}, {"partitions": {"a": SPOON}}):
        fresh = Service([Describer(speaker)], Photographs()).readout(first | change)
        assert service.readout(first | change) == fresh != before


def test_a_row_with_a_question_is_not_shown_as_if_it_had_none():
    rows = select(DataSpec("scenes:240", splits=("test",))).splits["test"].select(range(2))
    photographs = Photographs({"test": rows.add_column("question", [None, "Which?"])})
    assert [row["number"] for row in photographs.scene(photographs.key_at(1))["known"]] == [1]
    with pytest.raises(InputError, match="this row has a question"):
        photographs.scene(photographs.key_at(2))
