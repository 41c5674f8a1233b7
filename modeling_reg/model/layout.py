"""Which positions of the encoder's input belong to which partition, and the paper's formulas."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from .errors import InputError


@dataclass(frozen=True)
class Partition:
    """A run of positions. `grid` is the side of a visual partition's row-major square."""

    name: str
    size: int
    grid: int | None = None


def normalise(values: Any) -> Any:
    """Scale the last axis of an array or tensor to sum to 1. A row of zeros stays zero."""
    total = values.sum(-1)[..., None]
    return values / (total + (total == 0))


@dataclass(frozen=True)
class PartitionLayout:
    """The partitions in input order. Methods take NumPy arrays; `sums` and `shares` tensors too."""

    partitions: tuple[Partition, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(partition.name for partition in self.partitions)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(partition.size for partition in self.partitions)

    @property
    def length(self) -> int:
        return sum(self.sizes)

    @property
    def slices(self) -> dict[str, slice]:
        ends = accumulate(self.sizes)
        return {
            partition.name: slice(end - partition.size, end)
            for partition, end in zip(self.partitions, ends, strict=True)
        }

    def positions(self, names: Iterable[str]) -> np.ndarray:
        """A mask over all positions that is true within the named partitions."""
        mask, slices = np.zeros(self.length, dtype=bool), self.slices
        for name in names:
            if name not in slices:
                raise InputError(
                    f"The model has no partition '{name}'. Choose from: {', '.join(self.names)}."
                )
            mask[slices[name]] = True
        return mask

    def sums(self, weights: Any) -> Any:
        """[..., positions] -> [..., partitions]."""
        if weights.shape[-1] != self.length:
            raise ValueError(f"Expected {self.length} positions, got {weights.shape[-1]}.")
        parts = [weights[..., span].sum(-1) for span in self.slices.values()]
        if isinstance(weights, np.ndarray):
            return np.stack(parts, axis=-1)
        import torch

        return torch.stack(parts, dim=-1)

    def shares(self, weights: Any) -> Any:
        """α: [..., positions] -> [..., partitions], summing to 1. Of `visible`: chance level."""
        return normalise(self.sums(weights))

    def shares_norm(self, shares: np.ndarray) -> np.ndarray:
        """α-norm: each share divided by its partition's size, normalised again."""
        return normalise(np.asarray(shares) / np.array(self.sizes))

    def delta(self, shares: np.ndarray) -> np.ndarray:
        """Δ = (α_t − α_c) / (α_t + α_c). NaN where a partition is missing or both are zero."""
        shares = np.asarray(shares, dtype=float)
        if "target" not in self.names or "context" not in self.names:
            return np.full(shares.shape[:-1], np.nan)
        target = shares[..., self.names.index("target")]
        context = shares[..., self.names.index("context")]
        with np.errstate(invalid="ignore"):
            return (target - context) / (target + context)

    def grids(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """[..., positions] -> [..., rows, columns] for each visual partition."""
        slices = self.slices
        return {
            part.name: weights[..., slices[part.name]].reshape(*weights.shape[:-1], part.grid, -1)
            for part in self.partitions
            if part.grid
        }

    def to_list(self) -> list[dict[str, Any]]:
        return [asdict(partition) for partition in self.partitions]

    @classmethod
    def from_list(cls, items: Iterable[dict[str, Any]]) -> "PartitionLayout":
        return cls(tuple(Partition(**item) for item in items))
