"""Train `tiny` on scenes, whole and with the target alone, and judge it with the exact listener.

python benchmarks/scenes.py [--seed 0] [--split test] [--output DIR] [--no-target-only]

--output keeps the models. The exit status is 1 if an accuracy is outside its limits.
"""

import sys
import tempfile
import time
from pathlib import Path

import typer

from dataset_scripts.builtin.scenes import picked_out, scene_referents
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.settings import Settings
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.run import train

# The changes to the preset, and the lowest and highest accuracy allowed.
MODELS = {"whole": ({}, 0.9, 1.0), "target-only": ({"partitions": ["target"]}, 0.0, 0.6)}


def accuracy(folder: Path, referents: list[dict]) -> float:
    """The share of expressions that fit their referent and nothing else."""
    descriptions = Describer(load_speaker(folder)).describe(referents, Settings(methods=()))
    hits = [
        picked_out(description.expression, referent) == [referent["ann_id"]]
        for description, referent in zip(descriptions, referents, strict=True)
    ]
    return sum(hits) / len(hits)


def main(
    seed: int = 0, split: str = "test", output: Path | None = None, target_only: bool = True
) -> None:
    referents, lines, missed = list(scene_referents(split)), [], []
    with tempfile.TemporaryDirectory() as scratch:
        for name in MODELS if target_only else ["whole"]:
            changes, lowest, highest = MODELS[name]
            folder = (output or Path(scratch)) / name
            wall, cpu = time.perf_counter(), time.process_time()
            train(
                TrainOptions(data="scenes", preset="tiny", model=changes, seed=seed, output=folder)
            )
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            share = accuracy(folder, referents)
            limits = f"{lowest:.0%} to {highest:.0%}"
            lines.append(f"| {name} | {share:.1%} | {limits} | {wall:.0f} | {cpu:.0f} |")
            if not lowest <= share <= highest:
                missed.append(name)
    print("| Model | Picks out its target | Limits | Seconds to train | CPU seconds |")
    print("|---|---|---|---|---|", *lines, sep="\n")
    print(f"\n{len(referents)} referents of the {split} split, seed {seed}.")
    if missed:
        sys.exit(f"Outside the limits: {', '.join(missed)}.")


if __name__ == "__main__":
    typer.run(main)
