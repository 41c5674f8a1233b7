"""A report's numbers in sentences: the mean shares, the paper's findings, and each condition with
examples of what was said before and after.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from dataset_scripts.records import counted
from modeling_reg.analysis.comparison import NamedRun, shared_objects
from modeling_reg.analysis.findings import TOO_FEW
from modeling_reg.analysis.folder import POOLED, Groups, Run
from modeling_reg.analysis.robustness import DEPENDS, UNCHECKED
from modeling_reg.analysis.run_info import ConditionInfo
from modeling_reg.analysis.statistic import NOT_TESTABLE, SummaryRecord
from modeling_reg.attribution.methods import METHODS, leading, leading_first
from modeling_reg.decoding.settings import DECODINGS, tuning_options
from modeling_reg.report.finding_tables import (
    FINDING_NAMES,
    difference_in_words,
    evidence,
    in_order,
)
from modeling_reg.report.remarks import listed, percent, printable
from modeling_reg.report.table import DELTA, ROWS_SHOWN, SummaryTables

_QUESTIONS = {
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
_ANSWERS = {
    "holds": "yes",
    "not beyond chance": "no more than by chance",
    "reversed": "no, the opposite",
    "not shown": "unclear",
    DEPENDS: "only in one order of the prompt's pictures",
    UNCHECKED: "unchecked in the other order of the prompt's pictures",
    TOO_FEW: "too few photographs to say",
    NOT_TESTABLE: NOT_TESTABLE,
}
_SIDES = {"encoder": "before it speaks (the encoder)", "decoder": "while it speaks (the decoder)"}

EXAMPLES = 3


class _Distinctions(NamedTuple):
    """What tells a finding's results apart."""

    label: bool
    side: bool
    leading: list[str]  # the report's leading methods


def measure_name(method: str) -> str:
    """Only a signed method may be worded as a cause."""
    return "what the words depended on" if METHODS[method].signed else "where the model looked"


def share_summaries(stats: SummaryTables) -> list[dict[str, Any]]:
    """Each label's mean word, under its leading methods."""
    methods: dict[str, list[str]] = {}
    for record in stats.records("shares", split=POOLED, group="decoder"):
        methods.setdefault(record["label"], []).append(record["method"])
    summaries = []
    for label, names in methods.items():
        mean_word = _mean_word if stats.has_paper_partitions else _leading_partitions
        words = [mean_word(stats, label, method) | {"method": method} for method in leading(names)]
        summaries.append({"label": label, "measures": words, "disagreement": _disagreement(words)})
    return summaries


def _mean_word(stats: SummaryTables, label: str, method: str) -> dict[str, Any]:
    table = "dependence" if METHODS[method].signed else "shares"
    rows = stats.records(table, label=label, split=POOLED, method=method, group="decoder")
    records = {record["measure"]: record for record in rows}
    partitions = [key.removeprefix("share_") for key in records if key.startswith("share_")]
    shares, chance = (
        [records[f"share_{name}"][key] for name in partitions] for key in ("value", "chance")
    )
    parts = [f"{percent(s)} on the {name}" for s, name in zip(shares, partitions, strict=True)]
    sentences, subject = [], "An average word"
    if rate := records.get("hardly_affected", {}).get("value"):
        total, subject = records["hardly_affected"]["samples"], "The others"
        count = f"{round(rate * total):,} of {counted(total, 'word')}"
        sentences.append(f"The picture hardly affects {count}.")
    if partitions and METHODS[method].signed:
        nats = (DELTA.value(records[f"signed_{name}"]) for name in partitions)
        sentences.append(f"{subject} depended {listed(parts)} ({listed(nats)} nats).")
    elif partitions:
        inside = 1 - records["outside"]["value"] if "outside" in records else None
        of = "" if inside is None else f", of the {percent(inside)} that went to any partition"
        sentences.append(f"For an average word, the weight lay {listed(parts)}{of}.")
    if partitions:
        sentences.append(f"Chance gives {listed(map(percent, chance))}.")
    heading = f"{measure_name(method).capitalize()} ({method})"
    about = {"heading": heading, "text": " ".join(sentences), "disagree": records.get("disagree")}
    return about | {"partitions": partitions, "shares": shares, "chance": chance}


