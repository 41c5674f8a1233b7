"""A speaker whose words are known, and a review that is driven through its own server."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import uvicorn
from fastapi.testclient import TestClient

from tests.labelling.verify.doubles import painted
from tests.speakers.watched import watched

PLACES = {10: "left circle", 80: "a square", 150: "right triangle"}  # the words, by a box's x


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REFEXP_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def table():
    """Paints `{path: colour}`, and lists the three boxes of each. Gives --data."""

    def table(colours, splits=None):
        lines = ["image,x,y,w,h" + ",split" * bool(splits)]
        for number, (path, colour) in enumerate(colours.items()):
            Path(path).parent.mkdir(exist_ok=True)
            painted([((0, 0, 200, 100), colour)]).save(path)
            split = f",{splits[number]}" if splits else ""
            lines += [f"{path},{x},30,40,40{split}" for x in PLACES]
        Path("boxes.csv").write_text("\n".join(lines))
        return "--data", "boxes.csv"

    return table


@pytest.fixture
def generate(refexp, untrained_folder, inject):
    boxes = []

    def say(speaker, *_, **__):
        return [[speaker.tokenize(PLACES[box[0]])] for box in boxes]

    def see(referents, _):
        boxes[:] = [referent["bbox"] for referent in referents]

    inject(watched(see, say))
    return lambda *options: refexp("generate", "--model", untrained_folder, *options)


@pytest.fixture
def review(refexp, monkeypatch, caplog):
    """Runs `refexp review`, makes `{(file name, x): (state, text)}` and stops it as Ctrl+C does.

    A dictionary in the pair's place corrects the box.
    """

    def review(*options, decisions=None):
        pictures, urls = [], []

        def visit(server, _):
            url = next(word for word in caplog.text.split() if word.startswith("http://"))
            urls.append(url)
            client = TestClient(server.config.app, base_url=url)
            for index in dict.fromkeys(
                box[0] for box in client.post("search", json={}).json()["boxes"]
            ):
                pictures.append(picture := client.get(f"pictures/{index}").json())
                for number, box in enumerate(picture["boxes"]):
                    if made := (decisions or {}).get((Path(picture["name"]).name, box["bbox"][0])):
                        seen = box["judgement"]
                        if not isinstance(made, dict):
                            made = {"decisions": [{"state": made[0], "text": made[1]}]}
                        body = {"new": seen | made, "seen": seen}
                        client.post(f"decisions/{index}/{number}", json=body).raise_for_status()
            raise KeyboardInterrupt

        monkeypatch.setattr(uvicorn.Server, "run", visit)
        return SimpleNamespace(**vars(refexp("review", *options)), pictures=pictures, urls=urls)

    return review


@pytest.fixture
def export(refexp):
    """Gives what it `said`, and the exported `phrases` by their picture's file name."""

    def export(rows, *options):
        Path("out.jsonl").unlink(missing_ok=True)
        done = refexp("export", rows, "--format", "odvg", "--output", "out.jsonl", *options)
        return SimpleNamespace(**vars(done), phrases=None if done.status else phrases("out.jsonl"))

    return export


def phrases(odvg):
    by_picture = {}
    for line in map(json.loads, Path(odvg).read_text().splitlines()):
        regions = line["grounding"]["regions"]
        by_picture.setdefault(Path(line["filename"]).name, []).extend(r["phrase"] for r in regions)
    return by_picture


def write_rows(*rows):
    """Of 200x100 pictures, which are painted unless they are there."""
    with Path("rows.jsonl").open("w") as file:
        for number, row in enumerate(rows):
            row = {"image": "a.png", "bbox": [10 + 20 * number, 30, 15, 15]} | row
            if not Path(row["image"]).exists():
                painted([(row["bbox"], "red")]).save(row["image"])
            ids = {"ref_id": number, "ann_id": number, "image_id": ord(row["image"][0])}
            print(json.dumps(ids | {"expression": "it", "model_fingerprint": "f"} | row), file=file)
    return "rows.jsonl"
