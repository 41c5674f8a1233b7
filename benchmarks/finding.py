"""How many objects of kinds that COCO lacks get an expression, given only the names of the kinds.

    python benchmarks/finding.py OTHER_KINDS OUTPUT [--detector ID]

OTHER_KINDS is as for `naming.py`. Its boxes are whole photographs, so an expression is right if it
names the kind of the one that holds its box's centre. OUTPUT is a folder that keeps the rows.
"""

import json
import subprocess
import sys
from pathlib import Path

import typer
from naming import holds

DETECTORS = ["google/owlvit-base-patch32", "facebook/detr-resnet-50"]


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def is_right(row, thing):
    (x, y, w, h), (left, top, width, height) = row["bbox"], thing["bbox"]
    is_within = 0 <= x + w / 2 - left <= width and 0 <= y + h / 2 - top <= height
    is_there = is_within and Path(row["image"]).name == thing["image"]
    return is_there and holds(row["expression"], thing["names"])


def main(other_kinds: Path, output: Path, detector: list[str] = DETECTORS) -> None:
    things = lines(other_kinds)
    command = [sys.executable, "-m", "modeling_reg", "generate", "--data", other_kinds.parent]
    command += ["--detect", "--use-category", "--verify", "--overwrite", "--detect-class"]
    command += [",".join(thing["names"][0] for thing in things)]
    output.mkdir(parents=True, exist_ok=True)
    print("| Detector | Boxes | Kept | Right kind | Objects with one |\n|---|---|---|---|---|")
    for name in detector:
        file = output / f"{Path(name).name}.jsonl"
        subprocess.run([*command, "--detector", name, "--output", file], check=True)
        kept = [row for row in lines(file) if row["expression"]]
        right = sum(any(is_right(row, thing) for thing in things) for row in kept)
        named = sum(any(is_right(row, thing) for row in kept) for thing in things)
        counts = len(lines(file)), len(kept), right, f"{named} of {len(things)}"
        print(f"| `{name}` | {' | '.join(map(str, counts))} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
