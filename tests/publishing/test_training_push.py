"""`refexp train --push-to-hub`, and what the Hub reads from a card."""

import json

import pytest
from huggingface_hub import ModelCard
from transformers.pipelines import get_supported_tasks

from modeling_reg.checkpoints.names import BUNDLES
from modeling_reg.inference.models import load_speaker
from tests.publishing.conftest import downloaded

PUSH = "--push-to-hub", "--hub-model-id", "ada/scenes"


@pytest.fixture
def train(refexp, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    own = "--data", "scenes:4", "--preset", "tiny", "--epochs", 1, "--batch-size", 8
    return lambda *more: refexp("train", *own, "--output", tmp_path / "run", *more)


def commits(hub):
    return sum(path.endswith("/commit/main") for path in hub.requests)


def test_the_best_epoch_is_on_the_hub_with_its_figures(train, hub, tmp_path):
    assert train(*PUSH, "--hub-private-repo").status == 0
    repo = hub.repos["models/ada/scenes"]
    assert (repo["private"], commits(hub)) == (True, 2)  # the epoch, and the final card
    copy = downloaded(repo, tmp_path / "copy")
    assert load_speaker(copy).fingerprint == load_speaker(tmp_path / "run").fingerprint
    assert not [name for name in repo["files"] if name.startswith(("logs", ".resume"))]
    card = ModelCard.load(copy / "README.md").data
    (epoch,) = json.loads((tmp_path / "run/training.json").read_bytes())["history"]
    assert (card.datasets, card.model_name) == (["scenes"], "ada/scenes")
    assert card.eval_results[0].metric_value == pytest.approx(epoch["val_cider"], abs=0.05)
    assert train(*PUSH, "--resume", "--epochs", 2).status == 0  # its own repository is no obstacle


def test_someones_repository_is_refused_before_training(train, hub, tmp_path):
    hub.repos["models/ada/scenes"] = {"private": False, "files": {"model.safetensors": b"mine"}}
    done = train(*PUSH)
    assert (done.status, "--overwrite" in done.said, commits(hub)) == (2, True, 0)
    assert not (tmp_path / "run/training.json").exists()
    assert "give both" in train("--push-to-hub").said


def test_a_hub_that_is_down_costs_no_training(train, hub, tmp_path):
    hub.down = True
    done = train(*PUSH)
    assert "Training goes on" in done.said
    assert (done.status, "The model is safe in" in done.said) == (2, True)
    assert json.loads((tmp_path / "run/training.json").read_bytes())["finished"]


@pytest.mark.parametrize("name", ["bundled", "bundled-small", "bundled-listener"])
def test_a_bundles_card_has_what_the_hub_links_and_ranks_by(name):
    card = ModelCard.load(BUNDLES / name / "README.md")
    config = json.loads((BUNDLES / name / "config.json").read_bytes())
    assert card.data.base_model == config["backbone"].partition("@")[0]
    assert card.data.pipeline_tag in get_supported_tasks()
    assert {result.dataset_type for result in card.data.eval_results} <= {*card.data.datasets}
    assert all(str(result.metric_value) in card.text for result in card.data.eval_results)
