"""How robust a finding is: the same test on subsets of its samples, under the other methods, and
for a prompted model with the prompt's pictures in the other order.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from modeling_reg.analysis.findings import KEY, TOO_FEW, Claim, direction
from modeling_reg.analysis.folder import Groups, RowFilter, Run, splits_of
from modeling_reg.analysis.statistic import Statistic, SummaryRecord, record
from modeling_reg.attribution.methods import METHODS

OPPOSITE = {"holds": "reversed", "reversed": "holds"}

DEPENDS, UNCHECKED = "depends on order", "one order only"


class Subset(NamedTuple):
    by: str  # position, split, effect, or which commonest word
    name: str
    where: str  # after "it reverses"
    keep: RowFilter
    source: str  # after "most of it comes from"
    rest: RowFilter  # the samples that are not from that source


def _is_affected(rows: pd.DataFrame) -> pd.Series:
    return ~rows["hardly_affected"].astype(bool)


_AFFECTED = Subset(
    "effect",
    "words that the picture affects",
    "for the words that the picture affects",
    _is_affected,
    "words that the picture hardly affects",
    _is_affected,
)


def check_robustness(claim: Claim) -> tuple[SummaryRecord, list[SummaryRecord]]:
    """The finding with its `caveats`, and a record for each subset."""
    whole = claim.seeds()
    finding, caveats, records = claim.judged(whole), [], []
    for subset in () if claim.untestable else _subsets(claim):
        if not (seeds := claim.seeds(lambda _, subset=subset: subset.keep)):  # type: ignore[misc]
            caveats += [f"all of it comes from {subset.source}"] * (
                subset is _AFFECTED and bool(whole)
            )
            continue
        judgement = claim.judged(seeds)
        records.append(claim.names | {"by": subset.by, "part": subset.name} | judgement)
        if finding["verdict"] not in OPPOSITE:
            caveats += [_reverses(subset.where, judgement)] * (judgement["verdict"] == "reversed")
            continue
        if direction(judgement) == OPPOSITE[finding["verdict"]]:
            caveats.append(_reverses(subset.where, judgement))
        rest = claim.seeds(lambda _, subset=subset: subset.rest)  # type: ignore[misc]
        if _is_mostly_gone(whole, rest):
            caveats.append(f"most of it comes from {subset.source}")
    return claim.names | finding | {"caveats": caveats}, records


def across_methods(findings: Sequence[SummaryRecord]) -> list[SummaryRecord]:
    """A further caveat wherever another method finds the opposite."""

    def caveats(finding: SummaryRecord) -> list[str]:
        return [
            _reverses(f"under {other['method']}", other)
            for other in findings
            if all(other[name] == finding[name] for name in KEY if name != "method")
            and direction(other) == OPPOSITE.get(finding["verdict"])
        ]

    return [finding | {"caveats": finding["caveats"] + caveats(finding)} for finding in findings]


def statement(finding: SummaryRecord) -> str:
    """The verdict with its caveats, or with the reason why there can be none."""
    if reason := finding.get("reason"):
        return f"{finding['verdict']}: {reason[0].lower()}{reason[1:-1]}"
    verdict, caveats = finding["verdict"], "; ".join(finding["caveats"])
    if not caveats:
        return verdict
    return f"{verdict}, but {caveats}" if verdict in OPPOSITE else f"{verdict}; {caveats}"


def _reverses(where: str, subset: SummaryRecord) -> str:
    if subset["verdict"] == TOO_FEW:
        return f"it seems to go the other way {where}, on few images"
    return f"it goes the other way {where}"


def _is_mostly_gone(whole: Sequence[Statistic], rest: Sequence[Statistic]) -> bool:
    """The rest keeps under half of the excess over chance, and that loss is beyond noise."""
    if len(rest) != len(whole):  # some seed has nothing else, so nothing can be compared
        return False
    excess = record(whole)["excess"]
    loss = record([seed - other for seed, other in zip(whole, rest, strict=True)])
    ends = loss["excess_low"], loss["excess_high"]
    return None not in ends and loss["excess"] / excess > 0.5 and min(e / excess for e in ends) > 0


def _subsets(claim: Claim) -> Iterator[Subset]:
    if claim.side == "decoder":
        yield from _positions(claim.finding == "head_nouns")
    splits = splits_of(claim.runs)
    yield from map(_split, splits if len(splits) > 1 else ())
    if claim.side == "decoder":
        words = [
            samples.rows for run in claim.runs if (samples := run.samples("decoder", claim.method))
        ]
        for role in ("head", "subordinate") if claim.finding == "head_nouns" else (None,):
            yield from _commonest(pd.concat(words), role) if words else ()
        if METHODS[claim.method].signed and any(rows["hardly_affected"].any() for rows in words):
            yield _AFFECTED


def _positions(of_nouns: bool) -> Iterator[Subset]:
    def first(rows: pd.DataFrame) -> pd.Series:
        # A subordinate noun is hardly ever first, so first heads are set against them all.
        return (rows["position"] == 0) | ((rows["role"] == "subordinate") & of_nouns)

    def later(rows: pd.DataFrame) -> pd.Series:
        return rows["position"] > 0

    for name, keep, rest in (("first words", first, later), ("later words", later, first)):
        yield Subset("position", name, f"for {name}", keep, name, rest)


def _split(name: str) -> Subset:
    def within(rows: pd.DataFrame) -> pd.Series:
        return rows["split"] == name

    return Subset("split", name, f"in {name}", within, f"the split {name}", lambda r: ~within(r))


def _commonest(words: pd.DataFrame, role: str | None) -> Iterator[Subset]:
    def spelled(rows: pd.DataFrame) -> pd.Series:
        return rows["word"].str.lower().where(rows["role"] == role if role else ~rows["is_end"])

    for word in spelled(words).mode()[:1]:

        def rest(rows: pd.DataFrame, word: str = word) -> pd.Series:
            return spelled(rows) != word

        source = f"the {role} noun “{word}”" if role else f"the word “{word}”"
        by = f"commonest {role} noun" if role else "commonest word"
        yield Subset(by, f"without “{word}”", f"without {source}", rest, source, rest)


def other_order_label(label: str) -> str:
    return f"{label} (other order)"


def with_other_orders(groups: Groups) -> dict[str, list[Run]]:
    """Each label, and after it its runs in the other order."""
    extended = {}
    for label, runs in groups.items():
        extended[label] = runs
        if all(run.info.other_order for run in runs):
            extended[other_order_label(label)] = [run.in_other_order() for run in runs]
    return extended


def across_orders(findings: Iterable[dict[str, Any]], groups: Groups) -> list[dict[str, Any]]:
    """A verdict that claims something stands only where the other order has it too."""
    counterparts = {
        label: other_order_label(label) for label in groups if other_order_label(label) in groups
    }
    counterparts |= {other: label for label, other in counterparts.items()}
    by_key = {tuple(finding[field] for field in KEY): finding for finding in findings}
    judged = []
    for (name, label, against, *what), finding in by_key.items():
        in_this_order = verdict = finding["verdict"]
        if not any(run.info.has_orders for run in groups[label]):
            judged.append(finding)
            continue
        other = by_key.get((name, counterparts.get(label), counterparts.get(against), *what))
        if in_this_order in OPPOSITE and (other is None or other["verdict"] != in_this_order):
            verdict = UNCHECKED if other is None else DEPENDS
        judged.append(finding | {"verdict": verdict, "verdict_in_this_order": in_this_order})
    return judged
