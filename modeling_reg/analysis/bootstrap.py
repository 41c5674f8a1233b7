"""Seeded 95% bootstrap intervals over images, since one image's words are not independent.

A statistic is held as *draws*: an array whose row 0 is its value on the data and whose other rows
are its values on the resamples. Draws from one `Bootstrap` share their resamples, so arithmetic on
them is paired: `estimate(a - b)` is a difference with its interval.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

RESAMPLES = 1000
FEWEST_IMAGES = 5  # below this the resamples take too few values for an interval to mean anything
BLOCK_CELLS = 2**20  # weights held at once


class Estimate(NamedTuple):
    """None stands for undefined: no data, or too few images for an interval."""

    value: float | None
    low: float | None
    high: float | None


class Bootstrap:
    """Resamples of a set of images. They depend on the set and the seed, not on the row order.

    Images that `clusters` maps to one image are drawn together, and count as one.
    """

    def __init__(
        self,
        images: ArrayLike,
        resamples: int = RESAMPLES,
        seed: int | None = 0,
        clusters: Mapping[Hashable, Hashable] | None = None,
    ) -> None:
        self._clusters = clusters
        distinct = self.clustered(images).unique()
        is_mixed = distinct.inferred_type.startswith("mixed")  # one run's ids may be text
        self.images = distinct.sort_values(key=(lambda ids: ids.astype(str)) if is_mixed else None)
        count, random = len(self.images), np.random.default_rng(seed)
        self._counts = np.ones((1 + resamples, count), dtype=np.uint8)  # times that each is drawn
        for row in self._counts[1:] if count else ():
            row[:] = np.bincount(random.integers(count, size=count), minlength=count)

    def weights(self, images: ArrayLike) -> Iterator[np.ndarray]:
        """Blocks of [draws, items]: how often each item's image is drawn. Row 0 is all ones."""
        return self._blocks(self._index(images))

    def means(self, images: ArrayLike, values: ArrayLike) -> np.ndarray:
        """Draws of the mean over items: [items, ...] -> [draws, ...]. NaN values are left out."""
        index, values = self._index(images), np.asarray(values, dtype=float)
        flat = values.reshape(len(index), int(np.prod(values.shape[1:])))
        known = ~np.isnan(flat)
        by_image = sparse.csr_array(
            (np.ones(len(index)), (index, np.arange(len(index)))),
            shape=(len(self.images), len(index)),
        )
        sums, counts = by_image @ np.where(known, flat, 0), by_image @ known.astype(float)
        used = np.unique(index)
        sums, counts = sums[used], counts[used]
        with np.errstate(invalid="ignore"):
            draws = np.concatenate([(w @ sums) / (w @ counts) for w in self._blocks(used)])
        draws[1:, (counts > 0).sum(0) < FEWEST_IMAGES] = np.nan
        return draws.reshape(len(draws), *values.shape[1:])

    def apply(
        self, images: ArrayLike, statistic: Callable[[np.ndarray], Mapping[str, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """Draws of any statistics that map weights [draws, items] to named arrays [draws]."""
        index = self._index(images)
        blocks = [statistic(weights) for weights in self._blocks(index)]
        result = {
            name: np.concatenate([block[name] for block in blocks]).astype(float)
            for name in blocks[0]
        }
        if len(np.unique(index)) < FEWEST_IMAGES:
            for draws in result.values():
                draws[1:] = np.nan
        return result

    def clustered(self, images: ArrayLike) -> pd.Index:
        return pd.Index(images).map(self._clusters.get) if self._clusters else pd.Index(images)

    def _index(self, images: ArrayLike) -> np.ndarray:
        index = self.images.get_indexer(self.clustered(images))
        if (index < 0).any():
            raise ValueError("Some items belong to images that this bootstrap does not resample.")
        return index

    def _blocks(self, index: np.ndarray) -> Iterator[np.ndarray]:
        rows = max(1, BLOCK_CELLS // max(1, len(index)))
        for start in range(0, len(self._counts), rows):
            yield self._counts[start : start + rows, index].astype(float)


def estimate(draws: np.ndarray) -> Estimate:
    """The value and the 95% percentile interval of one statistic's draws."""
    if not np.isfinite(draws[0]):
        return Estimate(None, None, None)
    resampled = draws[1:][np.isfinite(draws[1:])]
    if not len(resampled):
        return Estimate(float(draws[0]), None, None)
    low, high = np.quantile(resampled, (0.025, 0.975))
    return Estimate(float(draws[0]), float(low), float(high))


def p_value(draws: np.ndarray) -> float | None:
    """Two-sided, for a difference of zero: twice the share of resamples on its rarer side.

    So it is under 0.05 about where the interval excludes zero. It is at least 2 / (resamples + 1).
    """
    resampled = draws[1:][np.isfinite(draws[1:])].round(12)
    if not (np.isfinite(draws[0]) and len(resampled)):
        return None
    rarer = min((resampled <= 0).sum(), (resampled >= 0).sum())
    return min(1.0, 2 * float(rarer + 1) / (len(resampled) + 1))
