"""A damaged cache is made again. Any other damaged file is named."""

import json
import os
from pathlib import Path

import pytest

from dataset_scripts import load_referents
from dataset_scripts.store import images as image_check
from modeling_reg import load_pipeline
from modeling_reg.jobs import generate_output


def flip(file):
    content = bytearray(file.read_bytes())
    for place in range(len(content) // 3, 2 * len(content) // 3):
        content[place] ^= 1
    file.write_bytes(content)


DAMAGE = {
    "emptied": lambda file: file.write_bytes(b""),
    "cut": lambda file: os.truncate(file, file.stat().st_size // 2),
    "flipped": flip,
    "other JSON": lambda file: file.write_text("[1]"),
    "removed": Path.unlink,
}
every_way = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


@pytest.fixture(autouse=True)
def cache(frozen, tmp_path, monkeypatch):
    monkeypatch.chdir(frozen)
    monkeypatch.setenv("REFEXP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@every_way
def test_any_file_of_the_data_cache(cache, damage, monkeypatch):
    def read():
        rows = load_referents("dataset", split="test")
        return [row | {"image": row["image"].tobytes()} for row in rows]

    monkeypatch.setattr(image_check, "SETTLED_NS", -1)
    sound = read()
    files = [file for file in cache.rglob("*") if file.is_file() and file.suffix != ".lock"]
    assert {".json", ".sqlite", ".arrow", ""} <= {file.suffix for file in files}
    for file in files:
        damage(file)
        assert read() == sound, file


@pytest.mark.hub
def test_the_assembled_bundled_model(cache):
    item = {"image": load_referents("dataset")[0]["image"], "box": [3, 8, 40, 40]}
    sound = load_pipeline("bundled-small")(item)
    for name, damage in (("model.safetensors", flip), ("tokenizer.json", Path.unlink)):
        damage(next(cache.rglob(name)))
        assert load_pipeline("bundled-small")(item) == sound


@every_way
def test_cached_features(refexp, cache, damage):
    def history(output):
        options = ("--preset", "tiny", "--freeze-backbone", "--epochs", 1, "--output", output)
        assert refexp("train", "--data", "scenes:2", *options).status == 0
        return json.loads(Path(output, "training.json").read_bytes())["history"]

    sound = history("first")
    for file in cache.rglob("*.npy"):
        damage(file)
    assert history("second") == sound


@every_way
@pytest.mark.parametrize("name", ["000000.chunk", "job.json"])
def test_unfinished_work(refexp, monkeypatch, damage, name):
    def stop(*_):
        raise KeyboardInterrupt

    command = ("generate", "--data", "dataset", "--model", "checkpoint", "--output", "new.jsonl")
    with monkeypatch.context() as patch:
        patch.setattr(generate_output, "atomic_file", stop)
        refexp(*command)
    damage(Path("new.jsonl.unfinished", name))
    done = refexp(*command)
    if name == "job.json":
        assert (done.status, name in done.said) == (2, True)
        refexp(*command, "--overwrite")
    now, then = (Path(file).read_text().splitlines() for file in ("new.jsonl", "generated.jsonl"))
    assert [json.loads(r)["expression"] for r in now] == [json.loads(r)["expression"] for r in then]


RESUME = (
    *("train", "--data", "scenes:150", "--preset", "tiny", "--batch-size", 16, "--resume"),
    *("--set", "hidden_size=32", "--set", "intermediate_size=32", "--output", "checkpoint"),
)
GENERATE = ("generate", "--data", "dataset", "--model", "checkpoint", "--output", "new.jsonl")
REPORT = ("report", "analysis", "--output", "new")


@pytest.mark.parametrize("way", ["emptied", "cut", "other JSON"])
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("checkpoint/training.json", RESUME),
        ("checkpoint/.resume/state.pt", RESUME),
        ("checkpoint/config.json", GENERATE),
        ("checkpoint/generation_config.json", GENERATE),
        ("checkpoint/tokenizer.json", GENERATE),
        ("checkpoint/model.safetensors", GENERATE),
        ("checkpoint/training_images.json", GENERATE),
        ("dataset/refexp_dataset.json", GENERATE),
        ("dataset/data/scenes/test-00000-of-00001.parquet", GENERATE),
        ("analysis/summary.json", REPORT),
        ("analysis/interventions/0/words.parquet", REPORT),
    ],
)
def test_what_cannot_be_made_again_is_named(refexp, name, command, way):
    DAMAGE[way](Path(name))
    done = refexp(*command)
    assert done.status == 2
    assert Path(name).name in done.said


def test_a_changed_byte_of_the_training_state_is_noticed(refexp):
    state = Path("checkpoint/.resume/state.pt")
    content = bytearray(state.read_bytes())
    content[len(content) // 2] ^= 1
    state.write_bytes(content)
    assert "state.pt is damaged" in refexp(*RESUME, "--epochs", 4, "--max-steps", 226).said


@pytest.mark.parametrize("way", ["removed", "another's"])
@pytest.mark.parametrize(
    "name", ["tokenizer.json", "tokenizer_config.json", "generation_config.json"]
)
def test_a_checkpoint_with_a_missing_or_foreign_file_says_no_wrong_words(refexp, name, way):
    file = Path("checkpoint", name)
    content = json.loads(file.read_bytes())
    file.unlink()
    if way != "removed":
        if name == "tokenizer.json":
            content["model"]["vocab"].popitem()
        content.pop("sep_token", None), content.pop("decoder_start_token_id", None)
        file.write_text(json.dumps(content))
    done = refexp(*GENERATE)
    assert (done.status, name in done.said) == (2, True)


def test_a_lost_list_of_training_images_draws_a_warning(refexp):
    Path("checkpoint/training_images.json").unlink()
    assert "has no training_images.json" in refexp(*GENERATE).said
