"""A statistic with its chance level, from samples to a record of summary.json."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from modeling_reg.analysis.bootstrap import Bootstrap, estimate, p_value
from modeling_reg.analysis.folder import Samples

NOT_TESTABLE = "not testable"
ONE_SIDED = "Without a visible target or context, Δ is ±1 by construction."
SummaryRecord = dict[str, Any]  # a row of one of the tables of summary.json


@dataclass(frozen=True)
class Statistic:
    """Draws, as `bootstrap` defines them, of a value and of the same value under chance."""

    draws: np.ndarray
    chance: np.ndarray | None
    samples: int
    images: int = 0  # that the samples are from, where that is known
    untestable: str = ""  # why it cannot be measured; its draws are then NaN
    referents: int = 0  # that the samples are from, where each item has partitions of its own
    is_difference: bool = False  # and so has a p-value

    def __sub__(self, other: "Statistic") -> "Statistic":
        chance = None if self.chance is None or other.chance is None else self.chance - other.chance
        counts = min(self.samples, other.samples), min(self.images, other.images)
        reason, referents = (
            self.untestable or other.untestable,
            min(self.referents, other.referents),
        )
        return Statistic(self.draws - other.draws, chance, *counts, reason, referents, True)


Statistics = dict[tuple[Any, ...], Statistic]


def means(
    bootstrap: Bootstrap,
    images: Any,
    values: Mapping[Any, np.ndarray],
    chance: Mapping[Any, np.ndarray] | None = None,
    referents: Any = None,
) -> dict[Any, Statistic]:
    """The mean of each named column that has any value; its chance level over the same rows."""
    columns = {name: v for name, v in values.items() if not np.isnan(v).all()}
    if not columns:
        return {}
    table = np.stack(list(columns.values()), axis=1)
    draws, known = bootstrap.means(images, table), ~np.isnan(table)
    levels = None
    if chance is not None:
        even = np.stack([chance[name] for name in columns], axis=1)
        levels = bootstrap.means(images, np.where(known, even, np.nan))
    owners = pd.factorize(bootstrap.clustered(images))[0]
    items = None if referents is None else np.asarray(referents)
    return {
        name: Statistic(
            draws[:, i],
            None if levels is None else levels[:, i],
            int(known[:, i].sum()),
            int(np.count_nonzero(np.bincount(owners[known[:, i]]))),
            referents=0 if items is None else len(np.unique(items[known[:, i]])),
        )
        for i, name in enumerate(columns)
    }


def sample_means(
    bootstrap: Bootstrap,
    samples: Samples,
    values: Mapping[Any, np.ndarray],
    chance: Mapping[Any, np.ndarray] | None = None,
) -> dict[Any, Statistic]:
    referents = None if samples.has_paper_partitions else samples.rows["referent"]
    return means(bootstrap, samples.rows["image_id"], values, chance, referents)


def mean_measures(
    bootstrap: Bootstrap, names: Sequence[str], samples: Samples, only: Collection[str] = ()
) -> dict[str, Statistic]:
    values, chance = samples.measures(names)
    values = {key: column for key, column in values.items() if not only or key in only}
    statistics = sample_means(bootstrap, samples, values, chance)
    if samples.is_one_sided(names):
        draws = bootstrap.means(samples.rows["image_id"], np.full(len(samples.rows), np.nan))
        statistics["delta"] = Statistic(draws, None, 0, untestable=ONE_SIDED)
    return statistics | plain_means(bootstrap, samples, "^outside$")


def plain_means(bootstrap: Bootstrap, samples: Samples, pattern: str) -> dict[str, Statistic]:
    """Of the matching columns, which have no chance level."""
    names = [name for name in samples.rows.columns if re.match(pattern, name)]
    columns = {name: samples.rows[name].to_numpy(float) for name in names}
    return sample_means(bootstrap, samples, columns)


def commonest_first(values: pd.Series) -> pd.Index:
    """The distinct values. Those that are equally common stand in their own order."""
    return values.value_counts().sort_index().sort_values(ascending=False, kind="stable").index


def prefixed(prefix: tuple[Any, ...], statistics: Mapping[str, Statistic]) -> Statistics:
    return {(*prefix, name): statistic for name, statistic in statistics.items()}


def seed_mean(seeds: Sequence[Statistic], stream: int = 0) -> Statistic:
    """Its draws vary with the images, and as the mean of these few seeds would with others.

    Resampling two or three seeds would understate that, so it is their standard error times
    Student's t. Means of different `stream`s vary independently.
    """
    chances = [seed.chance for seed in seeds if seed.chance is not None]
    draws = np.mean([seed.draws for seed in seeds], axis=0)
    if len(seeds) > 1 and (count := len(draws) - 1):
        error = np.std([seed.draws[0] for seed in seeds], ddof=1) / np.sqrt(len(seeds))
        draws[1:] += error * _student(len(seeds) - 1, count, stream)
    return Statistic(
        draws,
        np.mean(chances, axis=0) if chances else None,
        round(float(np.mean([seed.samples for seed in seeds]))),
        min(seed.images for seed in seeds),
        max(seed.untestable for seed in seeds),
        min(seed.referents for seed in seeds),
        all(seed.is_difference for seed in seeds),
    )


@functools.cache
def _student(freedom: int, count: int, stream: int) -> np.ndarray:
    quantiles = stdtrit(freedom, (np.arange(count) + 0.5) / count)
    return np.random.default_rng(stream).permutation(quantiles)


def record(seeds: Sequence[Statistic]) -> dict[str, Any]:
    """The mean over seeds with its interval, their SD, and the excess over chance."""
    mean = seed_mean(seeds)
    result: dict[str, Any] = estimate(mean.draws)._asdict()
    if mean.untestable:
        about = {"verdict": NOT_TESTABLE, "reason": mean.untestable}
        return result | about | {"samples": 0, "runs": len(seeds)}
    if mean.is_difference:
        result["p_value"] = p_value(mean.draws)
    if mean.chance is not None:
        excess = estimate(mean.draws - mean.chance)
        result["chance"] = estimate(mean.chance[:1]).value
        result |= dict(zip(("excess", "excess_low", "excess_high"), excess, strict=True))
    if len(seeds) > 1:
        result["sd"] = float(np.std([seed.draws[0] for seed in seeds], ddof=1))
    if mean.images:
        result["images"] = mean.images
    if mean.referents:
        result["referents"] = mean.referents
    return result | {"samples": mean.samples, "runs": len(seeds)}
