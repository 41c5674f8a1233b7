"""Referents that come without their pictures, less those of any picture that is held out."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dataset_scripts.sources import Selection, annotations_at_hand, select
from dataset_scripts.spec import DataSpec
from modeling_reg.core.errors import InputError

logger = logging.getLogger(__name__)

COLUMNS = ["image_id", "bbox", "width", "height", "category", "sentences"]
WITHOUT_ID = "unpictured:"  # begins the key of a picture that no other source can name

ObjectKey = tuple[str | None, tuple[float, ...]]


class UnpicturedRow(NamedTuple):
    dataset: Any
    place: int
    picture: str  # its key
    cells: Mapping[str, Any]


def object_key(category: str | None, box: Sequence[float]) -> ObjectKey:
    """Without pixels, this is what shows that two sources mean one object."""
    return category, tuple(round(value, 1) for value in box)


def is_test(split: str) -> bool:
    return split.lower().startswith("test")


def _rows(selection: Selection, splits: Iterable[str]) -> Iterator[UnpicturedRow]:
    has_ids = selection.from_coco and "image_id" not in selection.assigned_ids
    prefix = "coco:" if has_ids else f"{WITHOUT_ID}{selection.name}:"
    for dataset in map(selection.splits.get, splits):
        for place, cells in enumerate(dataset.select_columns(COLUMNS).to_list()):  # type: ignore[union-attr]
            yield UnpicturedRow(dataset, place, f"{prefix}{cells['image_id']}", cells)


@dataclass
class HeldOut:
    """What validation and test splits hold."""

    pictures: set[str] = field(default_factory=set)
    objects: set[ObjectKey] = field(default_factory=set)

    def add_source(self, spec: DataSpec) -> None:
        selection = annotations_at_hand(spec)
        held = [split for split in selection.splits if split == "val" or is_test(split)]
        for row in _rows(selection, {*held} - {*spec.splits, *selection.doubtful}):
            self.pictures.add(row.picture)
            self.objects.add(object_key(row.cells["category"], row.cells["bbox"]))


def read_unpictured(
    spec: DataSpec, held_out: HeldOut, pictured: set[ObjectKey]
) -> tuple[list[UnpicturedRow], str]:
    """The training rows that have sentences and are not among the `pictured`; and a fingerprint."""
    selection = select(replace(spec, splits=()), need_images=False, default="train")
    selection.require_boxes("Training")
    rows = [
        row for row in _rows(selection, selection.splits.keys() - {"val"}) if row.cells["sentences"]
    ]
    if not all(row.cells["width"] and row.cells["height"] for row in rows):
        raise InputError(
            f"--unpictured {spec.source} does not say how large its pictures are, so the places of "
            "its boxes are unknown. Add the columns `width` and `height`."
        )
    keys = [object_key(row.cells["category"], row.cells["bbox"]) for row in rows]
    barred = held_out.pictures | {
        row.picture for row, key in zip(rows, keys, strict=True) if key in held_out.objects
    }
    kept = [
        row
        for row, key in zip(rows, keys, strict=True)
        if row.picture not in barred and key not in pictured
    ]
    held = sum(row.picture in barred for row in rows)
    left_out = f"{held:,} in held-out images, and {len(rows) - len(kept) - held:,} that --data has"
    if not kept:
        raise InputError(
            f"--unpictured {spec.source} adds no training referent with a sentence. It has "
            f"{left_out}. Give other referents, or leave it out."
        )
    logger.info(
        f"{len(kept):,} referents of {selection.name} have no picture. Left out: {left_out}."
    )
    return kept, f"{len(kept)} unpictured of {selection.fingerprint}"
