"""The blind review, through its command and its server."""

import json
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import uvicorn
from fastapi.testclient import TestClient

from modeling_reg.labelling.review import study
from modeling_reg.labelling.review.clicks import read_clicks

CLICKS = Path("clicks.jsonl")


@pytest.fixture
def blind(refexp, table, monkeypatch):
    """Serves two systems' words for six boxes while `visit(client)` runs."""
    data = table({"a.png": "red", "b.png": "blue"})
    for name in "xy":
        Path(f"{name}.json").write_text(json.dumps({n: f"{name} é {n}" for n in range(6)}))

    def blind(visit, *options):
        def run(server, _):
            address = Path("clicks.jsonl.address").read_text().strip()
            visit(TestClient(server.config.app, base_url=address))

        monkeypatch.setattr(uvicorn.Server, "run", run)
        return refexp("review", "x.json", "y.json", *data, "--blind", *options)

    return blind


def start(client, name):
    return client.post("start", params={"participant": name}).json()


def answer(client, name, state, point=(0.15, 0.5)):
    body = {"trial": state["trial"], "point": point, "seconds": 1.5}
    return client.post("answer", params={"participant": name}, json=body)


def test_each_sees_a_referent_once_and_systems_are_balanced():
    splits = {"val": [{"row": n, "ref_id": n, "image_id": n // 2} for n in range(25)]}
    systems = {
        name: {"val": {n: f"{name} {n}" for n in range(24 + (name == "a"))}} for name in "abc"
    }
    lists = study.latin_lists(splits, systems, 12, seed=0)
    shown = Counter(trial.expression for trials in lists for trial in trials)
    assert shown == {f"{name} {n}": 1 for name in "abc" for n in range(24)}
    for trials in lists:
        assert len({trial.row // 2 for trial in trials}) == 12
        assert Counter(trial.system for trial in trials) == dict.fromkeys("abc", 4)
    assert lists == study.latin_lists(splits, dict(reversed(systems.items())), 12, seed=0)
    assert lists != study.latin_lists(splits, systems, 12, seed=1)


def test_a_study_goes_on_after_a_kill_in_the_middle_of_a_line(blind, refexp, monkeypatch):
    before = SimpleNamespace()

    def first_day(client):
        state = start(client, "ada")
        before.state, before.address = answer(client, "ada", state).json(), client.base_url
        assert answer(client, "ada", state).json() == before.state  # sent twice
        assert answer(client, "ada", before.state, (1.2, 0)).status_code == 422
        assert "An id has" in start(client, "=1+1")["error"]
        answer(client, "ada", before.state)

    def second_day(client):
        assert (client.base_url, start(client, "ada")) == (before.address, before.state)
        state = start(client, "bob")
        while state["trial"]:
            state = answer(client, "bob", state).json()
        monkeypatch.setattr(study, "ABSENT_AFTER", -1)
        answer(client, "eve", start(client, "eve"))

    assert blind(first_day).status == 0
    CLICKS.write_bytes(CLICKS.read_bytes()[:-40])
    assert "line 2 was cut off" in blind(second_day).said
    clicks = read_clicks(CLICKS)
    lists = [(click.participant, click.list_number) for click in clicks]
    assert lists == [("ada", 0), *[("bob", 1)] * 6, ("eve", 0)]  # whom Ada's list was left to
    assert (clicks[0].point, clicks[0].seconds) == ((30, 50), 1.5)
    assert all(click.expression == f"{click.system[0]} é {click.ref_id}" for click in clicks)

    scored = refexp("score", "x.json", "--data", "boxes.csv", "--clicks", CLICKS, "--json")
    hits = {click.ref_id: click.bbox[0] == 10 for click in clicks if click.system == "x.json"}
    accuracy = json.loads(scored.out)["people"]["accuracy"]["value"]
    assert accuracy == pytest.approx(100 * sum(hits.values()) / len(hits))


def test_no_other_file_is_written_to_and_no_fault_names_a_file(blind):
    def visit(client):
        state = answer(client, "ada", start(client, "ada")).json()
        pictures = {path: path.read_bytes() for path in Path().glob("*.png")}
        for path in pictures:
            path.write_bytes(b"")
        refusal = client.get("picture", params={"participant": "ada", "trial": state["trial"]})
        assert (refusal.status_code, ".png" in refusal.text) == (400, False)
        for path, content in pictures.items():
            path.write_bytes(content)
        assert "Another server writes" in blind(None).said

    assert blind(visit).status == 0
    line = CLICKS.read_text()
    for content, options, message in [
        (line.encode(), ("--seed", 1), "another study"),
        ((line + line.replace('"study": "', '"study": "0')).encode(), (), "line 2 is of another"),
        (line.replace('version": 1', 'version": 2').encode(), (), "A newer release"),
        (line.encode("utf-16"), (), "Save it as plain UTF-8"),
        (b'{"ref_id": 1, "expression": "dog"}', (), "line 1 is not a click"),
    ]:
        CLICKS.write_bytes(content)
        assert message in blind(None, *options).said
        assert CLICKS.read_bytes() == content
