"""Which positions of a model's input belong to which partition, and what those positions show."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from modeling_reg.core.boxes import Corners

Span = tuple[int, int]  # of a text's characters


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
        bounds = np.array(
            [corners for corners in (self.extent, self.window, (0, 0, width, height)) if corners]
        )
        (x1, y1), (x2, y2) = bounds[:, :2].max(0).tolist(), bounds[:, 2:].min(0).tolist()
        return (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None


@dataclass(frozen=True)
class Partition:
    """A visual one has `grids`, whose cells are its first positions in order; others may have
    labels. Where partitions share positions, `parts` says how much of each is this one's.
    """

    name: str
    positions: Sequence[int]
    grids: tuple[Grid, ...] = ()
    labels: tuple[str, ...] = ()
    parts: tuple[float, ...] | None = None
    picture: int | None = field(
        default=None, repr=False
    )  # needed for a later one, or without grids

    @property
    def picture_index(self) -> int | None:
        """Which of the item's pictures a speaker's own partition shows, if any."""
        return 0 if self.picture is None and self.grids else self.picture

    @property
    def size(self) -> float:
        return len(self.positions) if self.parts is None else sum(self.parts)

    def of(self, weights: Any) -> Any:
        """[..., all positions] -> [..., its own]."""
        positions = self.positions
        selected = weights[
            ...,
            slice(positions.start, positions.stop, positions.step)
            if isinstance(positions, range)
            else [*positions],
        ]
        if self.parts is None:
            return selected
        return selected * (
            self.parts if isinstance(selected, np.ndarray) else selected.new_tensor(self.parts)
        )

    def cells(self, weights: np.ndarray) -> list[np.ndarray]:
        """[all positions] -> [rows, columns] for each grid."""
        parts = np.split(self.of(weights), np.cumsum([g.rows * g.columns for g in self.grids]))
        return [part.reshape(g.rows, g.columns) for g, part in zip(self.grids, parts, strict=False)]


def normalise(values: Any) -> Any:
    """Scale the last axis of an array or tensor to sum to 1. A row of zeros stays zero."""
    total = values.sum(-1)[..., None]
    return values / (total + (total == 0))


@dataclass(frozen=True)
class PartitionLayout:
    """One referent's input of `length` positions, of which some may be in no partition.

    Stored fingerprints cover its `repr`, which the later fields stay out of.
    """

    partitions: tuple[Partition, ...]
    length: int
    question: Mapping[int, Span] = field(default_factory=dict, repr=False, compare=False)
    """By position, the question's characters that a token holds."""
    source: "PartitionLayout | None" = field(default=None, repr=False)
    """Under a user's partitions, the speaker's own layout, whose tokens they divide."""
    too_small: tuple[str, ...] = field(default=(), repr=False)  # they fill most of no token

    def __post_init__(self) -> None:
        taken = np.array([n for part in self.partitions for n in part.positions], dtype=int)
        amounts = [n for part in self.partitions for n in part.parts or [1] * len(part.positions)]
        within = ((taken >= 0) & (taken < self.length)).all()
        if not within or (np.bincount(taken, amounts) > 1 + 1e-6).any():
            raise ValueError("Partitions overlap, or lie beyond the layout's length.")
        for part in self.partitions:
            if sum(g.rows * g.columns for g in part.grids) > len(part.positions):
                raise ValueError(
                    f"The grids of '{part.name}' have more cells than it has positions."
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
    def undivided(self) -> "PartitionLayout":
        return self.source or self

    @property
    def shares_tokens(self) -> bool:
        """A user's regions lie in a picture whose tokens have no known places."""
        return bool(self.source) and any(part.parts is not None for part in self.partitions)

    @property
    def views(self) -> tuple[Partition, ...]:
        """The pictures that the model is shown, over which heat maps are drawn."""
        return tuple(part for part in self.undivided.partitions if part.grids)

    @property
    def sizes(self) -> tuple[Any, ...]:
        """Whole numbers, unless positions are shared."""
        return tuple(partition.size for partition in self.partitions)

    def members(self) -> np.ndarray:
        """[partitions, positions]: how much of a position is a partition's."""
        amounts = np.zeros((len(self.partitions), self.length), dtype=np.float32)
        for row, part in zip(amounts, self.partitions, strict=True):
            row[[*part.positions]] = 1 if part.parts is None else part.parts
        return amounts

    def positions(self, names: Iterable[str]) -> np.ndarray:
        """A mask over all positions that is true within the named partitions."""
        return self.members()[[self.names.index(name) for name in names]].sum(0) > 0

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


def centre_weights(side: int) -> np.ndarray:
    """For the cells of a square grid, row by row: near 1 in its centre, and near 0 at its edges."""
    near = 1 - np.abs((2 * np.arange(side, dtype=np.float32) + 1) / side - 1)
    return np.outer(near, near).ravel()
