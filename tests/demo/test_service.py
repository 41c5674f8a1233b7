import base64
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import numpy as np
import pillow_heif
import pytest
import torch
from gradio.route_utils import delete_files_created_by_app
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image

from benchmarks.visitors import visit
from dataset_scripts.builtin.examples import EXAMPLES, referents_in
from modeling_reg import load_pipeline, register_partition
from modeling_reg.attribution.methods import METHODS
from modeling_reg.core.errors import InputError
from modeling_reg.demo.app import build_demo
from modeling_reg.demo.photographs import MAX_SIDE, MAX_UPLOAD_MEGABYTES, Photographs
from modeling_reg.demo.service import Service
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.settings import Settings
from modeling_reg.model.extra_partitions import REGISTERED
from modeling_reg.report.maps import heat_layers
from modeling_reg.speakers.reg.speaker import RegSpeaker
from modeling_reg.training.reg.presets import new_model

COFFEE = EXAMPLES["coffee"].path
BOXES = [[172, 17, 240, 290], [322, 66, 103, 262]]


def request(key="examples:coffee", box=BOXES[0], expression="", **options):
    return {"key": key, "box": box, "distractors": [], "expression": expression, "options": options}


def panel(describer, **asked):
    return Service([describer], Photographs()).readout(request(**asked))["panels"][0]


def pixels_of(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))).astype(int)


def test_the_api_gives_what_the_pipeline_gives(client, url, describer):
    assert url.startswith("http://127.0.0.1:")
    pipe, image = load_pipeline(describer.speaker.name, "cpu"), handle_file(COFFEE)
    item = {"image": COFFEE, "boxes": BOXES}
    assert client.predict(image, BOXES, api_name="/describe") == pipe(item)
    asked = {"method": "alti", "expression": "red ring", "options": {"hide": ["context"]}}
    assert client.predict(image, BOXES, api_name="/describe", **asked) == pipe(
        item | {"expression": "red ring"}, method="alti", hide=["context"]
    )
    assert list(client.view_api(return_format="dict")["named_endpoints"]) == ["/describe"]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"boxes": [[500, 0, 200, 10]]}, "leaves the 600x400 image"),
        ({"boxes": []}, "boxes as"),
        ({"boxes": BOXES * 17}, "up to 32 boxes"),
        ({"boxes": BOXES, "options": {"num_beams": 500}}, "up to 10 beams"),
        ({"boxes": BOXES, "options": {"decoding": "consensus", "num_beams": 33}}, "up to 32 beams"),
        ({"boxes": BOXES, "options": {"colour": 1}}, "Unknown option colour"),
        ({"boxes": BOXES, "expression": "red " * 60}, "up to 200 characters"),
    ],
)
def test_the_api_names_a_mistake(client, asked, cause):
    with pytest.raises(AppError, match=cause):
        client.predict(handle_file(COFFEE), api_name="/describe", **asked)


def test_uploads_past_the_limits_are_refused(client, tmp_path):
    Image.new("1", (MAX_SIDE + 1, 2)).save(wide := tmp_path / "wide.png")
    with pytest.raises(AppError, match="the limit is 10,000 a side"):
        client.predict(handle_file(wide), BOXES, api_name="/describe")
    with (heavy := tmp_path / "heavy.jpg").open("wb") as file:
        file.truncate((MAX_UPLOAD_MEGABYTES << 20) + 1)
    with pytest.raises(ValueError, match="exceeds the maximum file size"):
        client.predict(handle_file(heavy), BOXES, api_name="/describe")


def test_a_dozen_visitors_with_large_photographs_each_get_their_own_result(url, describer):
    colours = [(20 * visitor, 255 - 20 * visitor, 90) for visitor in range(12)]
    box, photographs = [1000, 600, 2000, 1200], []
    for colour in colours:
        Image.new("RGB", (4000, 3000), colour).save(file := io.BytesIO(), "JPEG")
        photographs.append(file.getvalue())
    with httpx2.Client(base_url=url, timeout=300) as web, ThreadPoolExecutor(12) as crowd:
        readouts = list(crowd.map(lambda one: visit(web, one, box), photographs))
    seen = [pixels_of(readout["views"][0]["view"])[160, 160] for readout in readouts]
    assert np.abs(np.array(seen) - colours).max() <= 3
    log_probs = [readout["sentences"][0]["log_prob"] for readout in readouts]
    rows = [{"image": photograph, "bbox": box} for photograph in photographs[::10]]
    alone = [description.log_prob for description in describer.describe(rows, Settings(()))]
    assert log_probs[::10] == pytest.approx(alone, abs=1e-4)
    assert len(set(log_probs)) == 12


