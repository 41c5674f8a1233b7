"""Pictures with two objects of different kinds, from any boxes with categories. Needs no torch."""

import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, combinations, islice
from typing import Any, NamedTuple

from datasets import Dataset
from PIL import Image, ImageOps

from dataset_scripts.schema import Referent, SceneObject
from modeling_reg.core.boxes import Box, clipped_box, covered_share, overlap, pixel_corners
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import open_image
from modeling_reg.partitions.painting import GREY
from modeling_reg.speakers.stimuli import Composed
from modeling_reg.text.nouns import plain_kind, synonyms_in

SMALLEST = 0.01  # of the picture: below it a region hardly fills one of a model's tokens
MOST_COVERED = 0.1  # of either box, by the other
SAME_BOX = 0.9  # the overlap from which two rows are of one object
SIDE = 256  # pixels, of a pasted object's square
TRIES = 50  # objects that are tried as a partner for pasting


class Thing(NamedTuple):
    name: str
    kind: str  # the same for its synonyms
    box: Box
    area: float  # as a part of its picture
    annotation: SceneObject


@dataclass(frozen=True)
class Pair:
    """Either thing is as likely to stand first, and a speaker that needs a box gets the first."""

    referent: Referent  # of the first
    things: tuple[Thing, Thing]
    is_pasted: bool
    shown: frozenset[str]  # every kind that may be in the picture
    absent: tuple[str, ...] = ()  # none, or for each thing a name that fits nothing there


class _Photograph(NamedTuple):
    rows: Dataset
    number: int
    things: list[Thing]


def make_pairs(
    splits: Iterable[Dataset], count: int, seed: int, can_say: Callable[[str], bool]
) -> list[Pair]:
    """Up to `count`: one of each photograph that has any, and then pasted ones. A shorter list is
    the beginning of a longer one. More than there are photographs would not be independent.
    """
    draw, can_say = random.Random(seed), cache(can_say)
    photographs = [photograph for rows in splits for photograph in _photographs(rows)]
    draw.shuffle(photographs)

    def usable(photograph: _Photograph) -> list[Thing]:
        return [t for t in photograph.things if t.area >= SMALLEST and can_say(t.name)]

    areas = defaultdict(list)
    for thing in chain.from_iterable(map(usable, photographs)):
        areas[thing.name].append(thing.area)
    sizes = {name: statistics.median(values) for name, values in sorted(areas.items())}
    annotated = (_annotated(photograph, usable(photograph), draw) for photograph in photographs)
    pasted = _pasted([(p, thing) for p in photographs for thing in usable(p)], draw)
    chosen = islice(chain(filter(None, annotated), pasted), min(count, len(photographs)))
    if not (pairs := [_with_absent(pair, sizes, draw) for pair in chosen]):
        named = {thing.name for photograph in photographs for thing in photograph.things}
        cause = "No box has a category that is a name."
        if unknown := sorted(name for name in named if not can_say(name)):
            cause = f"The model has no word for {', '.join(unknown):.200}."
        elif named:
            cause = f"The data has only {', '.join(sizes) or 'smaller ones':.200}."
        raise InputError(
            f"A check needs boxes of two kinds, each at least {SMALLEST:.0%} of its picture. "
            f"{cause} Run `refexp check` on other data, which need not be that of your study."
        )
    return pairs


def _photographs(rows: Dataset) -> Iterator[_Photograph]:
    """Each with the objects that any of its rows knows of."""
    columns = ["image_id", "ann_id", "bbox", "category", "objects", "width", "height"]
    known: dict[Any, _Photograph] = {}
    for number, row in enumerate(rows.select_columns(columns)):
        things = known.setdefault(row["image_id"], _Photograph(rows, number, [])).things
        for item in (row, *(() if things else row["objects"])):
            kind = plain_kind(item["category"])
            box = item["bbox"] and clipped_box(item["bbox"], row["width"], row["height"])
            alike = (thing.box for thing in things if thing.kind == kind)
            if kind and box and all(overlap(other, box) < SAME_BOX for other in alike):
                annotation = SceneObject(ann_id=item["ann_id"], bbox=box, category=item["category"])
                area = box[2] * box[3] / (row["width"] * row["height"])
                things.append(Thing(synonyms_in(item["category"])[0], kind, box, area, annotation))
    return iter(known.values())


