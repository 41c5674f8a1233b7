"""The presets do what the docs say of them. These are the suite's slowest tests."""

import json

import pytest

from dataset_scripts.builtin.scenes import picked_out, scene_referents
from modeling_reg import load_pipeline
from modeling_reg.training.defaults import PRESET_VALUES
from modeling_reg.training.options import TrainOptions


@pytest.mark.slow
def test_tiny_learns_to_single_out_held_out_targets(run):
    pipe = load_pipeline(run(data="scenes", epochs=1, batch_size=64), method="attention")
    held_out = list(scene_referents("val"))[:400]
    said = (result["expression"] for result in pipe(held_out, batch_size=50))
    hits = [
        picked_out(text, row) == [row["ann_id"]] for text, row in zip(said, held_out, strict=True)
    ]
    assert sum(hits) >= 0.9 * len(hits)

    # And the neighbour that it names matters more than any other object, or than its control.
    leads = []
    for row in held_out[:20]:
        asked = {
            "expression": row["sentences"][0],
            "regions": {o["ann_id"]: o for o in row["objects"]},
        }
        regions = pipe(row | asked, region_controls=1)[0]["words"][-2]["regions"]
        own = regions.pop(str(row["ann_id"] + 4))
        leads.append(own["effect"] > max(own["control"], *(r["effect"] for r in regions.values())))
    assert sum(leads) >= 0.95 * len(leads)


@pytest.mark.parametrize("preset", PRESET_VALUES)
def test_every_preset_but_the_papers_learns_to_do_without_a_partition(preset):
    options = TrainOptions(data="scenes", output="run").with_preset(preset)
    assert (options.partition_dropout > 0) == (preset != "paper")


def test_a_run_goes_on_with_the_partition_dropout_that_it_began_with(run, monkeypatch):
    run(epochs=1)
    monkeypatch.setitem(PRESET_VALUES["tiny"], "partition_dropout", 0.5)
    config = json.loads((run(resume=True) / "config.json").read_text())
    assert config["partition_dropout"] == 0.3


@pytest.mark.hub
def test_the_paper_presets_loss_falls(run):
    options = {"preset": "paper", "pretrained": False, "limit": 1, "epochs": 2, "batch_size": 2}
    history = json.loads((run(**options) / "training.json").read_text())["history"]
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    assert history[-1]["val_loss"] < history[0]["val_loss"]
