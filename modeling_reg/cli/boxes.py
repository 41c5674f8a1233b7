"""From the words of `refexp describe` to referents, distractors and regions. Needs no torch."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from dataset_scripts.records import Referent
from dataset_scripts.spec import DataSpec
from modeling_reg.core.boxes import Box, box_numbers, check_box
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.images import open_image
from modeling_reg.labelling.detect.options import DetectOptions

if TYPE_CHECKING:
    from dataset_scripts.sources import Selection


def file_of(source: str) -> str | Path:
    from dataset_scripts.builtin.examples import EXAMPLES, PREFIX

    return EXAMPLES[source.removeprefix(PREFIX)].path if source.startswith(PREFIX) else source


def referents_in_image(
    source: str, texts: list[str], box_format: str | None, detecting: DetectOptions
) -> list[Referent]:
    """One without a `bbox` stands for those that are yet to be detected."""
    from dataset_scripts.builtin.examples import PREFIX, referents_in

    if texts and detecting.classes:
        raise InputError("--detect-class and --box both say what to describe. Leave one out.")
    if not (texts or detecting.detect or source.startswith(PREFIX)):
        raise InputError(
            "Say where the object is with --box X,Y,W,H, in pixels from the top left, or let "
            f"--detect find objects. To try without either, run `refexp describe {PREFIX}coffee`."
        )
    known = referents_in(source.removeprefix(PREFIX)) if source.startswith(PREFIX) else []
    image = open_image(known[0]["image"] if known else source)
    bare: dict[str, Any] = {"sentences": [], "category": None, "objects": []}
    rows = [bare | {"bbox": _parse_box(text, box_format, *image.size)} for text in texts] or known
    if detecting.detect and not texts:
        rows = [bare | {"bbox": None}]
    shared = {"image": image, "width": image.width, "height": image.height}
    return [
        cast(Referent, row | shared)
        | {"distractors": [other["bbox"] for other in rows if other is not row]}
        for row in rows
    ]


def referents_in_data(
    spec: DataSpec, ref_id: str, texts: list[str]
) -> tuple["Selection", list[Referent]]:
    """That referent, or other boxes in its photograph. Those are always in pixels."""
    from dataset_scripts.distractors import distractors_of
    from dataset_scripts.lookup import ANOTHER, Lookup
    from dataset_scripts.sources import select

    selection = select(spec)
    lookup = Lookup(selection.splits)
    row = lookup[lookup.number_of(ref_id)]
    image = row["image"] = open_image(row["image"])
    boxes = [_parse_box(text, None, *image.size) for text in texts] or [box_numbers(row["bbox"])]
    rivals = [] if texts else [other["bbox"] for other in distractors_of(row, *image.size)]
    return selection, [
        (row if list(box) == row["bbox"] else cast(Referent, {**row, **ANOTHER}))
        | {"bbox": box, "distractors": rivals + [other for other in boxes if other is not box]}
        for box in boxes
    ]


def parse_distractors(
    texts: list[str], box_format: str | None, width: int, height: int
) -> list[Box]:
    if texts == ["none"]:
        return []
    return [_parse_box(text, box_format, width, height, "--distractor ") for text in texts]


def parse_regions(
    texts: list[str], box_format: str | None, width: int, height: int
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for text in texts:
        name, _, given = (part.strip() for part in text.partition("="))
        if not (name and given) or name in found:
            raise InputError(f"--region {text}: give each its own name, as in dog=12,40,200,150.")
        if given.isdecimal():
            found[name] = int(given)
        elif re.fullmatch(r"[-+\d.,\s\[\]()]+", given):
            found[name] = _parse_box(given, box_format, width, height, f"--region {name}=")
        else:
            found[name] = str(as_stored(given))
    return found


def _parse_box(
    text: str, box_format: str | None, width: int, height: int, flag: str = "--box "
) -> Box:
    from dataset_scripts.boxes import parse_format, pixel_box

    try:
        a, b, c, d = map(float, text.strip(" []()").replace(",", " ").split())
    except ValueError:
        raise InputError(f"{flag}{text}: give four numbers, as in {flag}12,40,200,150.") from None
    if box_format is None:
        return check_box((a, b, c, d), width, height)
    return pixel_box((a, b, c, d), parse_format(box_format), width, height)
