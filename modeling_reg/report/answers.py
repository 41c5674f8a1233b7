"""What a report opens with: the shares and the paper's findings, in sentences."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

from dataset_scripts.records import counted
from modeling_reg.analysis.comparison import shared_objects
from modeling_reg.analysis.findings import TOO_FEW
from modeling_reg.analysis.folder import POOLED, Run
from modeling_reg.analysis.orders import DEPENDS, UNCHECKED
from modeling_reg.analysis.summary import Groups
from modeling_reg.report.finding_tables import FINDING_NAMES, difference_in_words, evidence
from modeling_reg.report.pivot import Record, Source
from modeling_reg.report.prose import listed

_QUESTIONS = {
    "target_bias": "Does the target get more than the context?",
    "head_nouns": "Does the noun that names the target draw on it more than other nouns do?",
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
}
_SIDES = {"encoder": "before it speaks (the encoder)", "decoder": "while it speaks (the decoder)"}


def share_answers(groups: Groups, source: Source) -> list[dict[str, Any]]:
    """Each label's mean word, under its first method."""
    found = []
    for label, (run, *_) in groups.items():
        method = run.methods[0]
        records = source.records(
            "shares", label=label, split=POOLED, method=method, group="decoder"
        )
        own = {record["measure"]: record for record in records}
        shares = [own.get(f"share_{name}") for name in run.partitions]
        if all(shares):
            found.append(
                {"label": label, "method": method, "partitions": run.partitions}
                | {key: [record[key] for record in shares if record] for key in ("value", "chance")}
                | {"outside": own.get("outside", {}).get("value")}
            )
    return found


def finding_answers(
    groups: Groups, source: Source, findings: Sequence[Record]
) -> list[dict[str, Any]]:
    repeats = _repeated_encoders(groups)
    answers = []
    for name, title in FINDING_NAMES.items():
        own = _distinct([found for found in findings if found["finding"] == name], repeats)
        results: dict[tuple[Any, ...], list[Record]] = {}
        for found in sorted(own, key=lambda found: found["side"] == "encoder"):
            results.setdefault((found["label"], found["against"], found["side"]), []).append(found)
        sides = {side for *_, side in results}
        answers.append(
            {"key": name, "title": title, "question": _QUESTIONS[name], "needs": _NEEDS[name]}
            | {"verdict": _overall(results.values())}
            | {"results": [_result(r, source, groups, sides) for r in results.values()]}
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
                run.info["model"]["fingerprint"],
                run.info["settings"]["protocol"],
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
    verdicts = set().union(*each)
    if len(verdicts) < 2:
        return next(iter(verdicts), "not tested")
    if "holds" not in verdicts:
        return DEPENDS if DEPENDS in verdicts else "not shown"
    if any("holds" in own and len(own) > 1 for own in each):
        return "depends on the method"
    return "holds in part"


def _result(
    methods: Sequence[Record], source: Source, groups: Groups, sides: set[str]
) -> dict[str, str]:
    """One run's side under its first method, and how the other methods differ."""
    found, *others = methods
    labels = listed([found["label"], *found["also"]]) + " (one encoder)" * bool(found["also"])
    who = [
        len(groups) > 1 and labels,
        found["method"] != next(iter(groups.values()))[0].methods[0] and f"by {found['method']}",
        found["against"] and f"against {found['against']}",
        len(sides) > 1 and _SIDES[found["side"]],
    ]
    verdicts: dict[str, list[str]] = {}
    for other in others:
        verdicts.setdefault(other["verdict"], []).append(other["method"])
    agreeing = verdicts.pop(found["verdict"], [])
    notes = [f"But {'; '.join(found['caveats'])}."] * bool(found["caveats"])
    notes += [f"Under {listed(own)}: {_ANSWERS[verdict]}." for verdict, own in verdicts.items()]
    if agreeing and found["verdict"] != TOO_FEW:
        notes.append(f"The same under {listed(agreeing)}.")
    return {
        "who": ", ".join(part for part in who if part),
        "answer": "nothing to compare" if found["value"] is None else _ANSWERS[found["verdict"]],
        "basis": _basis(found, source),
        "notes": " ".join(notes),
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
        return f"There are {rests_on}."
    what = {"target_bias": "Δ is", "head_nouns": "Δ differs by"}.get(
        found["finding"], "Allowing for its size, its share differs by"
    )
    return f"{what} {difference_in_words(found)}, from {rests_on}."


def _rests_on(record: Record, noun: str) -> str:
    count = counted(record.get("samples", 0), noun)
    return f"{count} in {counted(record['images'], 'photograph')}" if record else count
