"""The paper's findings in sentences: each as a question, with an answer for each run and method."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from dataset_scripts.records import counted
from modeling_reg.analysis.comparison import shared_objects
from modeling_reg.analysis.findings import TOO_FEW, side_of
from modeling_reg.analysis.folder import POOLED, Groups, Run
from modeling_reg.analysis.robustness import DEPENDS, UNCHECKED, statement
from modeling_reg.analysis.statistic import NOT_TESTABLE, SummaryRecord
from modeling_reg.attribution.methods import METHODS, leading, leading_first
from modeling_reg.report.finding_tables import (
    FINDING_NAMES,
    difference_in_words,
    evidence,
    excess_in_words,
    in_order,
)
from modeling_reg.report.narrative import measure_name
from modeling_reg.report.remarks import listed
from modeling_reg.report.table import SummaryTables

QUESTIONS = {
    "target_bias": "Does the target get more than the context?",
    "head_nouns": "Does the target get more for the noun that names it than for other nouns?",
    "location": "Does the location get more where “left” and “right” may be said?",
}
_NEEDS = {
    "target_bias": "It needs a model with a target and a context.",
    "head_nouns": "It needs a model with a target and a context.",
    "location": "It needs two runs, joined by the command “refexp report”: on a dataset that "
    "allows those words (RefCOCO), and on one that bans them (RefCOCO+).",
}
# By the side of zero, and then the side of chance, on which the intervals lie.
_ANSWERS_BY_SIDES = {
    (1, 1): "yes",
    (1, 0): "above zero, but not clearly above chance",
    (1, -1): "above zero, but below chance",
    (0, 1): "above chance, but not clearly above zero",
    (0, 0): "unclear",
    (0, -1): "below chance, and not clearly above zero",
    (-1, 1): "below zero, though above chance",
    (-1, 0): "below zero, but not clearly below chance",
    (-1, -1): "no, the opposite",
}
_OTHER_ANSWERS = {
    DEPENDS: "only in one order of the prompt's pictures",
    UNCHECKED: "unchecked in the other order of the prompt's pictures",
    TOO_FEW: "too few photographs to say",
    NOT_TESTABLE: NOT_TESTABLE,
}
_SIDES = {"encoder": "before it speaks (the encoder)", "decoder": "while it speaks (the decoder)"}


class _Distinctions(NamedTuple):
    """What tells a finding's results apart."""

    label: bool
    side: bool
    leading: list[str]  # the report's leading methods


def finding_summaries(
    groups: Groups, stats: SummaryTables, findings: Sequence[SummaryRecord]
) -> list[dict[str, Any]]:
    if not stats.has_paper_partitions:
        return []
    repeats, findings = _repeated_encoders(groups), in_order(findings)
    methods = leading_first(method for runs in groups.values() for method in runs[0].methods)
    summaries = []
    for name, title in FINDING_NAMES.items():
        of_finding = _distinct(
            [finding for finding in findings if finding["finding"] == name], repeats
        )
        results: dict[tuple[Any, ...], list[SummaryRecord]] = {}
        for finding in sorted(of_finding, key=lambda finding: finding["side"] == "encoder"):
            results.setdefault((finding["label"], finding["against"], finding["side"]), []).append(
                finding
            )
        distinctions = _Distinctions(
            len(groups) > 1, len({side for *_, side in results}) > 1, leading(methods)
        )
        summaries.append(
            {"key": name, "title": title, "question": QUESTIONS[name], "needs": _NEEDS[name]}
            | {"verdict": _overall(results.values()), "first_caveat": _first_caveat(of_finding)}
            | {
                "results": [
                    line for r in results.values() for line in _results(r, stats, distinctions)
                ]
            }
            | {"reasons": list(dict.fromkeys(f["reason"] for f in of_finding if "reason" in f))}
            | evidence(of_finding, stats.tables["firmness"])
        )
    return summaries


def _repeated_encoders(groups: Groups) -> dict[str, str]:
    """Each label whose encoder an earlier one has read on mostly the same objects, with that one.

    An encoder sees no words, so a style, a decoding or another dataset's sentences leave it alone.
    """

    def encoders(runs: Sequence[Run]) -> set[tuple[Any, ...]]:
        return {
            (
                run.info.model.fingerprint,
                run.info.settings.protocol,
                *(run.layers or ()),
            )
            for run in runs
        }

    repeats: dict[str, str] = {}
    for (first, first_runs), (label, runs) in combinations(groups.items(), 2):
        if encoders(first_runs) == encoders(runs) and not repeats.keys() & {first, label}:
            shared = shared_objects([first_runs[0], runs[0]])[1].referents
            if 2 * len(shared) > len(runs[0].referents):
                repeats[label] = first
    return repeats


def _distinct(findings: Sequence[SummaryRecord], repeats: Mapping[str, str]) -> list[SummaryRecord]:
    """A repeated encoder's result is left to its first reading, unless their verdicts differ.
    That reading then has the caveats of both.
    """
    kept: dict[tuple[Any, ...], SummaryRecord] = {}
    for finding in findings:
        rest = finding["against"], finding["method"], finding["side"]
        first = kept.get((repeats.get(finding["label"]), *rest))
        if first and finding["side"] == "encoder" and first["verdict"] == finding["verdict"]:
            first["also"].append(finding["label"])
            first["caveats"] = [*dict.fromkeys(first["caveats"] + finding["caveats"])]
            first["statement"] = statement(first)
        else:
            kept[finding["label"], *rest] = finding | {"also": []}
    return list(kept.values())


