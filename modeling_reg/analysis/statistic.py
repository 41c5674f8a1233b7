"""A statistic with its chance level, from samples to a record of summary.json."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modeling_reg.analysis.bootstrap import Bootstrap, estimate
from modeling_reg.analysis.folder import Samples
from modeling_reg.attribution.measures import measures


@dataclass(frozen=True)
class Statistic:
    """Draws, as `bootstrap` defines them, of a value and of the same value under chance."""

    draws: np.ndarray
    chance: np.ndarray | None
    samples: int

    def __sub__(self, other: "Statistic") -> "Statistic":
        chance = None if self.chance is None or other.chance is None else self.chance - other.chance
        return Statistic(self.draws - other.draws, chance, min(self.samples, other.samples))


Statistics = dict[tuple[Any, ...], Statistic]


def means(
    bootstrap: Bootstrap,
    images: Any,
    values: Mapping[Any, np.ndarray],
    chance: Mapping[Any, np.ndarray] | None = None,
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
    return {
        name: Statistic(
            draws[:, i], None if levels is None else levels[:, i], int(known[:, i].sum())
        )
        for i, name in enumerate(columns)
    }


def mean_measures(
    bootstrap: Bootstrap, names: Sequence[str], samples: Samples
) -> dict[str, Statistic]:
    return means(
        bootstrap,
        samples.rows["image_id"],
        measures(samples.shares, names, samples.sizes),
        measures(samples.chance, names, samples.sizes),
    ) | plain_means(bootstrap, samples, "^outside$")


def plain_means(bootstrap: Bootstrap, samples: Samples, pattern: str) -> dict[str, Statistic]:
    """Of the matching columns, which have no chance level."""
    names = [name for name in samples.rows.columns if re.match(pattern, name)]
    columns = {name: samples.rows[name].to_numpy(float) for name in names}
    return means(bootstrap, samples.rows["image_id"], columns)


def under(prefix: tuple[Any, ...], statistics: Mapping[str, Statistic]) -> Statistics:
    return {(*prefix, name): statistic for name, statistic in statistics.items()}


def seed_mean(seeds: Sequence[Statistic]) -> Statistic:
    chances = [seed.chance for seed in seeds if seed.chance is not None]
    return Statistic(
        np.mean([seed.draws for seed in seeds], axis=0),
        np.mean(chances, axis=0) if chances else None,
        round(float(np.mean([seed.samples for seed in seeds]))),
    )


def record(seeds: Sequence[Statistic]) -> dict[str, Any]:
    """The mean over seeds with its interval, their SD, and the excess over chance."""
    mean = seed_mean(seeds)
    result: dict[str, Any] = estimate(mean.draws)._asdict()
    if mean.chance is not None:
        excess = estimate(mean.draws - mean.chance)
        result["chance"] = estimate(mean.chance[:1]).value
        result |= dict(zip(("excess", "excess_low", "excess_high"), excess, strict=True))
    if len(seeds) > 1:
        result["sd"] = float(np.std([seed.draws[0] for seed in seeds], ddof=1))
    return result | {"samples": mean.samples, "runs": len(seeds)}