def _leading_partitions(stats: SummaryTables, label: str, method: str) -> dict[str, Any]:
    """As `_mean_word`, of the items' own partitions. Each has its items, so no whole is divided."""
    is_signed = METHODS[method].signed
    table = "dependence" if is_signed else "shares"
    rows = stats.records(table, label=label, split=POOLED, method=method, group="decoder")
    records = {record["measure"]: record for record in rows}
    ranked = stats.ranked_shares(table, method, label=label)
    sentences, subject = [], "An average word"
    if rate := records.get("hardly_affected", {}).get("value"):
        total, subject = records["hardly_affected"]["samples"], "The others"
        count = f"{round(rate * total):,} of {counted(total, 'word')}"
        sentences.append(f"The partitions hardly affect {count}.")
    parts = []
    for record in ranked[:ROWS_SHOWN]:
        name, signed = record["partition"], records.get(f"signed_{record['partition']}")
        nats = f"{DELTA.value(signed)} nats, " if signed else ""
        basis = f"{nats}chance {percent(record['chance'])}, {counted(record['referents'], 'item')}"
        parts.append(f"{percent(record['value'])} on “{printable(name, 40)}” ({basis})")
    if parts:
        inside = 1 - records["outside"]["value"] if "outside" in records else None
        of = "" if inside is None else f", of the {percent(inside)} that went to any partition"
        opening = f"{subject} depended" if is_signed else "For an average word, the weight lay"
        sentences.append(f"{opening} {listed(parts)}{'' if is_signed else of}.")
    if more := len(ranked[ROWS_SHOWN:]):
        sentences.append(f"The tables have {counted(more, 'further partition')}.")
    heading = f"{measure_name(method).capitalize()} ({method})"
    about = {"heading": heading, "text": " ".join(sentences), "disagree": records.get("disagree")}
    return about | {"partitions": []}


def _disagreement(words: Sequence[Mapping[str, Any]]) -> str:
    if len(words) < 2 or not words[0]["disagree"]:
        return ""
    firsts = [word["partitions"][np.argmax(word["shares"])] for word in words if word["partitions"]]
    if len(set(firsts)) > 1:
        return (
            f"The two measures disagree: the words depended most on the {firsts[0]}, but the model "
            f"looked most at the {firsts[1]}."
        )
    cause = "picture affects" if firsts else "partitions affect"
    rate, total = words[0]["disagree"]["value"], words[0]["disagree"]["samples"]
    return bool(rate) * (
        f"The two measures disagree on {round(rate * total):,} of the {counted(total, 'word')} "
        f"that the {cause}: the model looked most at another partition than the one that "
        "spoke most for the word."
    )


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
            {"key": name, "title": title, "question": _QUESTIONS[name], "needs": _NEEDS[name]}
            | {"verdict": _overall(results.values())}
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
    """A repeated encoder's result is left to its first reading, unless their verdicts differ."""
    kept: dict[tuple[Any, ...], SummaryRecord] = {}
    for finding in findings:
        rest = finding["against"], finding["method"], finding["side"]
        first = kept.get((repeats.get(finding["label"]), *rest))
        if first and finding["side"] == "encoder" and first["verdict"] == finding["verdict"]:
            first["also"].append(finding["label"])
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


