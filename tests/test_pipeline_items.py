"""Each item is read whole, and for itself."""

import numpy as np
import pytest
import torch

from dataset_scripts.builtin.scenes import scene_referents
from modeling_reg import InputError, load_pipeline, register_partition
from modeling_reg.checkpoints.saving import save_checkpoint
from modeling_reg.decoding.sampling import sampler
from modeling_reg.model import extra_partitions
from modeling_reg.speakers.base import SpeakerInfo
from modeling_reg.speakers.stimuli import open_stimuli
from modeling_reg.training.reg.presets import new_model

ROWS = list(scene_referents("train", 3))
ITEM = {"image": ROWS[0]["image"], "box": ROWS[0]["bbox"]}


@pytest.fixture(scope="module")
def pipe(untrained_folder):
    return load_pipeline(untrained_folder, max_new_tokens=3)


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ({"expresion": "red"}, "Did you mean `expression`"),
        ({"Distractor": [[1, 1, 5, 5]]}, "Did you mean `distractors`"),
        ({"box_format": "xyxy"}, "pixel x, y"),
        ({"style": "refcoco"}, r"pipe\(items, style='refcoco'\)"),
        ({"method": "shapley"}, r"pipe\(items, method="),
        ({"hide": "context"}, r"pipe\(items, hide="),
        ({"boxes": [[1, 1, 5, 5]]}, "both `box` and `boxes`"),
        ({"bbox": [1, 1, 5, 5]}, "both `box` and `bbox`"),
        ({"expression": ["red", "blue"]}, "no text"),
    ],
)
def test_a_key_that_would_be_dropped_is_refused(pipe, stray, message):
    with pytest.raises(InputError, match=message):
        pipe([ITEM, ITEM | stray])


def test_keys_that_change_nothing_pass_and_unknown_ones_are_named_once(pipe, caplog):
    same = {"style": "scenes", "box_format": "xywh", "bbox": ITEM["box"], "method": None}
    assert pipe(ROWS[0] | ITEM | same) == pipe(ITEM)
    assert caplog.text == ""
    assert pipe([ITEM | {"annotator": 3}] * 2) == pipe([ITEM] * 2)
    assert caplog.text.count("`annotator` is not used") == 1


def test_a_plugin_gets_its_keys(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(extra_partitions.REGISTERED, "gaze", None)
    register_partition("gaze", 2, lambda referent: [referent["styles"], referent.get("age", 0)])
    model, processor = new_model("tiny", ["a"], changes={"partitions": ["target", "gaze"]})
    save_checkpoint(tmp_path, model, processor, "")
    items = [ITEM | {"styles": 1, "age": 2}, ITEM | {"gaze": [0, 1]}]
    assert [result["visible"]["gaze"] for result in load_pipeline(tmp_path)(items)] == [2, 1]
    assert "not used" not in caplog.text


def test_a_sample_depends_on_its_referent_and_the_seed_alone(pipe):
    def said(rows, **options):
        return [result["expression"] for result in pipe(rows, decoding="sample", **options)]

    whole = said(ROWS)
    assert whole == said(ROWS, batch_size=1) == said(ROWS[::-1], batch_size=5)[::-1]
    assert said(ROWS[2:5]) == whole[2:5] != said(ROWS[2:5], seed=1)
    in_other_pictures = said([row | {"bbox": ITEM["box"]} for row in ROWS[::4]])
    assert len(set(in_other_pictures)) == 3


@pytest.mark.parametrize("temperature", [1, 0.5])
def test_samples_follow_the_models_probabilities(temperature):
    chances, count = np.array([0.6, 0.3, 0.1, 0]), 4000
    image = np.zeros((count + 1, 2), np.uint8)
    stimuli = open_stimuli([{"image": image, "bbox": [0, y, 2, 1]} for y in range(count)])
    steps = sampler(stimuli, 0, SpeakerInfo((), {}, 1, temperature=temperature))
    drawn = steps(None, torch.tensor(chances).float().log().expand(count, -1)).argmax(1)
    expected = chances ** (1 / temperature)
    assert np.bincount(drawn, minlength=4) / count == pytest.approx(
        expected / sum(expected), abs=0.02
    )


def test_each_of_a_shelfs_boxes_has_the_nearest_as_distractors():
    from modeling_reg.inference.requests import split_by_box

    boxes = [(10.0 * n, 0.0, 5.0, 5.0) for n in range(300)]
    rows = list(split_by_box({"image": "shelf.jpg", "boxes": boxes}))
    assert rows[0]["distractors"] == boxes[1:129]
    assert rows[150]["distractors"] == boxes[86:150] + boxes[151:215]


@pytest.mark.parametrize(
    ("item", "options"),
    [
        (ITEM, {"noise": 0.5}),
        (ITEM, {"method": ["norm"]}),
        ({"image": ITEM["image"], "boxes": 5}, {}),
        (ITEM | {"objects": [[1, 1, 5, 5]], "category": "ring"}, {"decoding": "es"}),
    ],
)
def test_a_value_of_the_wrong_shape_is_shown_the_right_one(pipe, item, options):
    with pytest.raises(InputError, match=r"^Give"):
        pipe(item, **options)
