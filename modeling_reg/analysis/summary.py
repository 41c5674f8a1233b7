"""Every number of a report, as the records of summary.json. One run is one label with one seed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from modeling_reg.analysis import shares
from modeling_reg.analysis.agreement import agreement
from modeling_reg.analysis.bootstrap import RESAMPLES, Bootstrap
from modeling_reg.analysis.breakdown import Breakdown
from modeling_reg.analysis.comparison import (
    Measure,
    RunPair,
    bootstrap_over,
    by_seed,
    with_common_ids,
)
from modeling_reg.analysis.conditions import conditions, sweeps
from modeling_reg.analysis.context_objects import context_objects, object_effects
from modeling_reg.analysis.contrasts import contrasts
from modeling_reg.analysis.findings import Claim, claims, location_pairs
from modeling_reg.analysis.folder import INTERACTIONS, OF_SAMPLES, POOLED, Groups, Run, splits_of
from modeling_reg.analysis.migrations import FORMAT_VERSION
from modeling_reg.analysis.paper import paper_records
from modeling_reg.analysis.quality import listener, listener_accuracy, naming, quality, variety
from modeling_reg.analysis.robustness import (
    across_methods,
    across_orders,
    check_robustness,
    other_order_label,
    statement,
)
from modeling_reg.analysis.statistic import Statistic, SummaryRecord, record
from modeling_reg.analysis.warnings import report_warnings

# A table is a function and the names of its keys' parts. All are computed pooled.
TABLES: dict[str, tuple[Measure, tuple[str, ...]]] = {
    "quality": (quality, ("measure",)),
    "listener": (listener, ("measure",)),
    "naming": (naming, ("measure",)),
    "variety": (variety, ("measure",)),
    "shares": (shares.shares, ("method", "group", "measure")),
    "dependence": (shares.dependence, ("method", "group", "measure")),
    INTERACTIONS: (shares.interactions, ("method", "first", "second", "estimate", "measure")),
    "word_classes": (shares.word_classes, ("method", "group", "measure")),
    "parts_of_speech": (shares.parts_of_speech, ("method", "group", "measure")),
    "layers": (shares.layers, ("method", "side", "layer", "measure")),
    "heads": (shares.heads, ("method", "side", "layer", "head", "measure")),
    "context_objects": (context_objects, ("method", "group", "by", "region")),
    "object_effects": (object_effects, ("group", "objects", "measure")),
    "faithfulness": (shares.faithfulness, ("method", "group", "measure")),
    "agreement": (agreement, ("method", "measure")),
    "interventions": (
        conditions,
        ("intervention", "kind", "against", "method", "group", "measure"),
    ),
    "sweeps": (sweeps, ("option", "stays", "level", "method", "group", "measure")),
}
OF_EXPRESSIONS = ("quality", "listener", "naming", "variety")
ALSO_BY_SPLIT = (*OF_EXPRESSIONS, "shares")
FINDINGS, CONTRASTS = "findings", "contrasts"
_CONTRAST_FIELDS = ("intervention", "part", "against", "method", "group", "layer", "measure")
_NOT_BROKEN_DOWN = ("heads", "dependence", "sweeps")  # by --by


def summarise(groups: Groups) -> dict[str, Any]:
    tables: dict[str, list[SummaryRecord]] = {name: [] for name in (*TABLES, "paper")}
    groups = {label: with_common_ids(runs) for label, runs in groups.items()}
    for label, runs in groups.items():
        for split in (POOLED, *splits_of(runs)):
            chosen = [run.split(split) for run in runs if split in (POOLED, *run.splits)]
            bootstrap = bootstrap_over(chosen)
            for name in TABLES if split == POOLED else ALSO_BY_SPLIT:
                records = _records(name, chosen, bootstrap)
                tables[name] += [{"label": label, "split": split} | row for row in records]
        tables["paper"] += [{"label": label} | value for value in paper_records(runs)]

    location = location_pairs(groups)
    first, *others = groups
    pairs = [(label, first) for label in others if (first, label) not in location] + location
    pairs += [(other, label) for label in groups if (other := other_order_label(label)) in groups]
    tables["differences"] = [d for pair in dict.fromkeys(pairs) for d in _differences(groups, pair)]

    tested = [check_robustness(claim) for claim in claims(groups)]
    findings = across_orders(across_methods([finding for finding, _ in tested]), groups)
    tables["firmness"] = [part for _, parts in tested for part in parts]
    tables["by"], tables[CONTRASTS] = [], []
    for name in dict.fromkeys(name for runs in groups.values() for name in runs[0].view.by):
        asked = {label: runs for label, runs in groups.items() if name in runs[0].view.by}
        breakdown = Breakdown.named(name, [run for runs in asked.values() for run in runs])
        tables["by"] += breakdown_records(
            asked, breakdown, [FINDINGS, *(t for t in TABLES if t not in _NOT_BROKEN_DOWN)]
        )
        tables[CONTRASTS] += contrast_records(asked, breakdown)
    if not any(run.info.kinds for runs in groups.values() for run in runs):
        del tables[INTERACTIONS]
    return {
        "format_version": FORMAT_VERSION,
        "resamples": RESAMPLES,
        "warnings": report_warnings(groups),
        "findings": [finding | {"statement": statement(finding)} for finding in findings],
        "tables": tables,
    }


def breakdown_records(
    groups: Groups, breakdown: Breakdown, tables: Sequence[str]
) -> list[SummaryRecord]:
    """The records of these tables, or of the findings, for each part."""
    rows, tested = [], list(claims(groups)) if FINDINGS in tables else []
    left_out = (
        FINDINGS,
        *OF_EXPRESSIONS * breakdown.of_words,
        *["interventions"] * breakdown.of_naming,
    )
    names = [name for name in tables if name not in left_out]
    for part in breakdown.part_names:
        where = {"by": breakdown.name, "part": part}
        within = (_within(claim, breakdown, part) for claim in tested)
        verdicts = across_orders(filter(None, within), groups)
        rows += [{"table": FINDINGS} | where | verdict for verdict in verdicts]
        for label, runs in groups.items():
            cut = [breakdown.cut(run, part) for run in runs]
            cut = [run for run in cut if len(run.referents)]
            if not (cut and names):
                continue
            bootstrap = bootstrap_over(cut)
            for name in names:
                records = _records(name, cut, bootstrap)
                for row in records:
                    if "by" in row:  # the context's objects have a `by` of their own
                        row["region_by"] = row.pop("by")
                if breakdown.of_words:  # a condition's scores are of whole expressions too
                    records = [row for row in records if row.get("method", name)]
                rows += [{"table": name} | where | {"label": label} | row for row in records]
    return rows


def contrast_records(groups: Groups, breakdown: Breakdown) -> list[SummaryRecord]:
    """Each part's values and the parts' differences, in the run and under each condition."""
    measure = partial(contrasts, breakdown)
    return [
        {"by": breakdown.name, "pair": runs[0].view.pair, "label": label}
        | _key_fields(_CONTRAST_FIELDS, key, runs[0])
        | record(seeds)
        for label, runs in groups.items()
        if not breakdown.of_words
        for key, seeds in by_seed(runs, measure, bootstrap_over(runs)).items()
    ]


def _within(claim: Claim, breakdown: Breakdown, part: str) -> SummaryRecord | None:
    """The finding in one part, and how far that exceeds the finding in all the rest."""
    if breakdown.of_words and claim.side != "decoder":
        return None
    if not (inside := claim.seeds(lambda run: breakdown.test(run, part))):
        return None
    rest = claim.seeds(lambda run: lambda rows: ~breakdown.test(run, part)(rows))
    gap = record([*map(Statistic.__sub__, inside, rest)]) if len(rest) == len(inside) else {}
    ends = ("low", "high", "p_value")
    gaps = {"over_rest": gap.get("value")} | {f"over_rest_{end}": gap.get(end) for end in ends}
    return claim.names | claim.judged(inside) | gaps


def _records(table: str, runs: Sequence[Run], bootstrap: Bootstrap) -> list[SummaryRecord]:
    measure, fields = TABLES[table]
    return [
        _key_fields(fields, key, runs[0]) | record(seeds)
        for key, seeds in by_seed(runs, measure, bootstrap).items()
    ]


def _key_fields(fields: Sequence[str], key: tuple[Any, ...], run: Run) -> SummaryRecord:
    """A measure of one of the items' own partitions also has its name alone, as `partition`."""
    named = dict(zip(fields, key, strict=True))
    prefix, _, name = named.get("measure", "").partition("_")
    is_of_partition = not run.info.has_paper_partitions and prefix in OF_SAMPLES
    return named | {"partition": name} if is_of_partition else named


def _differences(groups: Groups, labels: tuple[str, str]) -> list[SummaryRecord]:
    pair = RunPair.of(groups[labels[0]], groups[labels[1]])
    differences = pair.differences(shares.shares) if pair.has_same_partitions else {}
    for measure, comparable in (
        (quality, pair.has_same_references),
        (listener_accuracy, pair.has_one_listener),
        (naming, pair.paired),
    ):
        if comparable:
            differences |= {(None, None, *key): d for key, d in pair.differences(measure).items()}
    names = {"label": labels[0], "against": labels[1], "split": POOLED}
    objects = {"shared_objects": len(pair.first[0].referents) if pair.paired else 0}
    return [
        names
        | _key_fields(TABLES["shares"][1], key, pair.first[0])
        | record([difference])
        | objects
        for key, difference in differences.items()
    ]
