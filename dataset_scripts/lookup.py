"""A selection's referents by their ref_id, by their number, and by their image."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from dataset_scripts.schema import Referent
from modeling_reg.core.errors import InputError

if TYPE_CHECKING:
    from datasets import Dataset


def with_other_box(referent: Referent, box: Sequence[float]) -> Referent:
    """For a box that the data does not have, and which so has no ids, category or sentences."""
    return {
        **referent,
        "bbox": box,
        "ref_id": None,
        "ann_id": None,
        "category": None,
        "sentences": (),
    }


class ReferentPosition(NamedTuple):
    split: str
    row: int
    ref_id: Any
    image_id: Any


class Lookup:
    """Referents are numbered through all splits, from 0."""

    def __init__(self, splits: Mapping[str, "Dataset"]) -> None:
        self.splits = splits

    @cached_property
    def positions(self) -> list[ReferentPosition]:
        return [
            ReferentPosition(split, row, *ids)
            for split, rows in self.splits.items()
            for row, ids in enumerate(zip(rows["ref_id"][:], rows["image_id"][:], strict=True))
        ]

    def __getitem__(self, number: int) -> Referent:
        position = self.positions[number]
        return self.splits[position.split][position.row] | {"split": position.split}

    def number_of(self, ref_id: Any, split: str | None = None) -> int:
        """The first that has it, in `split` if one is given."""
        if split not in (None, *self.splits):
            raise InputError(
                f"The split {split:.40} was not read. Choose from: {', '.join(self.splits)}."
            )
        for number, position in enumerate(self.positions):
            if str(position.ref_id) == str(ref_id) and split in (None, position.split):
                return number
        some = ", ".join([str(p.ref_id) for p in self.positions if split in (None, p.split)][:5])
        raise InputError(
            f"No referent of {split or ', '.join(self.splits)} has the ref_id {ref_id!s:.40}. "
            f"Some that there are: {some}."
        )

    def in_image(self, number: int) -> list[int]:
        """That referent, and then the others of its image."""
        image = self.positions[number].image_id
        same = (n for n, position in enumerate(self.positions) if position.image_id == image)
        return [number, *(n for n in same if n != number)]
