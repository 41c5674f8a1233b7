"""How the context's share divides among its objects, beside the area that they cover."""

import numpy as np
import pandas as pd

from modeling_reg.analysis.allocation import sample_groups
from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.folder import Run
from modeling_reg.analysis.regions import KINDS, POSITIONS
from modeling_reg.analysis.statistic import Statistics, commonest_first, means, under

CATEGORIES = 12  # the commonest are reported


def context_objects(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: method, group of words, by (kind, position or category), region.

    A value is the mean part of a word's context share; its chance level is the part of the visible
    context's area. A category counts only the words whose context holds it.
    """
    regions = run.regions()
    if not (regions["kind"] != "background").any():
        return {}
    present = regions.drop_duplicates(["referent", "category"])["category"]
    commonest = commonest_first(present)
    labels = {"kind": KINDS, "position": POSITIONS, "category": tuple(commonest[:CATEGORIES])}

    found: Statistics = {}
    for method in run.methods:
        groups = sample_groups(run, method)
        groups.pop("encoder", None)
        shares, words = run.region_shares(method)
        if not groups or not len(shares):
            continue
        rows = groups["decoder"].rows
        # For each entry of `shares`: its word among the samples in use, and its row of `regions`.
        sample = rows.index.get_indexer(words)
        nth = np.arange(len(words)) - np.searchsorted(words, words)
        used = sample >= 0
        sample, nth, shares = sample[used], nth[used], shares[used]
        region = np.searchsorted(regions["referent"], rows["referent"])[sample] + nth

        for by, names in labels.items():
            label = pd.Index(names).get_indexer(regions[by])[region]
            shape = (len(rows), len(names))
            parts = _parts(shares, sample, label, shape)
            areas = _parts(regions["area"].to_numpy()[region], sample, label, shape)
            if by == "category":
                parts[~(areas > 0)] = np.nan
            for group, samples in groups.items():
                chosen = rows.index.get_indexer(samples.rows.index)
                statistics = means(
                    bootstrap,
                    samples.rows["image_id"],
                    dict(zip(names, parts[chosen].T, strict=True)),
                    dict(zip(names, areas[chosen].T, strict=True)),
                )
                found |= under((method, group, by), statistics)
    return found


def _parts(
    amounts: np.ndarray, sample: np.ndarray, label: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """[samples, labels]: each label's part of a sample's total. NaN where the total is zero."""
    sums = np.zeros((shape[0], shape[1] + 1))  # the last column takes the label -1
    np.add.at(sums, (sample, label), amounts)
    with np.errstate(invalid="ignore"):
        return sums[:, :-1] / sums.sum(1, keepdims=True)
