"""Whether a name is traced to the region that shows it, by hiding and by repainting.

    python benchmarks/known_regions.py DATA OTHER_KINDS [--model ID] [--task NAME] [--absence WAY]

DATA has RefCOCO's layout, and only its val photographs are used. OTHER_KINDS is as for `naming.py`.
A case is right if the name's own region has the largest Shapley value, or the largest share of
attention, of the named regions.
"""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from naming import read_other_kinds
from PIL import Image

from dataset_scripts import load_referents
from modeling_reg.core.boxes import overlap, pixel_corners
from modeling_reg.core.images import open_image
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.requests import Request
from modeling_reg.inference.settings import Settings

QUESTION = "Name one thing in the picture."
SIDE = 256  # of a quarter
SMALLEST = 0.005  # of the picture, for an object of a pair
SIZES = {"under 2%": 0.02, "2 to 10%": 0.1, "over 10%": 1}
MOST_OVERLAP = 0.1  # intersection over union, of a pair


def photographs(data: str) -> list[tuple[Any, list[dict]]]:
    """Each with all of its objects, in a seeded order."""
    rows = {row["image_id"]: row for row in load_referents(data, name="refcoco", split="val")}
    scenes = [(row["image"], [row, *row["objects"]]) for row in rows.values()]
    return random.Random(0).sample(scenes, len(scenes))


def pasted(parts: list[tuple[Any, Any, str]]) -> dict:
    """Four boxes of photographs as the quarters of one picture, each under its name."""
    picture, boxes = Image.new("RGB", (2 * SIDE, 2 * SIDE)), {}
    for place, (source, box, name) in enumerate(parts):
        image, corner = open_image(source), (place % 2 * SIDE, place // 2 * SIDE)
        picture.paste(image.crop(pixel_corners(box, *image.size)).resize((SIDE, SIDE)), corner)
        boxes[name] = [*corner, SIDE, SIDE]
    return {"image": picture, "partitions": boxes}


def quarters(other_kinds: Path) -> list[dict]:
    """Each whole photograph once, in the file's order."""
    parts = [
        (item["image"], item["box"], names[0]) for item, names in read_other_kinds(other_kinds)
    ]
    return [pasted(parts[start : start + 4]) for start in range(0, len(parts) - 3, 4)]


def crops(data: str, count: int = 10) -> Iterator[dict]:
    """Four large objects from four photographs, none of which holds another's kind."""
    scenes, draw = photographs(data), random.Random(0)
    large = [
        (image, item, {other["category"] for other in objects})
        for image, objects in scenes
        for item in [max(objects, key=lambda o: min(o["bbox"][2:]) * (o["category"] != "person"))]
        if item["category"] not in ("person", "dining table") and min(item["bbox"][2:]) >= 128
    ]
    while count:
        chosen = draw.sample(large, 4)
        if any(sum(item["category"] in kinds for *_, kinds in chosen) > 1 for _, item, _ in chosen):
            continue
        count -= 1
        yield pasted([(source, item["bbox"], item["category"]) for source, item, _ in chosen])


def pairs(data: str) -> list[dict]:
    """Two objects of a photograph, each the only one of its kind there."""
    items, draw = [], random.Random(0)
    for source, objects in photographs(data):
        kinds, area = Counter(o["category"] for o in objects), np.prod(open_image(source).size)
        single = [
            o
            for o in objects
            if kinds[o["category"]] == 1 and np.prod(o["bbox"][2:]) >= SMALLEST * area
        ]
        apart = [
            p for p in combinations(single, 2) if overlap(*(o["bbox"] for o in p)) <= MOST_OVERLAP
        ]
        if apart:
            boxes = {o["category"]: o["bbox"] for o in draw.choice(apart)}
            items.append({"image": open_image(source), "partitions": boxes})
    return items


def answer_with(name: str) -> str:
    """The frame was chosen on train photographs. As an answer's first word, a name's values also
    hold whatever speaks for answering in a word at all.
    """
    return f"There is {'an' if name[0] in 'aeiou' else 'a'} {name}."


def name_values(description: Any, values: np.ndarray, name: str, names: list[str]) -> np.ndarray:
    """[words, partitions] -> the named partitions' sums over the name's words."""
    words = [word.text.lower() in name.split() for word in description.words]
    return values[words].sum(0)[[*map(description.layout.names.index, names)]]


def cases(describer: Describer, item: dict, absence: str) -> Iterator[dict]:
    """The paper's family is given the whole picture as its box."""
    names, (width, height) = [*item["partitions"]], item["image"].size
    is_prompted = describer.speaker.info.takes_questions
    asked = {"question": QUESTION} if is_prompted else {"bbox": [0, 0, width, height]}
    texts = [*map(answer_with, names)] if is_prompted else names
    methods = (
        ("shapley", "attention") if absence == describer.speaker.info.absence else ("shapley",)
    )
    (group,) = describer.run([Request(item | asked, texts)], Settings(methods, absence=absence))
    for place, (name, description) in enumerate(zip(names, group, strict=True)):
        for method, result in description.attributions.items():
            values = result.decoder.shares if result.signed is None else result.signed
            yield {
                "way": absence if method == "shapley" else method,
                "name": name,
                "area": np.prod(item["partitions"][name][2:]) / (width * height),
                "too_small": name in description.layout.too_small,
                "right": name_values(description, values, name, names).argmax() == place,
            }


def main(
    data: str,
    other_kinds: Path,
    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct",
    task: list[str] = typer.Option(["quarters", "crops", "objects"]),  # noqa: B008
    absence: list[str] = typer.Option(["hide", "repaint"]),  # noqa: B008
    records: Path | None = typer.Option(None, help="Also write each case to this CSV file."),  # noqa: B008
) -> None:
    options = {"processor_options": {"do_image_splitting": False}} if "SmolVLM" in model else {}
    describer, rows = Describer(load_speaker(model, **options)), []
    absence = [way for way in absence if way in ("repaint", describer.speaker.info.absence)]
    tasks = {"quarters": quarters(other_kinds), "crops": crops(data), "objects": pairs(data)}
    for name in task:
        for number, item in enumerate(tasks[name]):
            for way in absence:
                rows += [{"task": name, "picture": number} | c for c in cases(describer, item, way)]
            if records:
                pd.DataFrame(rows).to_csv(records, index=False)
    table = pd.DataFrame(rows)
    objects = table[table["task"] == "objects"]
    sizes = pd.cut(objects["area"], [0, *SIZES.values()], labels=[*SIZES])
    groups = [*table.groupby("task", sort=False), *objects.groupby(sizes, observed=True)]
    ways = [*table["way"].unique()]
    print(f"| {model} | {' | '.join(ways)} |\n|---{'|---' * len(ways)}|")
    for label, group in groups:
        results = (group["right"][group["way"] == way] for way in ways)
        print(f"| {label} | {' | '.join(f'{r.sum()} of {len(r)}' for r in results)} |")


if __name__ == "__main__":
    typer.run(main)
