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
    """Runs `refexp review`, makes `{(file name, x): (state, text)}` and stops it as Ctrl+C does."""

    def review(*options, decisions=None):
        pictures = []

        def visit(server, _):
            url = next(word for word in caplog.text.split() if word.startswith("http://"))
            client = TestClient(server.config.app, base_url=url)
            pictures.extend(client.get("page").json()["pictures"])
            for picture in pictures:
                for number, box in enumerate(picture["boxes"]):
                    if made := (decisions or {}).get((Path(picture["name"]).name, box["bbox"][0])):
                        body = {"state": made[0], "text": made[1]}
                        client.post(
                            f"decisions/{picture['index']}/{number}/0", json=body
                        ).raise_for_status()
            raise KeyboardInterrupt

        monkeypatch.setattr(uvicorn.Server, "run", visit)
        return SimpleNamespace(**vars(refexp("review", *options)), pictures=pictures)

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
    lines = map(json.loads, Path(odvg).read_text().splitlines())
    return {
        Path(line["filename"]).name: [region["phrase"] for region in line["grounding"]["regions"]]
        for line in lines
    }
