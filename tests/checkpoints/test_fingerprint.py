import json
import shutil

import numpy as np
import pytest

from modeling_reg import RegConfig, load_pipeline
from modeling_reg.checkpoints.fingerprint import HASHED_FIELDS, model_fingerprint
from modeling_reg.checkpoints.saving import checkpoint_files
from modeling_reg.inference.models import load_speaker


def swap_two_words(content):
    words = content["model"]["vocab"]
    words["left"], words["right"] = words["right"], words["left"]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("tokenizer.json", swap_two_words),
        ("generation_config.json", lambda content: content["suppress_tokens"].append(9)),
        ("generation_config.json", lambda content: content.update(repetition_penalty=1.3)),
        ("processor_config.json", lambda content: content["image_processor"].update(image_size=96)),
        ("config.json", lambda content: content.update(num_attention_heads=2)),
    ],
)
def test_whatever_shapes_a_result_changes_the_fingerprint(untrained_folder, tmp_path, name, change):
    file = shutil.copytree(untrained_folder, tmp_path / "copy") / name
    change(content := json.loads(file.read_bytes()))
    file.write_text(json.dumps(content))
    before, after = load_speaker(untrained_folder), load_speaker(file.parent)
    assert before.fingerprint != after.fingerprint
    assert (before.model_fingerprint != after.model_fingerprint) == (name == "config.json")


def test_using_and_saving_a_checkpoint_of_the_first_release_changes_no_fingerprint(frozen):
    before, pipe = load_speaker(frozen / "checkpoint"), load_pipeline(frozen / "checkpoint")
    pipe({"image": np.zeros((20, 20)), "box": [2, 2, 9, 9]}, decoding="beam")
    pipe.save_pretrained(frozen / "saved")
    assert pipe.describer.speaker.fingerprint == before.fingerprint
    assert load_speaker(frozen / "saved").fingerprint == before.fingerprint


@pytest.mark.parametrize("release", ["f35214b", "bac094a"])
def test_the_code_that_a_release_saved_counts_as_the_checkpoints(thaw, release):
    folder = thaw(release) / "checkpoint"
    assert set(folder.glob("*.py")) <= set(checkpoint_files(folder))


def test_a_later_field_counts_in_a_checkpoint_of_format_1_that_is_given_it(frozen):
    model = load_speaker(frozen / "checkpoint").model
    before = model_fingerprint(model)
    model.config.context_image_size = 24
    assert (model.config.format_version, model_fingerprint(model) == before) == (1, False)


def test_every_field_of_the_configuration_is_hashed():
    assert sorted(HASHED_FIELDS) == sorted(RegConfig.__annotations__)


@pytest.mark.parametrize(
    ("release", "name", "fingerprint"),
    [
        ("f35214b", "checkpoint", "51ddbbb131d4db4b"),
        ("bac094a", "checkpoint", "4f0ac4ceca0e6e36"),
        ("bac094a", "listening", "560f8b6593703519"),  # of format 2
    ],
)
def test_a_released_checkpoint_keeps_its_fingerprint(thaw, release, name, fingerprint):
    assert load_speaker(thaw(release) / name).model_fingerprint == fingerprint
