"""The review in a real browser, the export that follows it, and the blind review."""

import io
import json
import socket
import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect

from dataset_scripts import load_referents
from dataset_scripts.spec import DataSpec
from modeling_reg.labelling.options import ExportOptions, StudyOptions
from modeling_reg.labelling.review.boxes import Review
from modeling_reg.labelling.review.clicks import read_clicks
from modeling_reg.labelling.review.decisions import Decisions
from modeling_reg.labelling.review.export import Exporter
from modeling_reg.labelling.review.server import build_app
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

    def host(work, port=0):
        server = uvicorn.Server(uvicorn.Config(build_app(work, "secret"), log_level="error"))
        listening = stack.enter_context(socket.create_server(("127.0.0.1", port)))
        (thread := threading.Thread(target=server.run, args=([listening],))).start()
        stack.callback(thread.join)
        stack.callback(vars(server).update, should_exit=True)
        return f"http://127.0.0.1:{listening.getsockname()[1]}/secret/"

    with ExitStack() as stack:
        host.stop = stack.close
        yield host


def write_rows(boxes):
    with Path("rows.jsonl").open("w", encoding="utf-8") as file:
        for number, (name, x, said, *changes) in enumerate(boxes):
            if not Path(name).exists():
                painted([((0, 0, ord(name[0]), 9), "red")]).save(name)
            row = {"ref_id": number, "ann_id": number, "image_id": name, "image": name}
            row |= {"bbox": [x, 30, 40, 40], "model": "mine", "model_fingerprint": "f00"}
            row |= {"expression": next(iter(said), None), "reason": None if said else "ambiguous"}
            row |= {"expressions": [*said], "sureness": [*said.values()], "category": "dog"}
            print(json.dumps(row | dict(*changes)), file=file)


@pytest.fixture
def start(host):
    """Starts a server of rows.jsonl, and gives its address."""
    write_rows(SAID)

    def start(port=0):
        exporter = Exporter(ExportOptions("odvg", Path("t.jsonl")), True)
        return host(Review(Decisions(RowsFile(Path("rows.jsonl"))), exporter), port)

    return start


def judging(page, text):
    expect(page.locator(".expression:focus")).to_have_value(text)


def counts(page, text):
    expect(page.locator("#counts")).to_contain_text(text)


def test_keep_edit_drop_write_and_export(visit, start, refexp):
    page = visit(address := start())
    judging(page, "right dgo")
    fields = page.locator(".expression")
    assert [field.input_value() for field in fields.all()] == ["right dgo", "left dog", MARKUP, ""]
    expect(page.locator("li").nth(2)).to_contain_text("also fits another object")
    frame, outline = (page.locator(f".stage {name}").bounding_box() for name in ("img", ".current"))
    assert (outline["x"] - frame["x"]) / frame["width"] == pytest.approx(150 / 200, abs=0.01)

    fields.nth(0).fill("left dog")
    fields.nth(0).press("Enter")
    expect(page.locator("li .error").first).to_contain_text("Box 2 has these words too")
    for number, text, key in [
        (0, "right dog", "Enter"),
        (3, "middle dog", "Enter"),
        (2, MARKUP, "Shift+Enter"),
    ]:
        fields.nth(number).fill(text)
        fields.nth(number).press(key)
        judging(page, "left dog" if number == 0 else "sure dog")
        if number == 3:
            page.keyboard.press("PageUp")
            judging(page, "right dog")
    counts(page, "2 kept, 1 dropped, 2 not yet reviewed")
    for choice, exported in (("Leave them out", 2), ("Export them too", 4)):
        page.locator("#export").click()
        expect(page.locator("dialog")).to_contain_text("2 of the 4 expressions are not yet")
        page.get_by_role("button", name=choice).click()
        expect(page.locator("#notice")).to_contain_text(f"Exported {exported} expressions")
    found = sorted((*row["sentences"], row["bbox"][0]) for row in load_referents("t.jsonl"))
    assert found == [("left dog", 10), ("middle dog", 80), ("right dog", 150), ("sure dog", 10)]

    refexp("export", "rows.jsonl", "--format", "refcoco", "--output", "set", "--reviewed-only")
    assert sorted(load_referents("set")["sentences"]) == [["middle dog"], ["right dog"]]
    card = Path("set/README.md").read_text(encoding="utf-8")
    assert "A model wrote these referring expressions: `mine`" in card
    assert "2 were edited or written" in card
    assert page.request.get(address.replace("secret", "guess") + "pictures/0").status == 404


@pytest.mark.parametrize("servers", [1, 2])
def test_a_second_tab_overwrites_nothing_that_it_has_not_shown(visit, start, servers):
    addresses = [start() for _ in range(servers)]
    first, second = visit(addresses[0]), visit(addresses[-1])
    judging(second, "right dgo")
    first.locator(".expression").first.fill("right dog")
    first.keyboard.press("Enter")
    counts(first, "1 kept")
    fields = second.locator(".expression")
    fields.nth(1).press("Shift+Enter")
    counts(second, "1 kept, 1 dropped, 2 not yet reviewed")
    fields.first.press("Enter")
    expect(second.locator("li .error").first).to_contain_text("another tab changed this box")
    expect(fields.first).to_have_value("right dog")
    fields.first.press("Shift+Enter")
    counts(second, "0 kept, 2 dropped, 2 not yet reviewed")
    first.get_by_role("button", name="Undo").click()
    expect(first.locator("li .error").first).to_contain_text("another tab changed this box")


