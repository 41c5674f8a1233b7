"""What `refexp generate` costs on very large photographs, and on very full ones. Linux and macOS.

python benchmarks/large_inputs.py [--model FOLDER]
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import typer
from generate_memory import run
from PIL import Image

PHOTOGRAPH, ITEM, ITEMS_A_ROW = (8000, 6000), 16, 100  # pixels, pixels, boxes


def photographs(count: int, folder: Path) -> Path:
    """Each is another 48-megapixel picture, with one box."""
    rows = ["image,x,y,w,h"]
    for number in range(count):
        colours = np.random.default_rng(number).integers(0, 256, (60, 80, 3), np.uint8)
        Image.fromarray(colours).resize(PHOTOGRAPH).save(folder / f"{number}.jpg")
        rows.append(f"{number}.jpg,1000,1000,4000,3000")
    (table := folder / "boxes.csv").write_text("\n".join(rows), encoding="utf-8")
    return table


def shelf(count: int, folder: Path) -> Path:
    """One picture of the same size for any `count` boxes, all of one category."""
    side = ITEM * ITEMS_A_ROW
    Image.new("RGB", (side, side), "teal").save(folder / "shelf.png")
    boxes = [[n % ITEMS_A_ROW * ITEM, n // ITEMS_A_ROW * ITEM, ITEM, ITEM] for n in range(count)]
    coco = {
        "images": [{"id": 1, "file_name": "shelf.png", "width": side, "height": side}],
        "categories": [{"id": 1, "name": "tin"}],
        "annotations": [
            {"id": n, "image_id": 1, "category_id": 1, "bbox": box} for n, box in enumerate(boxes)
        ],
    }
    (file := folder / "shelf.json").write_text(json.dumps(coco), encoding="utf-8")
    return file


def main(model: str | None = None) -> None:
    print("| Input | Few | Many | Peak memory, MB | Ratio | CPU seconds | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for write, counts in ((photographs, (1, 16)), (shelf, (1000, 4000))):
        costs = []
        for count in counts:
            with tempfile.TemporaryDirectory() as name:
                costs.append(run(["--data", str(write(count, Path(name)))], model, Path(name)))
        cells = [f"{a:,.0f}, {b:,.0f} | {b / a:.2f}" for a, b in zip(*costs, strict=True)]
        print(f"| {write.__name__} | {counts[0]:,} | {counts[1]:,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    typer.run(main)
