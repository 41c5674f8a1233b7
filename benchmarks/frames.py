"""What a frame around each of a system's expressions costs it, as Markdown.

    python benchmarks/frames.py DATA PREDICTIONS [--name refcoco] [--listener NAME]

DATA is refcoco-mini. PREDICTIONS is a JSON list of `ref_id` and `sent`, such as UniRef's outputs.
frames.txt has a frame a line, in which {} stands for the expression.
"""

import json
from pathlib import Path

import numpy as np
import typer

from dataset_scripts import load_referents
from modeling_reg.listeners.loading import open_listener
from modeling_reg.metrics.naming import naming
from modeling_reg.speakers.options import SpeakerOptions


def main(
    data: Path, predictions: Path, name: str = "refcoco", listener: str = "bundled-listener"
) -> None:
    frames = ["{}", *Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines()]
    outputs = {row["ref_id"]: row["sent"] for row in json.loads(predictions.read_bytes())}
    rows = list(load_referents(str(data), name=name, split="val"))
    texts = np.array([[f.replace("{}", outputs[row["ref_id"]]) for f in frames] for row in rows])
    loaded = open_listener(SpeakerOptions(listener)).for_data(name, from_coco=True)
    heard = [loaded.hear([row], [own.tolist()])[0] for row, own in zip(rows, texts, strict=True)]
    correct = [[v.correct for v in result.verdicts] for result in heard if len(result.boxes) > 1]
    targets = [r["category"] for r in rows], [r["sentences"] for r in rows], [None] * len(rows)
    print("| Frame | Naming, % | Listener accuracy, % |\n|---|---|---|")
    for frame, framed, accuracy in zip(frames, texts.T, np.mean(correct, axis=0), strict=True):
        named = naming(framed.tolist(), *targets)["naming"].mean()
        print(f"| {frame} | {100 * named:.1f} | {100 * accuracy:.1f} |")


if __name__ == "__main__":
    typer.run(main)