def test_quick_keys_land_on_no_earlier_box_and_on_none_that_is_not_shown(visit, start):
    page, held = visit(start()), []
    judging(page, "right dgo")
    page.route("**/decisions/**", held.append)
    for key in ("Enter", "Shift+Enter", "Enter", "Shift+Enter", "x"):
        page.keyboard.press(key)
    page.unroute("**/decisions/**")
    judging(page, "sure dog")
    rows = RowsFile(Path("rows.jsonl"))
    states = {e.text: e.state for row in rows for e in Decisions(rows).entries(row) if e.text}
    assert states == {
        "right dgo": "kept",
        "left dog": "dropped",
        MARKUP: "kept",
        "sure dog": "open",
    }


def test_a_class_is_corrected_a_box_removed_and_all_undone(visit, start):
    page = visit(start())
    judging(page, "right dgo")
    page.get_by_label("Class of box 2").fill("wolf")
    page.keyboard.press("Enter")
    expect(page.locator(".expression").nth(1)).to_have_value("left wolf")
    page.get_by_role("button", name="No such object").first.click()
    counts(page, "3 not yet reviewed; 1 removed")
    page.keyboard.press("PageDown")
    judging(page, "sure dog")
    page.keyboard.press("Enter")
    judging(page, "left wolf")
    for text in ("sure dog", "right dgo", "left dog"):
        page.keyboard.press("Alt+KeyU")
        judging(page, text)
    expect(page.get_by_label("Class of box 2")).to_have_value("dog")
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    assert Decisions(RowsFile(Path("rows.jsonl"))).count() == 0


def test_a_restart_returns_to_the_same_place(visit, start, host):
    page = visit(address := start())
    judging(page, "right dgo")
    page.keyboard.press("PageDown")
    judging(page, "sure dog")
    host.stop()
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("does not answer")
    start(urlsplit(address).port)
    page.goto("about:blank")
    page.goto(address)
    judging(page, "sure dog")
    page.keyboard.press("Enter")
    counts(page, "1 kept")


def test_a_search_in_5000_rows(visit, start):
    kinds = "dog", "cat", "crab"
    write_rows(
        (f"p{n // 50}.png", n % 50 * 3, {f"{kinds[n % 3]} no{n}x": 0.5}, {"category": kinds[n % 3]})
        for n in range(5000)
    )
    page = visit(start())
    expect(page.locator("#place")).to_have_text("Picture 1 of 100")
    page.get_by_label("Words").fill("NO4321x")
    page.keyboard.press("Enter")
    judging(page, "cat no4321x")
    page.keyboard.press("Shift+Enter")
    counts(page, "1 dropped")
    page.get_by_label("Words").fill("")
    page.get_by_label("Picture's name").fill("p86.")
    page.get_by_label("Show the class").select_option("cat")
    expect(page.locator("#notice")).to_have_text("17 boxes found.")
    page.get_by_label("Show the state").select_option("dropped")
    expect(page.locator("#notice")).to_have_text("1 box found.")
    page.reload()
    judging(page, "cat no4321x")
    expect(page.locator("#place")).to_have_text("Picture 1 of 1")


@pytest.mark.parametrize("window", [(1366, 650), (390, 700)])
def test_the_judged_box_and_its_field_are_in_the_window(visit, start, window):
    small = [300, 2900, 30, 20]
    painted([(small, "blue")], (1000, 3000)).save("tall.png")
    boxes = [[10 + 20 * n, 100 * n, 400, 900] for n in range(19)] + [small]
    flags = {"flags": ["small_box"]}
    write_rows(
        ("tall.png", 0, {f"dog {n}": n / 20}, {"bbox": b} | flags) for n, b in enumerate(boxes)
    )
    page = visit(start(), viewport=dict(zip(("width", "height"), window, strict=True)))
    for number in range(20):
        judging(page, f"dog {number}")
        for part in (".stage .current", ".expression:focus"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
        if number < 19:
            page.keyboard.press("Enter")
    expect(page.locator("li.current")).to_contain_text("smaller than those")
    expect(page.locator("#zoom img")).to_have_js_property("naturalWidth", 60)
    zoomed = Image.open(io.BytesIO(page.locator("#zoom .box").screenshot())).convert("RGB")
    red, _, blue = zoomed.getpixel((zoomed.width // 2, zoomed.height // 2))
    assert (blue - red > 200, zoomed.width > 30) == (True, True)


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
    for route in (
        "images/0",
        "pictures/0",
        "review.js",
        "../openapi.json",
        "../start?participant=x",
    ):
        assert ada.request.get(address + route).status == 404