def _overall(results: Iterable[Sequence[SummaryRecord]]) -> str:
    each = [{finding["verdict"] for finding in methods} for methods in results]
    each = [verdicts for verdicts in each if verdicts != {NOT_TESTABLE}] or each
    verdicts = set().union(*each)
    if len(verdicts) < 2:
        return next(iter(verdicts), "not tested")
    if "holds" not in verdicts:
        return DEPENDS if DEPENDS in verdicts else "not shown"
    if any("holds" in of_result and len(of_result) > 1 for of_result in each):
        return "depends on the method"
    return "holds in part"


def _first_caveat(findings: Sequence[SummaryRecord]) -> str:
    """For a heading: with its methods, unless all have it, and the number of other caveats."""
    methods: dict[str, dict[str, None]] = {}
    for finding in findings:
        for caveat in finding["caveats"]:
            methods.setdefault(caveat, {})[finding["method"]] = None
    if not methods:
        return ""
    (caveat, names), *others = methods.items()
    is_of_all = len(names) == len({finding["method"] for finding in findings})
    more = f" ({counted(len(others), 'more caveat')} below)" * bool(others)
    return f"under {listed(names)}, " * (not is_of_all) + caveat + more


def answer(finding: SummaryRecord) -> str:
    if finding["value"] is None and "reason" not in finding:
        return "nothing to compare"
    if finding["verdict"] in _OTHER_ANSWERS:
        return _OTHER_ANSWERS[finding["verdict"]]
    return _ANSWERS_BY_SIDES[side_of(finding["low"], finding["high"]), _side_of_chance(finding)]


def _side_of_chance(finding: SummaryRecord) -> int:
    return side_of(finding["excess_low"], finding["excess_high"])


def _results(
    records: Sequence[SummaryRecord], stats: SummaryTables, distinctions: _Distinctions
) -> list[dict[str, str]]:
    """One run's side under each leading method. The last line says how the others differ."""
    count = len(leading(finding["method"] for finding in records))
    shown, others = records[:count], records[count:]
    lines = [_result(finding, stats, distinctions) for finding in shown]
    outcomes: dict[tuple[str, str], list[str]] = {}
    for other in others:
        outcomes.setdefault((answer(other), "; ".join(other["caveats"])), []).append(
            other["method"]
        )
    verdict, notes = shown[-1]["verdict"], [lines[-1]["notes"]]
    if verdict != shown[0]["verdict"] and TOO_FEW not in (verdict, shown[0]["verdict"]):
        notes.append("The two measures disagree.")
    for (other_answer, caveats), methods in outcomes.items():
        if caveats or shown[-1]["caveats"] or other_answer != lines[-1]["answer"]:
            notes.append(
                f"Under {listed(methods)}: {other_answer}{f', but {caveats}' * bool(caveats)}."
            )
        elif verdict not in (TOO_FEW, NOT_TESTABLE):
            notes.append(f"The same under {listed(methods)}.")
    lines[-1]["notes"] = " ".join(notes).strip()
    return lines


def _result(
    finding: SummaryRecord, stats: SummaryTables, distinctions: _Distinctions
) -> dict[str, str]:
    labels = listed([finding["label"], *finding["also"]]) + " (one encoder)" * bool(finding["also"])
    method = finding["method"]
    who = [
        distinctions.label and labels,
        finding["against"] and f"against {finding['against']}",
        distinctions.side and _SIDES[finding["side"]],
        [method] != distinctions.leading
        and f"by {measure_name(method) if method in distinctions.leading else method}",
    ]
    return {
        "who": ", ".join(part for part in who if part),
        "answer": answer(finding),
        "basis": _basis(finding, stats),
        "notes": f"But {'; '.join(finding['caveats'])}." * bool(finding["caveats"]),
    }


def _basis(finding: SummaryRecord, stats: SummaryTables) -> str:
    rests_on = _rests_on(finding, "word" if finding["side"] == "decoder" else "referent")
    if finding["finding"] == "head_nouns":
        deltas = stats.records(
            "shares",
            label=finding["label"],
            split=POOLED,
            method=finding["method"],
            measure="delta",
        )
        groups = {record["group"]: record for record in deltas}
        rests_on = " against ".join(
            _rests_on(groups.get(group, {}), noun)
            for group, noun in (("head_nouns", "such noun"), ("subordinate_nouns", "other"))
        )
    if finding["value"] is None:
        return "" if "reason" in finding else f"There are {rests_on}."
    share = "Its share" if METHODS[finding["method"]].signed else "Allowing for its size, its share"
    what = {"target_bias": "Δ is", "head_nouns": "Δ differs by"}.get(
        finding["finding"], f"{share} differs by"
    )
    return f"{what} {difference_in_words(finding)}, from {rests_on}.{_paired_test(finding)}"


def _paired_test(finding: SummaryRecord) -> str:
    """Chance is resampled with the difference, so its mean can lie outside the difference's
    interval while their gap is unclear, or the reverse. The interval that decides is then given.
    """
    if finding["low"] is None or finding["excess_low"] is None:
        return ""
    apparent_side = side_of(*(finding[end] - finding["chance"] for end in ("low", "high")))
    return (apparent_side != _side_of_chance(finding)) * (
        " Chance also varies with the photographs, so what is tested is the lead over it: "
        f"{excess_in_words(finding)}."
    )


def _rests_on(record: SummaryRecord, noun: str) -> str:
    count = counted(record.get("samples", 0), noun)
    return (
        f"{count} in {counted(record['images'], 'photograph')}" if record.get("images") else count
    )
