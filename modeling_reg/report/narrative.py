"""A report's numbers in sentences: the mean shares, and each condition with examples of what was
said before and after.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dataset_scripts.records import counted
from modeling_reg.analysis.comparison import NamedRun
from modeling_reg.analysis.folder import POOLED
from modeling_reg.analysis.run_info import ConditionInfo
from modeling_reg.attribution.methods import METHODS, leading
from modeling_reg.decoding.settings import DECODINGS, tuning_options
from modeling_reg.report.remarks import listed, percent, printable
from modeling_reg.report.table import DELTA, ROWS_SHOWN, SummaryTables

PARTITION_MEANINGS = {
    "target": "the object in the box",
    "location": "the box's place and size",
    "context": "the rest of the photograph",
}
EXAMPLES = 3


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
