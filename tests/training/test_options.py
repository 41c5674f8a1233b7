import json
from pathlib import Path

import pytest
from accelerate import Accelerator

from dataset_scripts.spec import DataSpec
from modeling_reg import InputError
from modeling_reg.training import hardware
from modeling_reg.training.corpus import read_corpus
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.recipes import read_options
from modeling_reg.training.reg.task import RegTask

ROOT = Path(__file__).parents[2]


def test_flags_win_over_the_file_and_the_file_over_the_preset(tmp_path):
    file = tmp_path / "run.yaml"
    file.write_text(
        "data: scenes\nlearning-rate: 1e-2\nseed: 3\nmodel: {hidden_size: 32}\ngrid-size: 3\n"
    )
    flags = {"output": tmp_path, "seed": 4, "model": {"dropout": 0.0}}
    options = read_options(file, flags).with_preset("small")
    assert (options.learning_rate, options.seed, options.label_smoothing) == (0.01, 4, 0.1)
    assert options.model == {"hidden_size": 32, "dropout": 0.0, "grid_size": 3}
    file.write_text("data: scenes\nepoch: 3\n")
    with pytest.raises(InputError, match=r"'epoch' in .*run\.yaml"):
        read_options(file, flags)


def test_every_dataset_is_read_with_the_files_data_options(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    file = tmp_path / "run.yaml"
    file.write_text("data: scenes\nname: [a, b]\nall-objects: true\nimages: ~/\nlimit: 5\n")
    shared = {"all_objects": True, "images": tmp_path, "limit": 3}
    specs = read_options(file, {"output": "run", "limit": 3}).with_preset("tiny").specs
    assert specs == [DataSpec("scenes", name, **shared) for name in "ab"]
    file.write_text('data: scenes\nlimit: "5"\n')
    assert read_options(file, {"output": "run"}).specs[0].limit == 5
    file.write_text("data: scenes\nlimit: 0\n")
    with pytest.raises(InputError, match=r"'limit' in .*run\.yaml: .* equal to 1"):
        read_options(file, {"output": "run"})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"data": "none.csv"}, "no file or folder"),
        ({"data": ["scenes"] * 2, "name": [*"abc"]}, "2 --data and 3 --name"),
        ({"limit": 0}, "--limit"),
        ({"device": "tpu"}, "Use cuda"),
        ({"plugin": "none.py"}, "no such file"),
        ({"objective": "scst"}, "Pass --from"),
    ],
)
def test_the_options_refuse_a_mistake_when_they_are_made(mistake, message):
    with pytest.raises(InputError, match=message):
        TrainOptions(**{"data": "scenes", "output": "run"} | mistake)


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("recipes/*.yaml")), ids=lambda file: file.stem)
def test_the_recipes_are_read(recipe):
    flags = {"data": "scenes", "output": "run"}
    flags |= {"start_from": "bundled"} if "objective" in recipe.read_text() else {}
    flags |= {"unpictured": "scenes"} if "unpictured_" in recipe.read_text() else {}
    assert read_options(recipe, flags)


def test_the_settings_are_those_that_the_last_release_recorded():
    """Or `--overwrite` would take its interrupted run for another, and start anew."""
    record = ROOT / "tests/release/bac094a/checkpoint/training.json"
    identity = json.loads(record.read_bytes())["identity"]
    del identity["data"], identity["starting checkpoint"]
    options = TrainOptions(data="scenes", output="run", batch_size=16, model=identity["model"])
    assert [*options.with_preset("tiny").settings().items()] == [*identity.items()]


def test_a_precision_for_features_that_are_not_cached_is_refused(run):
    with pytest.raises(InputError, match="--precision is for cached features"):
        run(precision="int8")


def test_tokens_are_hidden_in_the_first_epochs_only():
    values = {"preset": "tiny", "partition_dropout": 0, "token_dropout": 0.5}
    options = TrainOptions(data="scenes:6", output="run", token_dropout_epochs=2, **values)
    training, validation = RegTask(options, None).prepare(
        read_corpus(options), Accelerator(cpu=True)
    )[1:]
    items = training.items[:8]
    seen = [int(training.batch(items, epoch).inputs["visible"].sum()) for epoch in range(3)]
    validation.examples = training.examples
    whole = int(validation.batch(items).inputs["visible"].sum())
    assert seen[2] == whole
    assert seen[:2] == pytest.approx([(whole + 8 * 5) / 2] * 2, rel=0.15)


def test_muon_is_refused_in_fp16(run, monkeypatch):
    monkeypatch.setattr(hardware, "pick_precision", lambda *_: "fp16")
    with pytest.raises(InputError, match="muon cannot run in fp16"):
        run(optimiser="muon")
