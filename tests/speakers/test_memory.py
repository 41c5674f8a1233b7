import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dataset_scripts.distractors import distractors_of
from modeling_reg.core.boxes import check_box
from modeling_reg.core.errors import InputError
from modeling_reg.decoding.settings import Decoding
from modeling_reg.inference.settings import Settings
from modeling_reg.model import extra_partitions
from modeling_reg.speakers.absence import encode
from modeling_reg.speakers.candidates import EncodingCache
from modeling_reg.speakers.stimuli import open_stimuli
from tests.speakers.sharpened import candidates

STEERED = Settings(decoding=Decoding("es"), max_new_tokens=2)


def count_boxes(describer):
    """A list that grows by the number of boxes in each pass through the backbone."""
    counts, backbone = [], describer.speaker.model.encoder.backbone
    backbone.register_forward_hook(lambda _, inputs, output: counts.append(len(output) // 2))
    return counts


@pytest.mark.parametrize("batch_size", [1, 3, 8])
@pytest.mark.parametrize("name", ["es", "rsa", "rerank"])
def test_each_box_is_encoded_once_as_target_and_distractor(describer, referents, name, batch_size):
    counts, settings = count_boxes(describer), replace(STEERED, decoding=Decoding(name))
    for start in range(0, 8, batch_size):
        describer.describe(referents[start : start + batch_size], settings)
    assert sum(counts) == 8


def test_an_image_is_known_by_its_pixels(describer, referents):
    first, counts = referents[2], count_boxes(describer)
    image = Image.open(io.BytesIO(first["image"]["bytes"]))
    describer.describe([first], STEERED)
    describer.describe([first | {"image": image}], STEERED)
    assert sum(counts) == 2
    image.putpixel((0, 0), (1, 2, 3))
    describer.describe([first | {"image": image}], STEERED)
    assert sum(counts) == 4


@pytest.mark.parametrize(
    "change",
    [
        {"hide": ("context",)},
        {"noise": (("target", 0.9),)},
        {"noise": (("target", 0.5),), "seed": 1},
        {"protocol": "original"},
    ],
)
def test_a_remembered_box_is_not_used_under_other_conditions(build, referents, change):
    noisy, used = replace(STEERED, noise=(("target", 0.5),)), build()
    used.describe(referents[:2], replace(noisy, methods=()))
    used.describe(referents[:2], noisy)
    settings = replace(noisy, **change)
    ours, fresh = (own.describe(referents[:2], settings) for own in (used, build()))
    assert [d.to_dict() for d in ours] == [d.to_dict() for d in fresh]


def test_distractors_are_hidden_and_noised_as_targets_are(describer, referents):
    settings = replace(STEERED, hide=("location",), noise=(("context", 0.5),))
    (group,) = candidates(describer, referents[:1], settings)
    conditions = settings.fitted(describer.speaker).encoding_options
    targets = encode(describer.speaker, open_stimuli(referents[:4]), conditions)
    wordings = [describer.speaker.tokenize("left ring")] * 4
    assert all(np.array_equal(a.visible, b.visible) for a, b in zip(group, targets, strict=True))
    torch.testing.assert_close(
        *(describer.speaker.log_probs(seen, wordings) for seen in (group, targets)),
        atol=1e-4,
        rtol=0,
    )


def test_every_method_reads_a_remembered_box_as_a_fresh_one(describer, referents):
    methods = ("attention", "norm", "rollout", "alti", "value-zeroing", "shapley")
    settings = replace(STEERED, methods=methods, max_new_tokens=20)
    describer.speaker.model.generation_config.forced_eos_token_id = (
        describer.speaker.model.config.eos_token_id
    )
    describer.describe(referents[:1], settings)
    (ours,) = describer.describe(referents[1:2], settings)
    ((fresh,),) = describer.explain(referents[1:2], [[ours.expression]], settings)
    for method in methods:
        shares = (d.attributions[method].decoder.shares for d in (ours, fresh))
        np.testing.assert_allclose(*shares, atol=1e-3)


def test_an_extra_partition_describes_each_candidate_itself(build, referents, monkeypatch):
    def values(referent):
        return [referent["bbox"][0], sum(other["bbox"][0] for other in referent["objects"])]

    monkeypatch.setitem(
        extra_partitions.REGISTERED, "x", extra_partitions.ExtraPartition(2, values)
    )
    describer = build(partitions=["target", "context", "x"])
    counts = count_boxes(describer)
    describer.describe(referents[:4], STEERED)
    assert sum(counts) == 4
    describer.describe([referents[3] | {"x": [5, 5]}], STEERED)
    assert sum(counts) == 5


def test_the_oldest_boxes_make_room(describer, referents):
    counts, alone = count_boxes(describer), [row | {"distractors": []} for row in referents]
    ((seen,),) = candidates(describer, alone[:1], STEERED)
    held = sum(v.untyped_storage().nbytes() for v in vars(seen).values() if torch.is_tensor(v))
    assert seen.nbytes >= held
    describer.cache = EncodingCache(describer.speaker, size=2 * seen.nbytes)
    describer.describe(alone[1:4], STEERED)
    describer.describe(alone[2:4], STEERED)
    assert sum(counts) == 4
    describer.describe(alone[:2], STEERED)
    assert sum(counts) == 6


def test_plain_decoding_encodes_no_distractor_and_keeps_nothing(describer, referents):
    counts = count_boxes(describer)
    describer.describe(referents[:1], replace(STEERED, decoding=Decoding("es", lam=1)))
    assert sum(counts) == 1
    assert not describer.cache.kept


DOG = {
    "bbox": [0, 0, 10, 10],
    "category": "dog",
    "objects": [
        {"ann_id": 1, "bbox": [20, 0, 10, 10], "category": "dog"},
        {"ann_id": 2, "bbox": [40, 0, 10, 10], "category": "cat"},
        {"ann_id": 3, "bbox": [60, 0, 10, 10], "category": None},
    ],
}


@pytest.mark.parametrize(
    ("change", "lefts"),
    [
        ({}, [20]),
        ({"distractors": None}, [20]),
        ({"distractors": []}, []),
        ({"distractors": np.array([[40, 0, 10, 10], [5, 5, 9, 9]])}, [40, 5]),
        ({"distractors": [[0, 0, 10, 10], [5, 5, 9, 9], (5.0, 5, 9, 9)]}, [5]),
        ({"category": None}, [60]),
        ({"objects": None}, []),
    ],
)
def test_distractors_are_the_given_boxes_else_the_objects_of_its_category(change, lefts):
    assert [rival["bbox"][0] for rival in distractors_of(DOG | change, 100, 50)] == lefts


def test_a_bad_distractor_is_clipped_or_left_out(describer, referents, caplog):
    usable = [[90, 90, 40, 40], [30, 5, 0.2, 60]]
    useless = [[200, 0, 5, 5], [5, 5, 0, 9], [9, 9, -5, -5], [float("nan"), 0, 5, 5]]
    referent = referents[0] | {"distractors": usable + useless}
    found = [rival["bbox"] for rival in distractors_of(referent, 96, 96)]
    assert found == [(90, 90, 6, 6), (30, 5, 0.2, 60)]
    assert caplog.text.count("is left out") == 4
    assert np.isfinite(describer.describe([referent], STEERED)[0].log_prob)


@given(st.lists(st.floats(-200, 200) | st.floats(), min_size=4, max_size=4))
def test_whatever_distractor_is_kept_is_a_box_that_the_processor_takes(box):
    for rival in distractors_of(DOG | {"distractors": [box]}, 100, 50):
        assert check_box(rival["bbox"], 100, 50) == rival["bbox"]


@pytest.mark.parametrize("given", [[1, 2, 3, 4], ["1234"], [[1, 2, 3]], "1,2,3,4", 5])
def test_distractors_that_are_not_a_list_of_boxes_are_refused(given):
    with pytest.raises(InputError, match=r"Give .*distractors"):
        distractors_of(DOG | {"distractors": given}, 100, 50)
