import json
from pathlib import Path

import pytest

from dataset_scripts.spec import DataSpec
from modeling_reg import InputError
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.recipes import read_options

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
