"""A listener on a small random SigLIP, through every way to use one."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dataset_scripts import load_referents
from modeling_reg import InputError, load_listener, load_pipeline
from modeling_reg.listeners.embedding.head import places_of
from modeling_reg.listeners.embedding.listener import caption_of
from modeling_reg.training import listener as training
from modeling_reg.training.listener import train_listener
from modeling_reg.training.options import TrainOptions


@pytest.fixture(scope="module")
def folder(tmp_path_factory, siglip_shape, things):
    output = tmp_path_factory.mktemp("listener") / "own"
    values = {"epochs": 12, "batch_size": 16, "learning_rate": 3e-3, "other_objects": 0.2}
    train_listener(TrainOptions(data=things, output=output, model=siglip_shape, **values))
    return output


@pytest.fixture(scope="module")
def rows(things):
    return list(load_referents(things, split="val"))


@pytest.mark.parametrize(
    ("text", "caption"),
    [
        ("The man on the far left in a red hat", "a photo of a man in a red hat"),
        ("top right orange", "a photo of an orange"),
        ("zebra closest to us", "a photo of a zebra"),
        ("the one in the middle", None),
    ],
)
def test_siglip_is_not_asked_about_places(text, caption):
    assert caption_of(text) == caption


@given(st.lists(st.tuples(*[st.integers(1, 50)] * 4), min_size=1, max_size=6), st.randoms())
def test_a_boxs_place_depends_on_neither_order_nor_scale(boxes, random):
    order = random.sample(range(len(boxes)), len(boxes))
    moved = [[2 * value for value in boxes[index]] for index in order]
    torch.testing.assert_close(places_of(moved, 256, 512), places_of(boxes, 128, 256)[order])


def test_it_learns_places_and_colours(folder, rows):
    listener, right = load_listener(folder), []
    for start in range(0, len(rows), 4):
        group = rows[start : start + 4]
        for index, row in enumerate(group):
            heard = listener.hear(row["image"], [r["bbox"] for r in group], row["sentences"][0])
            assert sum(heard["probabilities"]) == pytest.approx(1)
            assert [type(fits) for fits in heard["fits"]] == [bool] * 4
            right.append(np.argmax(heard["probabilities"]) == index)
    assert np.mean(right) > 0.7  # a place alone would give a half


def test_the_order_of_the_boxes_does_not_matter(folder, rows):
    boxes, image = [row["bbox"] for row in rows[:4]], rows[0]["image"]
    one, other = (load_listener(folder).hear(image, b, "red box") for b in (boxes, boxes[::-1]))
    assert one["probabilities"] == pytest.approx(other["probabilities"][::-1], abs=1e-5)
    assert json.loads(json.dumps(one))["fits"] == other["fits"][::-1]


def test_a_speaker_turned_round_answers_the_same_call(scenes_folder):
    row = load_referents("scenes:300", split="val")[0]
    boxes = [row["bbox"], *(one["bbox"] for one in row["objects"][:3])]
    heard = load_listener(scenes_folder).hear(row["image"], boxes, row["sentences"][0])
    items = {"image": row["image"], "boxes": boxes, "expression": row["sentences"][0]}
    log_probs = torch.tensor([one["log_prob"] for one in load_pipeline(scenes_folder)(items)])
    assert heard["probabilities"] == pytest.approx(log_probs.softmax(0).tolist(), abs=1e-4)
    assert heard["fits"] == [None] * 4
    framed = f"I see the {row['sentences'][0]} in the image."
    assert load_listener(scenes_folder).hear(row["image"], boxes, framed) == heard


@pytest.mark.parametrize(
    ("boxes", "text", "message"),
    [
        ([], "box", "Give `boxes` as"),
        ([1, 2, 30, 40], "box", "Give `boxes` as"),
        ([[500, 500, 5, 5]], "box", "192x192"),
        ([[1, 2, 30, 40]] * 1001, "box", "at most 1,000"),
        ([[1, 2, 30, 40]], " ?", "a word in it"),
        ([[1, 2, 30, 40]], ["box"], "one text"),
    ],
)
def test_bad_input_is_named(folder, rows, boxes, text, message):
    with pytest.raises(InputError, match=message):
        load_listener(folder).hear(rows[0]["image"], boxes, text)


def test_a_very_long_text_is_heard_by_its_start(folder, rows):
    listener, boxes = load_listener(folder), [row["bbox"] for row in rows[:2]]
    long, longer = (listener.hear(rows[0]["image"], boxes, "red box " * n) for n in (50, 5000))
    assert long == longer


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "Upgrade"),
        ({"backbone_digest": "0"}, "not those"),
        ({"words": []}, "Could not load"),
    ],
)
def test_a_folder_that_does_not_fit_is_refused(folder, tmp_path, change, message):
    config = shutil.copytree(folder, tmp_path / "copy") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_listener(config.parent)


def test_training_replaces_nothing(folder, things):
    with pytest.raises(InputError, match="finished run"):
        train_listener(TrainOptions(data=things, output=folder))


def test_an_interrupted_training_ends_with_the_same_weights(
    tmp_path, things, siglip_shape, monkeypatch
):
    def train(name):
        output = tmp_path / name
        train_listener(TrainOptions(data=things, output=output, model=siglip_shape, epochs=2))
        return torch.load(output / ".resume/state.pt", weights_only=True)["weights"]

    whole, epochs = train("whole"), [training._train_epoch] * 3
    monkeypatch.setattr(training, "_train_epoch", lambda *given: epochs.pop(0)(*given))
    epochs[1] = Mock(side_effect=KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        train("parts")
    torch.testing.assert_close(train("parts"), whole, rtol=0, atol=0)


def test_rerank_takes_the_beam_that_the_listener_understands_best(folder, open_folder, rows):
    from modeling_reg.speakers.base import EncodingOptions
    from modeling_reg.speakers.stimuli import open_stimuli

    pipe, listener = load_pipeline(open_folder, rerank_listener=folder), load_listener(folder)
    speaker, boxes = pipe.describer.speaker, [row["bbox"] for row in rows[:4]]
    item = {"image": rows[0]["image"], "boxes": boxes}
    chosen = [one["expression"] for one in pipe(item, decoding="rerank", num_beams=6, lam=0)]
    seen = speaker.encode(open_stimuli(rows[:4]), EncodingOptions())
    for index, beams in enumerate(
        speaker.beam_search(seen, 20, num_beams=6, num_return_sequences=6)
    ):
        heard = {
            w.text: listener.hear(item["image"], boxes, w.text)["probabilities"][index]
            for w in beams
            if w.text
        }
        assert heard[chosen[index]] == pytest.approx(max(heard.values()), abs=1e-5)
    alone = {"image": item["image"], "box": boxes[0]}
    assert pipe(alone, decoding="rerank", num_beams=6) == pipe(alone, num_beams=6)


@pytest.mark.parametrize("reranks", [False, True])
def test_a_listener_that_judges_what_it_chose_is_flagged(
    refexp, folder, open_folder, things, tmp_path, reranks
):
    data = ("--data", things, "--split", "val", "--limit", 8, "--listener", folder)
    model = (
        "--model",
        open_folder,
        *("--decoding", "rerank", "--rerank-listener", folder) * reranks,
    )
    assert refexp("generate", *data, *model, "--output", tmp_path / "said.jsonl").status == 0
    written = [json.loads(line) for line in (tmp_path / "said.jsonl").read_text().splitlines()]
    assert {"own_listener" in row["flags"] for row in written} == {reranks}
    scored = refexp("score", tmp_path / "said.jsonl", *data, "--no-meteor", "--json")
    heard = json.loads(scored.out)["listener"]
    assert heard["judges_itself"] == reranks
    verdicts = [row["listener_correct"] for row in written if row["listener_candidates"] > 1]
    assert heard["accuracy"]["value"] == pytest.approx(100 * np.mean(verdicts))
    assert refexp("analyze", *data, *model, "--output", tmp_path / "analysis").status == 0
    run = json.loads((tmp_path / "analysis/summary.json").read_text())["run"]
    assert run["listener"]["judges_itself"] == reranks


def test_a_rerank_listener_needs_that_decoding(refexp, folder):
    refused = refexp("describe", "examples:cat", "--rerank-listener", folder)
    assert refused.status
    assert "is for --decoding rerank" in refused.said


def test_the_bundled_listener_is_no_speaker():
    with pytest.raises(InputError, match="does not speak"):
        load_pipeline("bundled-listener")


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_lower_precision_moves_it_a_little_and_is_told_apart(
    folder, rows, monkeypatch, precision
):
    monkeypatch.setattr("modeling_reg.speakers.precision.arithmetic.NARROWEST_LINEAR", 16)
    monkeypatch.setattr("modeling_reg.speakers.precision.speed.gain", lambda *_: 1)
    full, lower = load_listener(folder), load_listener(folder, precision=precision)
    asked = rows[0]["image"], [row["bbox"] for row in rows[:4]], "red box"
    gap = np.subtract(*(own.hear(*asked)["probabilities"] for own in (full, lower)))
    assert 0 < np.abs(gap).max() < 0.05
    assert full._listener.fingerprint != lower._listener.fingerprint


def test_crops_that_the_speaker_saw_are_not_seen_again(folder, open_folder, rows):
    pipe, alone, beside = load_pipeline(open_folder), load_listener(folder), load_listener(folder)
    beside._listener.share_with(pipe.describer.speaker)
    pipe(rows[:4])
    beside._listener.backbone.register_forward_hook(lambda *_: pytest.fail("Seen again."))
    asked = rows[0]["image"], [row["bbox"] for row in rows[:4]], "red box"
    wanted = alone.hear(*asked)["probabilities"]
    assert beside.hear(*asked)["probabilities"] == pytest.approx(wanted, abs=1e-5)
    beside._listener.share_with(load_pipeline(open_folder, precision="int8").describer.speaker)
    assert beside._listener.views is None
