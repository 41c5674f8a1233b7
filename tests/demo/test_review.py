"""The review in a real browser, and the export that follows it."""

import json
import socket
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
import uvicorn
from playwright.sync_api import expect

from dataset_scripts import load_referents
from modeling_reg.labelling.options import ExportOptions
from modeling_reg.labelling.review.decisions import Decisions
from modeling_reg.labelling.review.export import Exporter
from modeling_reg.labelling.review.server import Review, build_app
from modeling_reg.labelling.rows import RowsFile
from tests.labelling.verify.doubles import painted

MARKUP = "<img src=x onerror=alert(1)> dog"
SAID = [
    ("a.png", 10, {"sure dog": 0.99}),
    ("b.png", 10, {"left dog": 0.9, MARKUP: 0.8}),
    ("b.png", 80, {}),
    ("b.png", 150, {"right dgo": 0.61}),
]


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a server of the same rows, and gives its address."""
    monkeypatch.chdir(tmp_path)
    with Path("rows.jsonl").open("w", encoding="utf-8") as file:
        for number, (name, x, said) in enumerate(SAID):
            painted([((0, 0, ord(name[0]), 9), "red")]).save(name)
            row = {"ref_id": number, "ann_id": number, "image_id": ord(name[0]), "image": name}
            row |= {"bbox": [x, 30, 40, 40], "model": "mine", "model_fingerprint": "f00"}
            row |= {"expression": next(iter(said), None), "reason": None if said else "ambiguous"}
            print(
                json.dumps(row | {"expressions": [*said], "sureness": [*said.values()]}), file=file
            )

    def start():
        exporter = Exporter(ExportOptions("odvg", Path("t.jsonl")), False)
        app = build_app(Review(Decisions(RowsFile(Path("rows.jsonl"))), exporter), "secret")
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        listening = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        (thread := threading.Thread(target=server.run, args=([listening],))).start()
        stack.callback(thread.join)
        stack.callback(vars(server).update, should_exit=True, force_exit=True)
        return f"http://127.0.0.1:{listening.getsockname()[1]}/secret/"

    with ExitStack() as stack:
        yield start


def test_keep_edit_drop_and_write(visit, start, refexp):
    page = visit(address := start())
    fields = page.locator("input")
    expect(fields).to_have_count(5)
    shown = [one.input_value() for one in fields.all()]
    assert shown == ["right dgo", "left dog", MARKUP, "", "sure dog"]
    expect(page.locator("img")).to_have_count(2)
    expect(page.locator("li").nth(2)).to_contain_text("also fits another object")
    frame, outline = (page.locator(name).first.bounding_box() for name in ("img", ".box"))
    assert (outline["x"] - frame["x"]) / frame["width"] == pytest.approx(150 / 200, abs=0.01)

    fields.nth(0).fill("left dog")
    fields.nth(0).press("Enter")
    expect(page.locator("form .error").first).to_contain_text("Box 2 has these words too")
    for number, text, key in [
        (0, "right dog", "Enter"),
        (2, MARKUP, "Shift+Enter"),
        (3, "middle dog", "Enter"),
    ]:
        fields.nth(number).fill(text)
        fields.nth(number).press(key)
        expect(fields.nth(number + 1)).to_be_focused()
    page.reload()
    expect(page.locator("#counts")).to_have_text("2 kept, 1 dropped, 2 not yet reviewed")
    page.get_by_role("button", name="Export").click()
    expect(page.locator("#notice")).to_contain_text("Exported 4 expressions for 4 boxes")
    found = sorted((row["sentences"], row["bbox"][0]) for row in load_referents("t.jsonl"))
    assert found == [
        (["left dog"], 10),
        (["middle dog"], 80),
        (["right dog"], 150),
        (["sure dog"], 10),
    ]

    refexp("export", "rows.jsonl", "--format", "refcoco", "--output", "set", "--reviewed-only")
    assert sorted(load_referents("set")["sentences"]) == [["middle dog"], ["right dog"]]
    card = Path("set/README.md").read_text(encoding="utf-8")
    assert "A model wrote these referring expressions: `mine`" in card
    assert "2 were edited or written" in card
    assert page.request.get(address.replace("secret", "guess") + "page").status == 404


@pytest.mark.parametrize("servers", [1, 2])
def test_a_second_tab_overwrites_nothing_that_it_has_not_shown(visit, start, servers):
    addresses = [start() for _ in range(servers)]
    first, second = visit(addresses[0]), visit(addresses[-1])
    expect(second.locator("input")).to_have_count(5)
    first.locator("input").first.fill("right dog")
    first.locator("input").first.press("Enter")
    expect(first.locator("#counts")).to_contain_text("1 kept")
    second.locator("input").nth(1).press("Shift+Enter")
    expect(second.locator("#counts")).to_have_text("1 kept, 1 dropped, 2 not yet reviewed")
    second.locator("input").first.press("Enter")
    expect(second.locator("form .error").first).to_contain_text("has kept this as “right dog”")
    expect(second.locator("input").first).to_have_value("right dog")
    second.locator("input").first.press("Shift+Enter")
    expect(second.locator("#counts")).to_have_text("0 kept, 2 dropped, 2 not yet reviewed")


def test_undo_keeps_typed_words_and_enter_passes_over_a_dropped_field(visit, start):
    page = visit(start())
    fields, forms = page.locator("input"), page.locator("form")
    fields.first.fill("right dog")
    for state in ("kept", "open"):
        forms.first.get_by_role("button", name="Keep").click()
        expect(forms.first).to_have_attribute("data-state", state)
    for key in ("Shift+Enter", "Enter"):
        fields.nth(1).press(key)
        expect(fields.nth(2)).to_be_focused()
    page.reload()
    expect(fields.first).to_have_value("right dog")
    expect(forms.nth(1)).to_have_attribute("data-state", "dropped")
