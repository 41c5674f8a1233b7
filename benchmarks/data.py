"""Time and peak memory of reading data, each case in a new process with an empty cache.

python benchmarks/data.py [--annotations refcoco.jsonl.gz] [--only read|prepare|coco]

Without --annotations, a synthetic table of the same size is read. Linux and macOS.
generate_memory.py does the same for `refexp generate`.
"""

import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from PIL import Image

WIDTH, HEIGHT = 320, 240
READ = """
import sys
from dataset_scripts import load_referents
opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
assert len(load_referents(sys.argv[1])) == int(sys.argv[2])
assert not any(name.endswith(".jpg") for name in opened)
"""
PARSE = "import datasets, gzip, json, sys; [json.loads(line) for line in gzip.open(sys.argv[1])]"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def run(label: str, cache: Path, *arguments: object) -> Cost:
    """This process stays small, because a child's peak starts from its parent's size."""
    environment = os.environ | {"REFEXP_CACHE": str(cache)}
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *map(str, arguments)], env=environment, stderr=log
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            raise SystemExit(f"{label} failed:\n{log.read().decode(errors='replace')}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    cost = Cost(seconds, usage.ru_utime + usage.ru_stime, peak)
    print(f"| {label} | {cost.seconds:.1f} | {cost.cpu_seconds:.1f} | {peak:,.0f} |", flush=True)
    return cost


def print_ratio(label: str, above: Cost, below: Cost) -> None:
    ratios = " | ".join(f"{a / b:.2f}×" for a, b in zip(above, below, strict=True))
    print(f"| *{label}* | {ratios} |", flush=True)


def file_name(image_id: int) -> str:
    return f"COCO_train2014_{image_id:012d}.jpg"


def random_box(chance: random.Random) -> list[float]:
    ranges = ((0, WIDTH / 2), (0, HEIGHT / 2), (10, WIDTH / 2), (10, HEIGHT / 2))
    return [round(chance.uniform(*limits), 2) for limits in ranges]


def referents(rows: int) -> Iterator[dict[str, Any]]:
    """Like RefCOCO: five referents in two images, with three sentences each."""
    chance = random.Random(0)
    for number in range(rows):
        yield {
            "ref_id": number,
            "ann_id": number,
            "image": file_name(number * 2 // 5),
            "width": WIDTH,
            "height": HEIGHT,
            "bbox": random_box(chance),
            "category": "person",
            "sentences": [f"person number {chance.randrange(999)} on the left" for _ in range(3)],
            "split": "test",
        }


def write_table(folder: Path, rows: int, with_images: bool) -> Path:
    path = folder / f"{rows}.jsonl.gz"
    with gzip.open(path, "wt", encoding="utf-8") as file:
        for row in referents(rows):
            file.write(json.dumps(row) + "\n")
            if with_images and not (folder / row["image"]).exists():
                pixels = random.Random(row["image"]).randbytes(32 * 24 * 3)
                picture = Image.frombytes("RGB", (32, 24), pixels).resize((WIDTH, HEIGHT))
                picture.save(folder / row["image"])
    return path


def write_coco(path: Path, boxes: int) -> None:
    """Like COCO 2017: seven boxes an image, each with a polygon of thirty points."""
    chance = random.Random(0)
    images = (
        json.dumps({"id": n, "file_name": file_name(n), "width": WIDTH, "height": HEIGHT})
        for n in range(boxes // 7 + 1)
    )
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"images": [{",".join(images)}], "annotations": [')
        for number in range(boxes):
            polygon = [chance.randrange(24_000) / 100 for _ in range(60)]
            ids = {"id": number, "image_id": number // 7, "category_id": 1, "iscrowd": 0}
            annotation = ids | {"segmentation": [polygon], "bbox": random_box(chance)}
            file.write(("," if number else "") + json.dumps(annotation))
        file.write('], "categories": [{"id": 1, "name": "person"}]}')


def reading(folder: Path, annotations: Path | None) -> None:
    table = annotations or write_table(folder, 50_000, with_images=False)
    with gzip.open(table) as file:
        rows = sum(1 for _ in file)
    floor = run("Import `datasets` and only parse the JSON", folder / "cache", "-c", PARSE, table)
    first = run(f"Read {rows:,} referents", folder / "cache", "-c", READ, table, rows)
    run("The same, cached", folder / "cache", "-c", READ, table, rows)
    print_ratio("Reading against parsing", first, floor)


def preparing(folder: Path, rows: int) -> None:
    costs = []
    for count in (rows, 10 * rows):
        table, output = write_table(folder, count, with_images=True), folder / f"out-{count}"
        command = ("-m", "modeling_reg", "prepare", table, "--output", output)
        costs.append(run(f"`prepare`, {count:,} rows", folder / f"cache-{count}", *command))
    print_ratio("Ten times the rows", costs[1], costs[0])


def coco(folder: Path, boxes: int) -> None:
    path = folder / "instances.json"
    write_coco(path, boxes)
    label = f"Read COCO JSON: {boxes:,} boxes, {path.stat().st_size / 1e6:.0f} MB"
    run(label, folder / "cache", "-c", READ, path, boxes)


def main(
    annotations: Annotated[Path | None, typer.Option(help="Gzipped JSON Lines.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="A case; repeatable.")] = None,
) -> None:
    cases = {
        "read": lambda folder: reading(folder, annotations),
        "prepare": lambda folder: preparing(folder, 5_000),
        "coco": lambda folder: coco(folder, 500_000),
    }
    if unknown := set(only or ()) - cases.keys():
        raise typer.BadParameter(f"{unknown.pop()} is not one of {', '.join(cases)}.")
    print("| Case | Seconds | CPU seconds | Peak memory, MB |\n|---|---|---|---|")
    for name in only or cases:
        with tempfile.TemporaryDirectory() as scratch:
            cases[name](Path(scratch))


if __name__ == "__main__":
    typer.run(main)
