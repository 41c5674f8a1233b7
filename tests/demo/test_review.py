"""The review in a real browser, the export that follows it, and the blind review."""

import io
import json
import socket
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect

from dataset_scripts import load_referents
from dataset_scripts.spec import DataSpec
from modeling_reg.labelling.options import ExportOptions, StudyOptions
from modeling_reg.labelling.review.clicks import read_clicks
from modeling_reg.labelling.review.decisions import Decisions
from modeling_reg.labelling.review.export import Exporter
from modeling_reg.labelling.review.server import Review, build_app
from modeling_reg.labelling.review.study import Study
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
def host(tmp_path, monkeypatch):
    """Serves a review or a study, and gives its address."""
    monkeypatch.chdir(tmp_path)

    def host(work):
        server = uvicorn.Server(uvicorn.Config(build_app(work, "secret"), log_level="error"))
        listening = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        (thread := threading.Thread(target=server.run, args=([listening],))).start()
        stack.callback(thread.join)
        stack.callback(vars(server).update, should_exit=True, force_exit=True)
        return f"http://127.0.0.1:{listening.getsockname()[1]}/secret/"

    with ExitStack() as stack:
        yield host


@pytest.fixture
def start(host):
    """Starts a server of the same rows, and gives its address."""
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
        return host(Review(Decisions(RowsFile(Path("rows.jsonl"))), exporter))

    return start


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


def test_participants_click_in_the_pictures_own_pixels_and_are_told_nothing(visit, host):
    """The photograph lies on its side in its file, and is larger than what is sent."""
    boxes = {"red": (1311, 117, 233, 171), "blue": (151, 619, 277, 193)}
    upright, exif = (
        painted([(box, paint) for paint, box in boxes.items()], (1800, 900)),
        Image.Exif(),
    )
    exif[274] = 6
    upright.rotate(90, expand=True).save("holiday.jpg", exif=exif, comment="a caption")
    ids = {"red": 70707, "blue": 80808}
    rows = [f"holiday.jpg,{ids[paint]},{str(box)[1:-1]}" for paint, box in boxes.items()]
    Path("boxes.csv").write_text("\n".join(["image,ref_id,x,y,w,h", *rows]))
    systems = {Path("alpha.json"): "thing", Path("omega.json"): MARKUP}
    for path, noun in systems.items():
        path.write_text(json.dumps({ids[paint]: f"{paint} {noun}" for paint in boxes}))
    study = Study([*systems], DataSpec("boxes.csv"), StudyOptions(True, completion_code="C0DE"))
    address, responses = host(study), []

    def click_the_paint(page, progress):
        """By what the screen shows. A double click must not answer the next picture too."""
        expect(page.locator("#progress")).to_have_text(progress)
        paint = page.locator("#expression").inner_text().split()[0]
        screen = Image.open(io.BytesIO(page.screenshot(scale="css"))).convert("RGB")
        red, green, blue = np.moveaxis(np.asarray(screen, int), 2, 0)
        down, across = np.nonzero({"red": red, "blue": blue}[paint] - green > 200)
        page.mouse.dblclick(across.mean() + 0.5, down.mean() + 0.5)

    ada = visit(f"{address}?PROLIFIC_PID=ada", viewport={"width": 900, "height": 400})
    bob = visit(address, viewport={"width": 360, "height": 640}, device_scale_factor=2)
    bob.get_by_label("Your id").fill("bob")
    ada.on("response", responses.append)
    for page in (ada, bob):
        page.get_by_role("button", name="Start").click()
        click_the_paint(page, "1 of 2")
    click_the_paint(ada, "2 of 2")
    expect(ada.locator("#end")).to_contain_text("C0DE")
    bob.reload()
    bob.get_by_role("button", name="Start").click()
    expect(bob.locator("#progress")).to_have_text("2 of 2")
    bob.get_by_role("button", name="I cannot tell").click()
    expect(bob.locator("#end")).to_be_visible()

    *pointed, unsure = clicks = read_clicks(Path("clicks.jsonl"))
    assert [click.participant for click in clicks] == ["ada", "bob", "ada", "bob"]
    assert len({(click.ref_id, click.system) for click in clicks}) == 4
    assert unsure.point is None
    for click in pointed:
        x, y, w, h = boxes[click.expression.split()[0]]
        assert click.point == pytest.approx((x + w / 2, y + h / 2), abs=8)
        assert click.bbox == (x, y, w, h)
        assert 0 < click.seconds < 30

    states = [response.json() for response in responses if "/picture" not in response.url]
    assert [[*state] for state in states] == [["done", "total", "trial", "expression", "code"]] * 3
    assert [state["code"] for state in states] == [None, None, "C0DE"]
    first, second = (response.body() for response in responses if "/picture" in response.url)
    assert first == second  # for two boxes, so none is drawn
    sent = str([ada.content(), first, [(r.url, r.headers) for r in responses], states])
    for secret in ("alpha", "omega", "holiday", "caption", "70707", "80808"):
        assert secret not in sent
    for route in ("page", "pictures/0", "review.js", "../openapi.json", "../start?participant=x"):
        assert ada.request.get(address + route).status == 404
