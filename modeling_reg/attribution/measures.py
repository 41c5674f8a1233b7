"""The paper's α-norm and Δ, from α, which is `PartitionLayout.shares`; and how signed values are
read. Needs no torch.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from modeling_reg.core.layout import normalise

NEGLIGIBLE = 0.1  # nats: a tenth of the word's probability
LEAST_SUPPORT = 0.2  # of the values' sizes together
TIE = 0.01  # shares that are closer may be printed as the same percentage


def shares_norm(shares: np.ndarray, sizes: ArrayLike) -> np.ndarray:
    """Each share divided by its partition's size for that referent, normalised again."""
    return normalise(shares / np.where(np.greater(sizes, 0), sizes, 1))  # empty: no share


def delta(shares: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """(α_t − α_c) / (α_t + α_c). NaN where a partition is missing or both are zero."""
    if not has_delta(names):
        return np.full(shares.shape[:-1], np.nan)
    target, context = (shares[..., names.index(name)] for name in ("target", "context"))
    with np.errstate(invalid="ignore"):
        return (target - context) / (target + context)


def equal_shares(visible: ArrayLike) -> np.ndarray:
    """The null of the signed methods, from each partition's number of visible tokens: none that is
    there matters more than another. A partition is one player however many tokens it has.
    """
    return normalise(np.greater(visible, 0).astype(float))


def hardly_affected(signed: ArrayLike) -> np.ndarray:
    """[..., partitions] -> [...]: the values are too small for their proportions to say much."""
    return np.abs(signed).sum(-1) < NEGLIGIBLE


def depended_on(signed: np.ndarray) -> np.ndarray:
    """[..., partitions] -> [...]: the one that speaks most for the word. It is −1 where that is
    negligible, in itself or beside what speaks against the word.
    """
    least = np.maximum(NEGLIGIBLE, LEAST_SUPPORT * np.abs(signed).sum(-1))
    return np.where(signed.max(-1) >= least, signed.argmax(-1), -1)


def looked_elsewhere(signed: np.ndarray, attention: np.ndarray) -> np.ndarray:
    """[...]: the partition with the most attention, if it is ahead of the one that the word
    depended on and speaks noticeably less for the word; else −1.
    """
    first, cause = attention.argmax(-1), signed.argmax(-1)
    lead = signed.max(-1) - np.take_along_axis(signed, first[..., None], -1)[..., 0]
    gap = attention.max(-1) - np.take_along_axis(attention, cause[..., None], -1)[..., 0]
    return np.where((depended_on(signed) >= 0) & (lead >= NEGLIGIBLE) & (gap > TIE), first, -1)


def by_partition(
    prefix: str, names: Sequence[str], values: np.ndarray | None
) -> dict[str, np.ndarray]:
    """[samples, partitions] as columns, under the names that the tables use."""
    return {} if values is None else {f"{prefix}_{n}": values[:, i] for i, n in enumerate(names)}


def measures(shares: np.ndarray, names: Sequence[str], sizes: ArrayLike) -> dict[str, np.ndarray]:
    """α, α-norm and Δ of each sample, as columns."""
    return {
        **by_partition("share", names, shares),
        **by_partition("norm", names, shares_norm(shares, sizes)),
        "delta": delta(shares, names),
    }


def has_delta(names: Sequence[str], is_visible: ArrayLike = True) -> np.ndarray:
    """[..., partitions] -> [...]. Unless target and context are both visible, Δ is ±1 whatever the
    model does, and so counts as undefined.
    """
    return np.logical_and(np.isin(names, ("target", "context")), is_visible).sum(-1) == 2
