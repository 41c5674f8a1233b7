"""Every number of a report, as the records of summary.json. One run is one label with one seed."""

from collections.abc import Mapping
from typing import Any

from modeling_reg.analysis import allocation, findings
from modeling_reg.analysis.agreement import agreement
from modeling_reg.analysis.bootstrap import RESAMPLES
from modeling_reg.analysis.cautions import cautions
from modeling_reg.analysis.comparison import Measure, Pair, bootstrap_over, by_seed
from modeling_reg.analysis.context_objects import context_objects
from modeling_reg.analysis.findings import Record
from modeling_reg.analysis.folder import FORMAT_VERSION, POOLED, Run
from modeling_reg.analysis.orders import across_orders
from modeling_reg.analysis.paper import paper_records
from modeling_reg.analysis.quality import (
    interventions,
    listener,
    listener_accuracy,
    quality,
    variety,
)
from modeling_reg.analysis.statistic import record

Groups = Mapping[str, list[Run]]

# A table is a function and the names of its keys' parts. All are computed pooled.
TABLES: dict[str, tuple[Measure, tuple[str, ...]]] = {
    "quality": (quality, ("measure",)),
    "listener": (listener, ("measure",)),
    "variety": (variety, ("measure",)),
    "shares": (allocation.shares, ("method", "group", "measure")),
    "word_classes": (allocation.word_classes, ("method", "group", "measure")),
    "parts_of_speech": (allocation.parts_of_speech, ("method", "group", "measure")),
    "layers": (allocation.layers, ("method", "side", "layer", "measure")),
    "heads": (allocation.heads, ("method", "side", "layer", "head", "measure")),
    "context_objects": (context_objects, ("method", "group", "by", "region")),
    "agreement": (agreement, ("method", "measure")),
    "interventions": (interventions, ("intervention", "kind", "method", "group", "measure")),
}
ALSO_BY_SPLIT = ("quality", "listener", "variety", "shares")


def summarise(groups: Groups) -> dict[str, Any]:
    tables: dict[str, list[Record]] = {name: [] for name in (*TABLES, "paper")}
    for label, runs in groups.items():
        for split in (POOLED, *splits_of(runs)):
            chosen = [run.split(split) for run in runs if split in (POOLED, *run.splits)]
            bootstrap = bootstrap_over(chosen)
            for name in TABLES if split == POOLED else ALSO_BY_SPLIT:
                measure, fields = TABLES[name]
                tables[name] += [
                    {"label": label, "split": split, **dict(zip(fields, key, strict=True))}
                    | record(seeds)
                    for key, seeds in by_seed(chosen, measure, bootstrap).items()
                ]
        tables["paper"] += [{"label": label} | value for value in paper_records(runs)]

    location = findings.location_pairs(groups)
    first, *others = groups
    pairs = [(label, first) for label in others if (first, label) not in location] + location
    tables["differences"] = [d for pair in dict.fromkeys(pairs) for d in _differences(groups, pair)]

    found = []
    for label, runs in groups.items():
        found += findings.findings_within(label, runs[0], tables["shares"])
    for pair in location:
        found += findings.location_findings(groups, pair, tables["differences"])
    return {
        "format_version": FORMAT_VERSION,
        "resamples": RESAMPLES,
        "warnings": cautions(groups),
        "findings": across_orders(found, groups),
        "tables": tables,
    }


def splits_of(runs: list[Run]) -> list[str]:
    return list(dict.fromkeys(split for run in runs for split in run.splits))


def _differences(groups: Groups, labels: tuple[str, str]) -> list[Record]:
    pair = Pair.of(groups[labels[0]], groups[labels[1]])
    differences = pair.differences(allocation.shares)
    for measure, comparable in (
        (quality, pair.scored_alike),
        (listener_accuracy, pair.heard_alike),
    ):
        if comparable:
            differences |= {(None, None, *key): d for key, d in pair.differences(measure).items()}
    names = {"label": labels[0], "against": labels[1], "split": POOLED}
    objects = {"shared_objects": len(pair.first[0].referents) if pair.paired else 0}
    return [
        names | dict(zip(TABLES["shares"][1], key, strict=True)) | record([difference]) | objects
        for key, difference in differences.items()
    ]
