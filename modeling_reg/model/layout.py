"""Which positions of a model's input belong to which partition, and what those positions show."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .boxes import Corners


@dataclass(frozen=True)
class Grid:
    """Equal cells, row by row, over a rectangle of the upright image.

    The extent reaches past the window where a picture was padded. It is None where no image is
    known, and the cells then fill the partition's square view.
    """

    rows: int
    columns: int
    extent: Corners | None = None
    window: Corners | None = None  # the part of the image that is shown; None for all of it
    hole: Corners | None = None  # a part of that which is blacked out

    def shown(self, width: int, height: int) -> Corners | None:
        """The part of an image of this size that the cells show, if any."""
        bounds = np.array([own for own in (self.extent, self.window, (0, 0, width, height)) if own])
        (x1, y1), (x2, y2) = bounds[:, :2].max(0).tolist(), bounds[:, 2:].min(0).tolist()
        return (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None


@dataclass(frozen=True)
class Partition:
    """A visual one has `grids`, whose cells are its positions in order; others may have labels."""

    name: str
    positions: Sequence[int]
    grids: tuple[Grid, ...] = ()
    labels: tuple[str, ...] = ()

    def of(self, weights: Any) -> Any:
        """[..., all positions] -> [..., its own]."""
        own = self.positions
        return weights[
            ..., slice(own.start, own.stop, own.step) if isinstance(own, range) else [*own]
        ]

    def cells(self, weights: np.ndarray) -> list[np.ndarray]:
        """[all positions] -> [rows, columns] for each grid."""
        parts = np.split(self.of(weights), np.cumsum([g.rows * g.columns for g in self.grids]))
        return [own.reshape(g.rows, g.columns) for g, own in zip(self.grids, parts, strict=False)]


def normalise(values: Any) -> Any:
    """Scale the last axis of an array or tensor to sum to 1. A row of zeros stays zero."""
    total = values.sum(-1)[..., None]
    return values / (total + (total == 0))


@dataclass(frozen=True)
class PartitionLayout:
    """One referent's input of `length` positions, of which some may be in no partition."""

    partitions: tuple[Partition, ...]
    length: int

    def __post_init__(self) -> None:
        taken = [position for part in self.partitions for position in part.positions]
        if len(set(taken).intersection(range(self.length))) < len(taken):
            raise ValueError("Partitions overlap, or lie beyond the layout's length.")
        for part in self.partitions:
            if part.grids and sum(g.rows * g.columns for g in part.grids) != len(part.positions):
                raise ValueError(
                    f"The grids of '{part.name}' do not have a cell for each position."
                )

    @classmethod
    def contiguous(
        cls,
        sizes: Mapping[str, int],
        grids: Mapping[str, Sequence[Grid]],
        labels: Mapping[str, Sequence[str]] | None = None,
    ) -> "PartitionLayout":
        """One partition after another, in the order of `sizes`."""
        spans = pairwise([0, *accumulate(sizes.values())])
        partitions = tuple(
            Partition(
                name, range(*span), tuple(grids.get(name, ())), tuple((labels or {}).get(name, ()))
            )
            for name, span in zip(sizes, spans, strict=True)
        )
        return cls(partitions, sum(sizes.values()))

    def __getitem__(self, name: str) -> Partition:
        return self.partitions[self.names.index(name)]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(partition.name for partition in self.partitions)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(partition.positions) for partition in self.partitions)

    def positions(self, names: Iterable[str]) -> np.ndarray:
        """A mask over all positions that is true within the named partitions."""
        mask = np.zeros(self.length, dtype=bool)
        mask[[position for name in names for position in self[name].positions]] = True
        return mask

    def sums(self, weights: Any) -> Any:
        """[..., positions] -> [..., partitions], of an array or a tensor."""
        if weights.shape[-1] != self.length:
            raise ValueError(f"Expected {self.length} positions, got {weights.shape[-1]}.")
        parts = [partition.of(weights).sum(-1) for partition in self.partitions]
        if isinstance(weights, np.ndarray):
            return np.stack(parts, axis=-1)
        import torch

        return torch.stack(parts, dim=-1)

    def shares(self, weights: Any) -> Any:
        """α: [..., positions] -> [..., partitions], summing to 1. Of `visible`: chance level."""
        return normalise(self.sums(weights))