def _are_apart(first: Box, second: Box) -> bool:
    return max(covered_share(first, second), covered_share(second, first)) <= MOST_COVERED


def _annotated(photograph: _Photograph, usable: list[Thing], draw: random.Random) -> Pair | None:
    """Two things that are each the only one of their kind there."""
    kinds = Counter(thing.kind for thing in photograph.things)
    single = [thing for thing in usable if kinds[thing.kind] == 1]
    if not (apart := [two for two in combinations(single, 2) if _are_apart(*(t.box for t in two))]):
        return None
    first, second = draw.sample(draw.choice(apart), 2)
    others = [thing.annotation for thing in photograph.things if thing is not first]
    referent = photograph.rows[photograph.number] | first.annotation | {"objects": others}
    referent |= dict.fromkeys(("ref_id", "question", "partitions", "images"))
    return Pair(referent, (first, second), False, frozenset(kinds))


def _pasted(crops: list[tuple[_Photograph, Thing]], draw: random.Random) -> Iterator[Pair]:
    """Each thing is used once, with a partner whose kind is not in its box, nor it in theirs."""

    def within(photograph: _Photograph, thing: Thing) -> set[str]:
        return {t.kind for t in photograph.things if not _are_apart(t.box, thing.box)}

    draw.shuffle(crops)
    while crops:
        crop = crops.pop()
        for place, partner in enumerate(crops[:TRIES]):
            if partner[1].kind not in within(*crop) and crop[1].kind not in within(*partner):
                two = draw.sample([crop, crops.pop(place)], 2)
                yield _side_by_side(two, draw)
                break


def _side_by_side(crops: Sequence[tuple[_Photograph, Thing]], draw: random.Random) -> Pair:
    """In equal squares, of which the first is on the left, right, top or bottom."""
    across = draw.random() < 0.5
    size = (2 * SIDE, SIDE) if across else (SIDE, 2 * SIDE)
    corners = draw.sample([(0, 0), (SIDE, 0) if across else (0, SIDE)], 2)

    def compose() -> Image.Image:
        canvas = Image.new("RGB", size)
        for (photograph, thing), corner in zip(crops, corners, strict=True):
            image = open_image(photograph.rows[photograph.number]["image"])
            crop = image.crop(pixel_corners(thing.box, *image.size))
            canvas.paste(ImageOps.pad(crop, (SIDE, SIDE), color=GREY), corner)
        return canvas

    first, second = (
        Thing(thing.name, thing.kind, box, 0.5, thing.annotation | {"bbox": box})
        for (_, thing), corner in zip(crops, corners, strict=True)
        for box in [(*corner, SIDE, SIDE)]
    )
    referent: Any = {"image": Composed(compose, size), "width": size[0], "height": size[1]}
    referent |= first.annotation | {"objects": [second.annotation]}
    shown = frozenset(thing.kind for photograph, _ in crops for thing in photograph.things)
    return Pair(referent, (first, second), True, shown)


def _with_absent(pair: Pair, sizes: dict[str, float], draw: random.Random) -> Pair:
    """The larger thing gets the kind that tends to be larger, so that a method which goes by a
    name's usual size, and not by the picture, beats chance with these.
    """
    if len(names := [name for name in sizes if plain_kind(name) not in pair.shown]) < 2:
        return pair
    is_first_larger = pair.things[0].area > pair.things[1].area
    absent = sorted(draw.sample(names, 2), key=sizes.__getitem__, reverse=is_first_larger)
    return replace(pair, absent=tuple(absent))
