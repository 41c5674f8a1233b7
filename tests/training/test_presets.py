"""The presets do what the docs say of them. These are the suite's slowest tests."""

import json

from dataset_scripts.builtin.scenes import picked_out, scene_referents
from modeling_reg import load_pipeline


def test_tiny_learns_to_single_out_held_out_targets(run):
    pipe = load_pipeline(run(data="scenes", epochs=1, batch_size=64))
    held_out = list(scene_referents("val"))
    said = (result["expression"] for result in pipe(held_out, batch_size=50))
    hits = [
        picked_out(text, row) == [row["ann_id"]] for text, row in zip(said, held_out, strict=True)
    ]
    assert sum(hits) >= 0.9 * len(hits)


def test_the_paper_presets_loss_falls(run):
    options = {"preset": "paper", "pretrained": False, "limit": 1, "epochs": 3, "batch_size": 2}
    history = json.loads((run(**options) / "training.json").read_text())["history"]
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    assert history[-1]["val_loss"] < history[0]["val_loss"]
