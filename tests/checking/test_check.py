"""`refexp check` on speakers whose dependence is planted, and on cases that must give chance."""

import csv
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg import InputError, Speaker, analyze, check
from modeling_reg.attribution.methods import METHODS, Method
from modeling_reg.attribution.result import Attribution, Readout
from modeling_reg.checking.pairs import make_pairs
from modeling_reg.checking.results import Lead, accuracy, summarise
from modeling_reg.speakers.stimuli import open_stimuli
from tests.speakers.vlm import tiny

KINDS = "ant bee cat dog eel fox gnu hen".split()  # noqa: SIM905
WORDS = [*KINDS, "<end>", "<unk>"]
COLOURS = np.array([[255 * (n >> bit & 1) for bit in range(3)] for n in range(8)], dtype=np.uint8)


class Planted(Speaker):
    """Each kind has a colour, and a name is likely where its colour is seen."""

    eos_token_id, unk_token_id = 8, 9

    def __init__(self, sign=1):
        self.model = torch.nn.Linear(8, 10, bias=False)
        self.model.weight.data = 3 * sign * torch.eye(10, 8)

    def prepare(self, images, question, box):
        pixels = np.asarray(images[0])[..., None, :]
        return torch.tensor((pixels == COLOURS).all(-1).any((0, 1)), dtype=torch.float32)

    def logits(self, inputs, ids):
        return self.model(inputs).expand(len(ids) + 1, -1)

    def text_to_ids(self, text):
        return [WORDS.index(word) if word in WORDS else 9 for word in text.split()]

    def ids_to_text(self, ids):
        return " ".join(WORDS[token] for token in ids)