def _results(
    records: Sequence[SummaryRecord], stats: SummaryTables, distinctions: _Distinctions
) -> list[dict[str, str]]:
    """One run's side under each leading method. The last line says how the others differ."""
    count = len(leading(finding["method"] for finding in records))
    shown, others = records[:count], records[count:]
    lines = [_result(finding, stats, distinctions) for finding in shown]
    verdicts: dict[str, list[str]] = {}
    for other in others:
        verdicts.setdefault(other["verdict"], []).append(other["method"])
    verdict = shown[-1]["verdict"]
    agreeing = verdicts.pop(verdict, [])
    notes = [lines[-1]["notes"]]
    if verdict != shown[0]["verdict"] and TOO_FEW not in (verdict, shown[0]["verdict"]):
        notes.append("The two measures disagree.")
    notes += [f"Under {listed(names)}: {_ANSWERS[other]}." for other, names in verdicts.items()]
    if agreeing and verdict not in (TOO_FEW, NOT_TESTABLE):
        notes.append(f"The same under {listed(agreeing)}.")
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
    is_empty = finding["value"] is None and "reason" not in finding
    return {
        "who": ", ".join(part for part in who if part),
        "answer": "nothing to compare" if is_empty else _ANSWERS[finding["verdict"]],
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
    return f"{what} {difference_in_words(finding)}, from {rests_on}."


def _rests_on(record: SummaryRecord, noun: str) -> str:
    count = counted(record.get("samples", 0), noun)
    return (
        f"{count} in {counted(record['images'], 'photograph')}" if record.get("images") else count
    )


def condition_notes(
    named_runs: Sequence[NamedRun], stats: SummaryTables, pictured: Collection[int]
) -> list[dict[str, Any]]:
    """`pictured` are the gallery's objects, which are the first to serve as examples."""
    return [
        {"run": named_run.name, "name": condition.name, "done": _condition_phrase(condition, stats)}
        | _outcome(named_run, number, pictured)
        | {"shift": _shift(named_run, condition.name, stats)}
        for named_run in named_runs
        if named_run.is_first_seed
        for number, condition in enumerate(named_run.run.info.conditions)
    ]


_DEGRADED = {
    "blur": "{name} blurred to level {level:g}",
    "occlude": "{share} of {name} covered",
    "noise": "noise in place of {share} of the pixels of {name}",
}
_SCENES = {
    "own": "the box in its own scene",
    "foreign": "the box pasted into a photograph without its kind",
    "similar": "the box pasted into another photograph with its kind",
}


def _condition_phrase(condition: ConditionInfo, stats: SummaryTables) -> str:
    named = "the {}" if stats.has_paper_partitions else "“{}”"
    parts = (
        [f"{listed(map(named.format, condition.hide))} hidden from the model"]
        if condition.hide
        else []
    )
    parts += [
        phrase.format(name=named.format(name), level=level, share=percent(level))
        for kind, phrase in _DEGRADED.items()
        for name, level in getattr(condition, kind)
    ]
    return f"With {listed([*parts, *_changes(condition.changes)])}"


def _changes(changes: Mapping[str, Any]) -> Iterator[str]:
    for key, value in changes.items():
        if key == "decoding":
            yield f"the words chosen by “{DECODINGS[value].label}”"
        elif key == "scene":
            yield _SCENES[value]
        elif key == "move":
            yield f"the box moved to the {'other side' if value == 'mirror' else value}"
        elif key in tuning_options():
            yield f"{tuning_options()[key].flag(key).lstrip('-')} at {value}"
        else:
            yield f"the {key} {value}"


def _outcome(named_run: NamedRun, number: int, pictured: Collection[int]) -> dict[str, Any]:
    run = named_run.run
    after = run.under_condition(number).referents
    before = run.referents.loc[after.index]
    if run.is_generated:
        changed = before.index[before["expression"] != after["expression"]]
        outcome = f"{len(changed):,} of {counted(len(before), 'expression')} changed"
        texts = before["expression"], after["expression"]
    else:
        change = after["log_prob"] - before["log_prob"]
        changed = change.abs().sort_values(ascending=False, kind="stable").index
        outcome = f"a sentence's log-probability changed by {_signed(change.mean())} on average"
        texts = tuple(
            rows["sentences"].map(" | ".join) + rows["log_prob"].map(lambda v: f" ({_signed(v)})")
            for rows in (before, after)
        )
    shown = sorted(changed, key=lambda referent: named_run.objects[referent] not in pictured)
    examples = [
        {"object": named_run.objects[referent], "ref_id": before.loc[referent, "ref_id"]}
        | {"before": texts[0][referent], "after": texts[1][referent]}
        for referent in shown[:EXAMPLES]
    ]
    if lacking := len(run.referents) - len(before):
        outcome += f". It does not apply to {counted(lacking, 'item')} without such a partition"
    return {"outcome": outcome, "examples": examples}


def _shift(named_run: NamedRun, condition: str, stats: SummaryTables) -> str:
    """Of the label's mean Δ under its leading methods; empty where Δ is undefined."""
    wanted = {"intervention": condition, "kind": "change", "group": "decoder", "measure": "delta"}
    sentences = []
    for method in leading(named_run.run.methods):
        for record in stats.records(
            "interventions", label=named_run.label, method=method, **wanted
        ):
            if "reason" in record:
                return f"{record['reason']} Its shift is {record['verdict']}."
            shift = f"{DELTA.value(record)} {DELTA.interval(record)}".strip()
            sentences.append(
                f"By {measure_name(method)} ({method}), the mean word's Δ moved by {shift}."
            )
    return " ".join(sentences)


def _signed(value: float) -> str:
    return DELTA.format(value)
