"""Transformers' own Trainer, and Accelerate's trackers."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from accelerate import PartialState, tracking
from accelerate.state import AcceleratorState

from dataset_scripts import load_referents
from modeling_reg import InputError, RegCollator, load_pipeline
from modeling_reg.checkpoints.loading import load_checkpoint

EXAMPLE = Path(__file__).parents[2] / "docs/examples/trainer.py"


@pytest.fixture
def parts(untrained_folder):
    return *load_checkpoint(str(untrained_folder)), [*load_referents("scenes:2", split="train")]


def test_the_example_fine_tunes_with_stock_trainer(untrained_folder, tmp_path, monkeypatch):
    for state in (PartialState, AcceleratorState):
        monkeypatch.setattr(state, "_shared_state", {})
    fine_tune = runpy.run_path(str(EXAMPLE))["fine_tune"]
    trainer = fine_tune("scenes:8", str(tmp_path), untrained_folder)
    losses = [row["eval_loss"] for row in trainer.state.log_history if "eval_loss" in row]
    assert losses == sorted(losses, reverse=True)
    rows = [
        r | {"expression": r["sentences"][0]} for r in load_referents("scenes:8", None, "train")
    ]
    before, after = (load_pipeline(own)(rows[:8]) for own in (untrained_folder, tmp_path))
    assert all(new["log_prob"] > old["log_prob"] for old, new in zip(before, after, strict=True))


@pytest.mark.parametrize("gpus", [0, 2])
def test_a_batchs_loss_is_the_mean_over_its_sentences_tokens(parts, monkeypatch, gpus):
    model, processor, rows = parts
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    collate, rows = RegCollator(processor), [rows[0] | {"sentences": ["red", "a cross"]}, rows[5]]
    alone = [collate([row | {"sentences": text}]) for row in rows for text in row["sentences"]]
    counts = [int((one["labels"] >= 0).sum()) for one in alone]
    total = sum(model(**one).loss.item() * n for one, n in zip(alone, counts, strict=True))
    batch = collate(rows)
    assert model(**batch).loss.item() == pytest.approx(total / sum(counts), abs=1e-4)
    assert len(batch["pixel_values"]) == (len(alone) if gpus else 2)


def test_the_collator_names_the_usual_mistakes(parts, caplog):
    _, processor, (row, *_) = parts
    with pytest.raises(InputError, match="remove_unused_columns=False"):
        RegCollator(processor)([{}])
    with pytest.raises(InputError, match="no sentence"):
        RegCollator(processor)([row | {"sentences": []}])
    with pytest.raises(InputError, match="scenes"):
        RegCollator(processor, style="refcoco")
    RegCollator(processor)([row | {"sentences": ["left zebra"]}])
    assert "cannot spell" in caplog.text


def test_a_tracker_gets_the_settings_and_the_curves(run, monkeypatch):
    seen = []

    class Recording(tracking.GeneralTracker):
        name, requires_logging_directory, tracker = "wandb", False, None

        def __init__(self, project):
            super().__init__()

        def store_init_configuration(self, values):
            seen.append(values)

        def log(self, values, step):
            seen.append(values)

        def finish(self):
            seen.append("finished")

    monkeypatch.setitem(tracking.LOGGER_TYPE_TO_CLASS, "wandb", Recording)
    monkeypatch.setattr(tracking, "_available_trackers", [tracking.LoggerType.WANDB])
    folder = run(report_to="wandb")
    history = json.loads((folder / "training.json").read_bytes())["history"]
    assert (seen[0]["preset"], seen[-1]) == ("tiny", "finished")
    values = {value for logged in seen[1:-1] for value in logged.values()}
    assert {epoch["val_loss"] for epoch in history} <= values
    assert list((folder / "logs").iterdir())


def test_a_tracker_that_would_report_nothing_is_refused(run, monkeypatch):
    monkeypatch.setattr(tracking, "_available_trackers", [])
    with pytest.raises(InputError, match="pip install wandb"):
        run(report_to="wandb")
    with pytest.raises(InputError, match="Unknown --report-to wand"):
        run(report_to="wand")
