"""What a report opens with: the shares and the paper's findings, in sentences."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from dataset_scripts.records import counted
from modeling_reg.analysis.comparison import shared_objects
from modeling_reg.analysis.findings import TOO_FEW
from modeling_reg.analysis.folder import POOLED, Run, leading, leading_first
from modeling_reg.analysis.orders import DEPENDS, UNCHECKED
from modeling_reg.analysis.statistic import NOT_TESTABLE
from modeling_reg.analysis.summary import Groups
from modeling_reg.attribution.methods import METHODS
from modeling_reg.report.finding_tables import (
    FINDING_NAMES,
    difference_in_words,
    evidence,
    in_order,
)
from modeling_reg.report.pivot import DELTA, Record, Source
from modeling_reg.report.prose import listed, percent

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


class _Named(NamedTuple):
    """What tells a finding's results apart."""

    label: bool
    side: bool
    leading: list[str]  # the report's leading methods


def measure_name(method: str) -> str:
    """Only a signed method may be worded as a cause."""
    return "what the words depended on" if METHODS[method].signed else "where the model looked"


def share_answers(source: Source) -> list[dict[str, Any]]:
    """Each label's mean word, under its leading methods."""
    methods: dict[str, list[str]] = {}
    for record in source.records("shares", split=POOLED, group="decoder"):
        methods.setdefault(record["label"], []).append(record["method"])
    answers = []
    for label, names in methods.items():
        words = [_mean_word(source, label, method) for method in leading(names)]
        answers.append({"label": label, "measures": words, "disagreement": _disagreement(words)})
    return answers


def _mean_word(source: Source, label: str, method: str) -> dict[str, Any]:
    table = "dependence" if METHODS[method].signed else "shares"
    found = source.records(table, label=label, split=POOLED, method=method, group="decoder")
    records = {record["measure"]: record for record in found}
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


def _disagreement(words: Sequence[Mapping[str, Any]]) -> str:
    if len(words) < 2 or not words[0]["disagree"]:
        return ""
    cause, sight = (word["partitions"][np.argmax(word["shares"])] for word in words)
    if cause != sight:
        return (
            f"The two measures disagree: the words depended most on the {cause}, but the model "
            f"looked most at the {sight}."
        )
    rate, total = words[0]["disagree"]["value"], words[0]["disagree"]["samples"]
    return bool(rate) * (
        f"The two measures disagree on {round(rate * total):,} of the {counted(total, 'word')} "
        "that the picture affects: the model looked most at another partition than the one that "
        "spoke most for the word."
    )


def finding_answers(
    groups: Groups, source: Source, findings: Sequence[Record]
) -> list[dict[str, Any]]:
    repeats, findings = _repeated_encoders(groups), in_order(findings)
    methods = leading_first(method for runs in groups.values() for method in runs[0].methods)
    answers = []
    for name, title in FINDING_NAMES.items():
        own = _distinct([found for found in findings if found["finding"] == name], repeats)
        results: dict[tuple[Any, ...], list[Record]] = {}
        for found in sorted(own, key=lambda found: found["side"] == "encoder"):
            results.setdefault((found["label"], found["against"], found["side"]), []).append(found)
        named = _Named(len(groups) > 1, len({side for *_, side in results}) > 1, leading(methods))
        answers.append(
            {"key": name, "title": title, "question": _QUESTIONS[name], "needs": _NEEDS[name]}
            | {"verdict": _overall(results.values())}
            | {"results": [line for r in results.values() for line in _results(r, source, named)]}
            | {"reasons": list(dict.fromkeys(f["reason"] for f in own if "reason" in f))}
            | evidence(own, source.tables["firmness"])
        )
    return answers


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
    for (first, ours), (label, theirs) in combinations(groups.items(), 2):
        if encoders(ours) == encoders(theirs) and not repeats.keys() & {first, label}:
            shared = shared_objects([ours[0], theirs[0]])[1].referents
            if 2 * len(shared) > len(theirs[0].referents):
                repeats[label] = first
    return repeats


def _distinct(findings: Sequence[Record], repeats: Mapping[str, str]) -> list[Record]:
    """A repeated encoder's result is left to its first reading, unless their verdicts differ."""
    kept: dict[tuple[Any, ...], Record] = {}
    for found in findings:
        rest = found["against"], found["method"], found["side"]
        first = kept.get((repeats.get(found["label"]), *rest))
        if first and found["side"] == "encoder" and first["verdict"] == found["verdict"]:
            first["also"].append(found["label"])
        else:
            kept[found["label"], *rest] = found | {"also": []}
    return list(kept.values())


def _overall(results: Iterable[Sequence[Record]]) -> str:
    each = [{found["verdict"] for found in methods} for methods in results]
    each = [verdicts for verdicts in each if verdicts != {NOT_TESTABLE}] or each
    verdicts = set().union(*each)
    if len(verdicts) < 2:
        return next(iter(verdicts), "not tested")
    if "holds" not in verdicts:
        return DEPENDS if DEPENDS in verdicts else "not shown"
    if any("holds" in own and len(own) > 1 for own in each):
        return "depends on the method"
    return "holds in part"


def _results(records: Sequence[Record], source: Source, named: _Named) -> list[dict[str, str]]:
    """One run's side under each leading method. The last line says how the others differ."""
    count = len(leading(found["method"] for found in records))
    shown, others = records[:count], records[count:]
    lines = [_result(found, source, named) for found in shown]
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


def _result(found: Record, source: Source, named: _Named) -> dict[str, str]:
    labels = listed([found["label"], *found["also"]]) + " (one encoder)" * bool(found["also"])
    method = found["method"]
    who = [
        named.label and labels,
        found["against"] and f"against {found['against']}",
        named.side and _SIDES[found["side"]],
        [method] != named.leading
        and f"by {measure_name(method) if method in named.leading else method}",
    ]
    is_empty = found["value"] is None and "reason" not in found
    return {
        "who": ", ".join(part for part in who if part),
        "answer": "nothing to compare" if is_empty else _ANSWERS[found["verdict"]],
        "basis": _basis(found, source),
        "notes": f"But {'; '.join(found['caveats'])}." * bool(found["caveats"]),
    }


def _basis(found: Record, source: Source) -> str:
    rests_on = _rests_on(found, "word" if found["side"] == "decoder" else "referent")
    if found["finding"] == "head_nouns":
        own = source.records(
            "shares", label=found["label"], split=POOLED, method=found["method"], measure="delta"
        )
        groups = {record["group"]: record for record in own}
        rests_on = " against ".join(
            _rests_on(groups.get(group, {}), noun)
            for group, noun in (("head_nouns", "such noun"), ("subordinate_nouns", "other"))
        )
    if found["value"] is None:
        return "" if "reason" in found else f"There are {rests_on}."
    share = "Its share" if METHODS[found["method"]].signed else "Allowing for its size, its share"
    what = {"target_bias": "Δ is", "head_nouns": "Δ differs by"}.get(
        found["finding"], f"{share} differs by"
    )
    return f"{what} {difference_in_words(found)}, from {rests_on}."


def _rests_on(record: Record, noun: str) -> str:
    count = counted(record.get("samples", 0), noun)
    return (
        f"{count} in {counted(record['images'], 'photograph')}" if record.get("images") else count
    )