def test_uploads_expire_and_the_visitor_is_told(serve, describer, tmp_path):
    demo = build_demo(describer.speaker)
    client = Client(serve(demo), token=False, verbose=False, analytics_enabled=False)
    Image.new("RGB", (600, 400), "teal").save(tmp_path / "mine.png")
    client.predict(handle_file(tmp_path / "mine.png"), BOXES, api_name="/describe")
    client.close()
    (stored,) = demo.upload_file_set
    photographs = Photographs()
    key = photographs.add_upload(Path(stored))
    delete_files_created_by_app(demo, age=demo.delete_cache[1])
    assert photographs.scene(key)["width"] == 600
    delete_files_created_by_app(demo, age=0)
    assert demo.delete_cache == (60, 30 * 60)
    with pytest.raises(InputError, match="deleted after 30 minutes"):
        photographs.scene(key)


@pytest.mark.parametrize("name", ["sixteen.png", "phone.heic", "clear.webp"])
def test_an_upload_is_shown_as_the_model_sees_it(tmp_path, name):
    path = tmp_path / name
    if name == "sixteen.png":
        Image.fromarray(np.full((40, 64), 128 * 257, dtype=np.uint16)).save(path)
    elif name == "phone.heic":
        pillow_heif.from_pillow(Image.new("RGB", (64, 40), (128,) * 3)).save(path)
    else:
        Image.new("RGBA", (64, 40), (0, 0, 0, 127)).save(path, lossless=True)
    photographs = Photographs()
    shown = pixels_of(photographs.scene(photographs.add_upload(path))["picture"])
    assert shown.shape == (40, 64, 3)
    assert np.abs(shown - 128).max() <= 3


def test_a_head_map_is_that_of_the_figures(describer):
    data = panel(describer)
    row = {"image": COFFEE, "bbox": BOXES[0]}
    decoder = (
        describer.describe([row], Settings(head_maps=True))[0].attributions["attention"].decoder
    )
    weights = decoder.head_maps[2, 1, 3]
    target, location, context = data["sentences"][0]["words"][2]["layers"][1]["heads"][3]["maps"]
    expected = heat_layers(layout := describer.speaker.model.config.layout, weights)
    assert np.array_equal(pixels_of(target), expected["target"])
    assert np.array_equal(pixels_of(context), expected["context"])
    assert location == layout["location"].of(weights).tolist()


def test_noise_is_visible_in_its_own_view_only(describer):
    clean, noisy = (panel(describer, noise=n)["views"] for n in ({}, {"target": 1}))
    contexts = (pixels_of(views[2]["view"]).astype(float) for views in (clean, noisy))
    assert np.abs(np.subtract(*contexts)).mean() < 0.5  # resizing smears the hole's edge
    middle = np.asarray(pixels_of(noisy[0]["view"]))[100:-100, 100:-100]  # without the padding
    assert middle.mean((0, 1)) == pytest.approx([127.5] * 3, abs=12)


@pytest.mark.parametrize("method", METHODS)
def test_any_partitions_are_read_out_by_every_method(method, monkeypatch):
    monkeypatch.setitem(REGISTERED, "crowd", None)  # so that it is removed afterwards
    register_partition("crowd", 2, lambda referent: [1, len(referent["objects"])])
    torch.manual_seed(0)
    model, processor = new_model("tiny", ["red ring"], changes={"partitions": ["target", "crowd"]})
    describer = Describer(RegSpeaker(model, processor))
    data = panel(describer, expression="red ring", method=method, max_new_tokens=2)
    assert [(part["name"], part["tokens"]) for part in data["views"]] == [
        ("target", []),
        ("crowd", [0, 1]),
    ]
    cell = data["sentences"][1]["words"][0]["all"]
    row = {"image": COFFEE, "bbox": BOXES[0], "objects": referents_in("coffee")[0]["objects"]}
    ((own,),) = describer.explain([row], [["red ring"]], Settings((method,)))
    assert cell["shares"] == pytest.approx(own.attributions[method].decoder.shares[0], abs=1e-5)
    assert (sum(cell["shares"]), cell["delta"]) == (pytest.approx(1), None)
    assert (cell["maps"] is None) == (method in ("value-zeroing", "shapley"))


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ({"speakers": ["bundled"]}, "no such model"),
        ({"speakers": [-1]}, "no such model"),
        ({"speakers": [0, 0, 0]}, "one model, or two"),
        ({"options": {"model": "bundled"}}, "Unknown option model"),
        ({"options": {"rerank_listener": "bundled"}}, "Unknown option rerank_listener"),
        ({"region": str(COFFEE)}, "box"),
        ({"key": str(COFFEE)}, "this one is gone"),
        ({"key": f"examples:{COFFEE}"}, "example"),
        ({"key": "data:1"}, "no referent 1"),
        ({"distractors": [[700, 0, 10, 10]]}, "leaves the 600x400 image"),
        ({"distractors": [[10, 10, 0, 10]]}, "is empty"),
        ({"foil": "red " * 60}, "up to 200 characters"),
    ],
)
def test_a_visitor_can_name_no_model_or_path_and_no_box_is_dropped(describer, part, cause):
    with pytest.raises(InputError, match=cause):
        Service([describer], Photographs()).readout(request() | part)
