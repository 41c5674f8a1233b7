"""Each condition in a sentence, with examples of what was said before and after."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from dataset_scripts.records import counted
from modeling_reg.analysis.folder import leading
from modeling_reg.analysis.run_info import ConditionInfo
from modeling_reg.decoding.settings import DECODINGS, tuning_options
from modeling_reg.report.answers import measure_name
from modeling_reg.report.cast import Member
from modeling_reg.report.pivot import DELTA, Source
from modeling_reg.report.prose import listed, percent

EXAMPLES = 3


def condition_notes(
    cast: Sequence[Member], source: Source, pictured: Collection[int]
) -> list[dict[str, Any]]:
    """`pictured` are the gallery's objects, which are the first to serve as examples."""
    return [
        {"run": member.name, "name": own.name, "done": _done(own)}
        | _outcome(member, number, pictured)
        | {"shift": _shift(member, own.name, source)}
        for member in cast
        if member.is_first_seed
        for number, own in enumerate(member.run.info.conditions)
    ]


def _done(condition: ConditionInfo) -> str:
    parts = [f"the {listed(condition.hide)} hidden from the model"] if condition.hide else []
    parts += [
        f"noise in place of {percent(level)} of the {view}'s pixels"
        for view, level in condition.noise
    ]
    return f"With {listed([*parts, *_changes(condition.changes)])}"


def _changes(changes: Mapping[str, Any]) -> Iterator[str]:
    for key, value in changes.items():
        if key == "decoding":
            yield f"the words chosen by “{DECODINGS[value].label}”"
        elif key in tuning_options():
            yield f"{tuning_options()[key].flag(key).lstrip('-')} at {value}"
        else:
            yield f"the {key} {value}"


def _outcome(member: Member, number: int, pictured: Collection[int]) -> dict[str, Any]:
    run = member.run
    before, after = run.referents, run.intervention(number).referents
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
    shown = sorted(changed, key=lambda referent: member.objects[referent] not in pictured)
    examples = [
        {"object": member.objects[own], "ref_id": before.loc[own, "ref_id"]}
        | {"before": texts[0][own], "after": texts[1][own]}
        for own in shown[:EXAMPLES]
    ]
    return {"outcome": outcome, "examples": examples}


def _shift(member: Member, condition: str, source: Source) -> str:
    """Of the label's mean Δ under its leading methods; empty where Δ is undefined."""
    wanted = {"intervention": condition, "kind": "change", "group": "decoder", "measure": "delta"}
    sentences = []
    for method in leading(member.run.methods):
        for record in source.records("interventions", label=member.label, method=method, **wanted):
            if "reason" in record:
                return f"{record['reason']} Its shift is {record['verdict']}."
            shift = f"{DELTA.value(record)} {DELTA.interval(record)}".strip()
            sentences.append(
                f"By {measure_name(method)} ({method}), the mean word's Δ moved by {shift}."
            )
    return " ".join(sentences)


def _signed(value: float) -> str:
    return DELTA.format(value)
