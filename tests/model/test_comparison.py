"""Yu et al.'s comparison features: their values, and what they let a speaker say."""

import json

import numpy as np
import pytest
import torch

from dataset_scripts import load_referents
from modeling_reg import load_pipeline
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.model.comparison import neighbours_of, place_differences
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.reg.presets import new_model
from modeling_reg.training.run import train

COMPARING = {"partitions": "target,location,context,visual_comparison,location_comparison"}


def test_a_neighbours_five_numbers():
    values = place_differences((10, 20, 20, 40), [(40, 0, 10, 20)])
    assert values[0].tolist() == [1, -1, 1.5, -0.5, 0.25]
    assert values.shape == (5, 5)
    assert not values[1:].any()


def test_neighbours_are_the_five_nearest_of_the_category():
    boxes = [(x, 0, 10, 10) for x in (70, 30, 95, 10, 50, 20, 0, 60, 500)]
    objects = [{"bbox": box, "category": "cat" if box[0] == 20 else "dog"} for box in boxes]
    referent = {"category": "dog", "objects": objects}
    assert [box[0] for box in neighbours_of((0, 0, 10, 10), 100, 100, referent)] == [
        10,
        30,
        50,
        60,
        70,
    ]
    given = referent | {"distractors": [boxes[2]]}
    assert neighbours_of((0, 0, 10, 10), 100, 100, given) == [(95, 0, 5, 10)]


@torch.no_grad()
def test_the_visual_token_is_the_mean_difference_of_pooled_features():
    model, processor = new_model("tiny", ["a"], changes=COMPARING)
    row = load_referents("scenes:2", split="val")[0]
    boxes = [row["bbox"], *(one["bbox"] for one in row["objects"][:2])]
    referents = [{"distractors": boxes}, {}, {}]
    inputs = processor(row["image"], boxes, referents=referents, return_tensors="pt")
    own, *others = model.encoder.backbone(inputs.pixel_values).mean(1)
    expected = model.encoder.look_projection((others[0] + others[1]) / 2 - own)
    visible, layout = inputs.pop("visible"), model.config.layout
    (position,) = layout["visual_comparison"].positions
    token = (
        model.encoder.embed(**inputs)[0, position]
        - model.encoder.position_embeddings.weight[position]
    )
    torch.testing.assert_close(token, expected, atol=1e-5, rtol=0)
    assert visible[:, position:].sum(1).tolist() == [1 + 2 * 5, 0, 0]
    assert model.generate(**inputs, visible=visible, num_beams=2).shape[0] == 3


def test_cached_neighbours_give_the_loss_of_fresh_ones(tmp_path):
    options = {"data": "scenes:6", "preset": "tiny", "model": COMPARING | {"freeze_backbone": True}}
    cached, fresh = (
        train(
            TrainOptions(output=tmp_path / str(own), cache_features=own, epochs=1, **options)
        ).best
        for own in (True, False)
    )
    assert cached["val_loss"] == pytest.approx(fresh["val_loss"], abs=1e-3)
    assert load_checkpoint(str(tmp_path / "True"))[0].config.format_version == 3


@pytest.fixture(scope="module")
def speakers(tmp_path_factory):
    folder, options = (
        tmp_path_factory.mktemp("pairs"),
        {"data": "scenes:pairs:300", "preset": "tiny"},
    )
    for name, model in (("plain", {}), ("comparing", COMPARING)):
        train(
            TrainOptions(
                output=folder / name,
                model=model,
                epochs=4,
                lr_drop_epoch=3,
                batch_size=32,
                **options,
            )
        )
    return folder


@pytest.mark.slow
def test_they_let_the_exact_listener_find_the_bigger_one(refexp, speakers):
    def accuracy(name):
        output = speakers / f"{name}.jsonl"
        data = ("--data", "scenes:pairs:1200", "--split", "test", "--listener", "exact")
        assert refexp("generate", *data, "--model", speakers / name, "--output", output).status == 0
        return np.mean(
            [json.loads(line)["listener_correct"] for line in output.read_text().splitlines()]
        )

    assert accuracy("plain") < 0.7
    assert accuracy("comparing") > 0.9


@pytest.mark.slow
def test_they_take_the_share_of_that_word(speakers):
    rows = [
        r | {"expression": r["sentences"][1]}
        for r in load_referents("scenes:pairs:300", split="test")
    ]
    results = load_pipeline(speakers / "comparing")(rows, method="shapley")

    def share(word):
        found = [one["words"][word]["shares"] for one in results]
        return np.mean([own["location_comparison"] + own["visual_comparison"] for own in found])

    assert share(1) > 0.5 > share(2)  # "the bigger red circle"


@pytest.mark.slow
def test_given_boxes_are_each_others_neighbours_also_as_distractors(speakers):
    first, second = list(load_referents("scenes:pairs:300", split="test"))[:2]
    pipe = load_pipeline(speakers / "comparing")
    item = {"image": first["image"], "boxes": [first["bbox"], second["bbox"]]}
    assert pipe(item, decoding="rsa") == pipe([first, second], decoding="rsa")
    (alone,) = pipe({"image": first["image"], "box": first["bbox"]})
    assert alone["visible"]["location_comparison"] == alone["visible"]["visual_comparison"] == 0
