"""Differences between groups of referents, such as right and wrong names, and differences that are
paired within referents or within a column of the user's.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.breakdown import MISSING, Breakdown
from modeling_reg.analysis.folder import BASELINE, Run
from modeling_reg.analysis.quality import referent_scores
from modeling_reg.analysis.shares import sample_groups
from modeling_reg.analysis.statistic import Statistics, means

HEADS = "head_nouns"
WORD_GROUPS = ("decoder", HEADS)
THIRDS = ("early", "middle", "late")
MOST_COMPARED = 6  # parts that are all set against each other; more are set against the first

Observations = dict[tuple[Any, ...], pd.DataFrame]
"""By the start of their statistics' keys: a column for each measure, and a row for each sample,
indexed by its referent."""


def observed_shares(run: Run, groups: Collection[str]) -> Observations:
    """Keys: method, group."""
    observed: Observations = {}
    wanted = [f"{kind}_{name}" for kind in ("share", "norm", "signed") for name in run.featured]
    for method in run.methods:
        for group, words in sample_groups(run, method).items():
            if group in groups:
                rows = words.rows.assign(**words.measures(run.partitions)[0]).set_index("referent")
                observed[method, group] = rows.filter([*wanted, "delta"]).astype(float)
    return observed


def paired_differences(
    first: Observations, second: Observations, run: Run, pairs: Any, bootstrap: Bootstrap
) -> Statistics:
    """The mean, over the pairs that have samples on both sides, of the first's mean less the
    second's. `pairs` has the pair of each of `run`'s referents.
    """
    pairs = pd.Series(pairs, index=run.referents.index)
    images = run.referents["image_id"].groupby(pairs).first()
    gaps = {}
    for key in filter(second.__contains__, first):
        left, right = (s[key].groupby(s[key].index.map(pairs)).mean() for s in (first, second))
        gaps[key] = (left - right).reindex(columns=left.columns)
    statistics = _means(gaps, images, bootstrap)
    return {key: replace(statistic, is_difference=True) for key, statistic in statistics.items()}


def contrasts(breakdown: Breakdown, run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: condition, part, against (None for a value), method, group, layer, measure."""
    table: Statistics = {}
    for condition, shown in run.under_each_condition().items():
        observed: Observations = {(None, None, None): referent_scores(shown)}
        observed |= {(*key, None): v for key, v in observed_shares(shown, WORD_GROUPS).items()}
        observed |= _attention_by_layer(shown, each_layer=condition == BASELINE)
        members = breakdown.members(run, shown)
        parts = {
            part: {key: rows[rows.index.isin(referents)] for key, rows in observed.items()}
            for part, referents in members.items()
        }
        images = shown.referents["image_id"]
        values = {part: _means(rows, images, bootstrap) for part, rows in parts.items()}
        for part, statistics in values.items():
            table |= {(condition, part, None, *key): value for key, value in statistics.items()}
        for against, part in _compared(breakdown, members):
            if (pairs := shown.pairs) is None:
                first, second = values[part], values[against]
                gaps = {key: first[key] - second[key] for key in first if key in second}
            else:
                gaps = paired_differences(parts[part], parts[against], shown, pairs, bootstrap)
            table |= {(condition, part, against, *key): gap for key, gap in gaps.items()}
    is_by_naming = breakdown.of_naming  # of which the score `naming` is then 0 or 100
    return {
        key: value for key, value in table.items() if not (is_by_naming and key[-1] == "naming")
    }


def _compared(breakdown: Breakdown, present: Collection[str]) -> list[tuple[str, str]]:
    names = [name for name in breakdown.part_names if name != MISSING]
    is_all = len(names) <= MOST_COMPARED and not breakdown.of_naming  # whose wrong parts overlap
    pairs = [pair for pair in combinations(names, 2) if is_all or pair[0] == names[0]]
    return [pair for pair in pairs if all(name in present for name in pair)]


def _attention_by_layer(run: Run, each_layer: bool) -> Observations:
    """The target's share in each third of the decoder's layers. Keys: method, group, layer."""
    has_target = run.info.has_paper_partitions and "target" in run.partitions
    if not (has_target and "attention" in run.methods):
        return {}
    saved = run.shares_by_layer("attention", "target")  # [saved words, layers]
    thirds = np.array(THIRDS)[(6 * np.arange(saved.shape[1]) + 3) // (2 * saved.shape[1] or 1)]
    observed: Observations = {}
    for group, words in sample_groups(run, "attention").items():
        if group in WORD_GROUPS and saved.size:
            layers = pd.DataFrame(saved[words.rows.index], index=words.rows["referent"].to_numpy())
            columns = {t: layers.loc[:, thirds == t].mean(axis=1) for t in THIRDS if t in thirds}
            columns |= {str(layer): layers[layer] for layer in layers} if each_layer else {}
            for name, column in columns.items():
                observed["attention", group, name] = column.to_frame("share_target")
    return observed


def _means(
    observed: Mapping[tuple[Any, ...], pd.DataFrame], images: pd.Series, bootstrap: Bootstrap
) -> Statistics:
    """`images` has the image of each value of the observations' indexes."""
    table: Statistics = {}
    for key, rows in observed.items():
        columns = {(*key, name): rows[name].to_numpy(float) for name in rows}
        table |= means(bootstrap, images.loc[rows.index], columns)
    return table