def write_boxes(folder, pictures, per_picture=2):
    """The later kind of two is always the larger, further right, and in the later row."""
    random, rows = np.random.default_rng(0), []
    for number in range(pictures):
        pixels = np.full((24, 48, 3), 100, dtype=np.uint8)
        kinds = sorted(random.choice(8, per_picture, replace=False))
        for kind, (x, side) in zip(kinds, [(2, 6), (24, 18)], strict=False):
            pixels[2 : 2 + side, x : x + side] = COLOURS[kind]
            box = [x, 2, side, side]
            rows.append({"image": f"{number}.png", "bbox": box, "category": KINDS[kind]})
        Image.fromarray(pixels).save(folder / f"{number}.png")
    (folder / "boxes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "boxes.jsonl"


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    return write_boxes(tmp_path_factory.mktemp("kinds"), 40)


def checked(boxes, speaker, **options):
    return check(boxes, model=speaker, box_format="xywh", **options)


def covers_chance(score):
    return score["interval"][0] <= score["chance"] == 50 <= score["interval"][1]


def test_a_planted_dependence_is_found_and_the_controls_give_chance(boxes):
    speaker = Planted()
    before = speaker.model.weight.clone()
    result = checked(boxes, speaker, limit=40)
    assert result["methods"]["shapley"]["accuracy"] == 100
    assert result["cases"] == result["methods"]["shapley"]["cases"] == 40
    assert [*result["tasks"]] == ["absent", "shuffled"]
    assert all(covers_chance(task["shapley"]) for task in result["tasks"].values())
    assert result["advice"].startswith("Trust shapley for this model: ")
    assert torch.equal(speaker.model.weight, before)


def test_a_dependence_the_wrong_way_round_fails(boxes):
    result = checked(boxes, Planted(sign=-1), limit=10)
    assert result["methods"]["shapley"]["accuracy"] == 0
    assert result["advice"].startswith("Trust no method")


def test_noise_and_rules_that_ignore_the_name_give_chance(boxes, monkeypatch):
    random = np.random.default_rng(0)
    rules = {
        "noise": lambda box: random.random(),
        "larger": lambda box: box[2] > 10,
        "leftmost": lambda box: box[0] < 10,
        "first": lambda box: True,
    }
    for name, rule in rules.items():

        def attribute(batch, rule=rule):
            firsts = (float(rule(stimulus.box)) for stimulus in batch.stimuli)
            return [Attribution(Readout(np.array([[x, 1 - x]] * 2))) for x in firsts]

        monkeypatch.setitem(METHODS, name, Method((), "", "", has_maps=False))
        module = SimpleNamespace(attribute=attribute, __spec__=None)
        monkeypatch.setitem(sys.modules, f"modeling_reg.attribution.{name}", module)
    result = checked(boxes, Planted(), method=[*rules], limit=80)
    assert covers_chance(noise := result["methods"].pop("noise"))
    assert noise["accuracy"] != 50
    assert [score["accuracy"] for score in result["methods"].values()] == [50] * 3
    assert result["advice"].startswith("Trust no method")
    assert 10 < sum(picture["boxes"][0][0] < 10 for picture in result["pictures"]) < 30


def test_a_method_that_guesses_from_a_names_usual_size_is_not_advised():
    tasks = ("object", "absent")
    leads = [
        Lead(task, "guess", "plain", n, case, 1)
        for task in tasks
        for n in range(20)
        for case in (0, 1)
    ]
    advice = summarise(leads, {"guess": [1]})["advice"]
    assert advice.startswith("Trust no method")
    assert advice.endswith("so it does in the control “absent name”.")
    assert summarise(leads[:40], {"guess": [1]})["advice"].startswith("Trust guess")


def test_objects_are_pasted_together_where_no_picture_has_two(tmp_path):
    selection = select(DataSpec(str(write_boxes(tmp_path, 60, 1)), box_format="xywh"))
    pairs = make_pairs(selection.splits.values(), 25, 0, lambda name: name != "ant")
    assert len({pair.things[0].box for pair in pairs}) == 3  # at the corner, right and below
    for pair in pairs:
        image = open_stimuli([pair.referent])[0].picture.image
        for name, _, (x, y, width, height), *_ in pair.things:
            assert image.getpixel((x + 128, y + 128)) == (*COLOURS[KINDS.index(name)],)
            assert (width, height, name != "ant") == (256, 256, True)
        assert len({*(thing.name for thing in pair.things), *pair.absent}) == 4
    with pytest.raises(InputError, match="no word for bee, cat"):
        make_pairs(selection.splits.values(), 5, 0, lambda name: name == "ant")


def test_two_words_for_one_kind_make_no_pair(tmp_path):
    boxes = write_boxes(tmp_path, 6)
    rows = map(json.loads, boxes.read_text().splitlines())
    names = ["Sofa", "couches", "man", "person", "bat_(animal)", "tench, Tinca tinca"] * 2
    boxes.write_text(
        "\n".join(json.dumps(r | {"category": n}) for r, n in zip(rows, names, strict=True))
    )
    splits = select(DataSpec(str(boxes), box_format="xywh")).splits.values()
    pairs = make_pairs(splits, 50, 0, lambda name: True)
    assert len(pairs) <= 6
    annotated = [{thing.name for thing in pair.things} for pair in pairs if not pair.is_pasted]
    assert annotated == [{"bat", "tench"}] * 2


def test_intervals_are_wilsons_and_a_pictures_cases_count_as_they_agree():
    def wilson(right, count):
        return [100 * end for end in stats.binomtest(right, count).proportion_ci(method="wilson")]

    for pictures, expected in (
        ([[1, 1]] * 16 + [[0, 0]] * 4, wilson(16, 20)),
        ([[1, 0]] * 20, wilson(20, 40)),
        ([[1, 1]] * 20, wilson(20, 20)),
    ):
        assert accuracy(np.array(pictures))["interval"] == pytest.approx(expected, abs=1e-4)


def test_the_best_of_many_noisy_layers_gives_chance_and_a_real_one_is_found():
    def best_layer(leads):
        rows = [
            Lead("object", "attention", f"layer {layer}" if layer < 59 else "plain", n, case, lead)
            for (layer, n, case), lead in np.ndenumerate(leads)
        ]
        return summarise(rows, {"attention": [1]})["corrections"]["at_name"]["best_layer"]

    leads = np.random.default_rng(0).normal(size=(60, 50, 2))
    assert best_layer(leads)["interval"][0] < 50
    leads[7] += 2
    assert best_layer(leads)["layer"] == 7
    assert best_layer(leads)["accuracy"] == 100 * (leads[7] > 0).mean()


def test_without_a_limit_it_stops_in_time_and_says_so(boxes, monkeypatch):
    monkeypatch.setattr("modeling_reg.jobs.check.SECONDS", {"object": 0, "shuffled": 0})
    result = checked(boxes, Planted())
    assert result["cases"] == 2
    assert "stopped for time after 2 cases. --limit 80" in result["notes"][1]
    monkeypatch.setattr("modeling_reg.checking.tasks.SLOW", 0)
    assert checked(boxes, Planted())["tasks"] == {}
    assert checked(boxes, Planted(), limit=2)["tasks"].keys() == {"absent", "shuffled"}


def test_the_command_checks_each_task_and_prints_json_or_a_table(refexp, untrained_folder, boxes):
    data = boxes.with_name("shapes.jsonl")  # whose kinds the model has words for
    data.write_text(boxes.read_text().replace("ant", "red").replace("bee", "blue"))
    command = "check", "--model", untrained_folder, "--data", data, "--box-format", "xywh"
    command += "--limit", 2, "--method", "attention", "--method", "shapley"
    result = json.loads(refexp(*command, "--json").out)
    assert [*result["methods"]] == ["attention", "shapley"]
    assert result["methods"]["shapley"].keys() >= {"accuracy", "interval", "chance", "seconds"}
    assert result["tasks"].keys() == {"place", "shuffled"}
    at_name, after_name = result["corrections"].values()
    assert at_name.keys() == after_name.keys() == {"plain", "per_token", "best_layer", "contrast"}
    assert at_name["contrast"]["accuracy"] == 50  # one query predicts either name
    assert after_name["contrast"]["accuracy"] in (0, 100)
    table = refexp(*command).out
    assert "Which place" in table
    assert "Absent name: not run" in table
    assert table.endswith(result["advice"] + "\n")
    assert "takes no question" in refexp(*command, "--ask", "question").said


def test_a_prompted_model_is_asked_a_question_and_spared_what_a_long_prompt_makes_slow(
    boxes, monkeypatch
):
    monkeypatch.setattr("modeling_reg.checking.tasks.LONG_PROMPT", 1)
    model = tiny.folder("idefics3")
    result = checked(boxes, model, limit=2)
    assert result["ask"] == "question"
    assert [*result["methods"]] == ["shapley", "attention", "norm", "value-zeroing"]
    assert "rollout, alti" in result["notes"][0]
    assert result["corrections"]["after_name"].keys() >= {"no_sinks", "neutral"}
    assert [*checked(boxes, model, limit=2, method="rollout")["methods"]] == ["rollout"]


def test_an_analysis_shows_its_check_beside_the_methods_numbers(tmp_path, refexp):
    boxes, output = write_boxes(tmp_path, 8), tmp_path / "run"
    options = {"limit": 1, "max_new_tokens": 2, "no_images": True, "box_format": "xywh"}
    analyze(boxes, model=Planted(), check=True, output=output, **options)
    assert refexp("report", output, "--output", tmp_path / "again").status == 0
    for folder in (output, tmp_path / "again"):
        page = (folder / "report.html").read_text()
        assert "Checked: shapley traces a name to its object in 100%" in page
        with (folder / "tables/check.csv").open(encoding="utf-8-sig") as table:
            assert float(next(csv.DictReader(table))["object"]) == 100
