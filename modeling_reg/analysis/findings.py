"""Whether the paper's findings hold. Each is a difference that the paper found above zero."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from dataset_scripts.records import BENCHMARKS
from modeling_reg.analysis.allocation import NOUN_CONTRAST
from modeling_reg.analysis.folder import POOLED, SIDES, Run

Record = dict[str, Any]
_NUMBERS = ("value", "low", "high", "sd", "chance", "excess", "excess_low", "excess_high")


def verdict(record: Mapping[str, Any]) -> str:
    """A finding holds where the intervals put the difference above zero and above chance."""
    if record["low"] is None or record["excess_low"] is None:
        return "too few data"
    # Rounding error must not decide the matter where a difference is exactly at its level.
    above, beyond = record["low"] > 1e-6, record["excess_low"] > 1e-6
    if above:
        return "holds" if beyond else "not beyond chance"
    if record["high"] < -1e-6 and record["excess_high"] < -1e-6:
        return "reversed"
    return "not shown"


def _finding(name: str, side: str, source: Record, **names: Any) -> Record:
    numbers = {key: source.get(key) for key in _NUMBERS}
    return {"finding": name, **names, "side": side, **numbers, "verdict": verdict(numbers)}


def findings_within(label: str, run: Run, shares: Iterable[Record]) -> list[Record]:
    """Target bias and the head-noun finding, from the label's records of the table `shares`."""
    if not {"target", "context"} <= set(run.partitions):
        return []
    deltas = {
        (record["method"], record["group"]): record
        for record in shares
        if (record["label"], record["split"], record["measure"]) == (label, POOLED, "delta")
    }
    found = []
    for method in run.methods:
        names = {"label": label, "against": None, "method": method}
        for side in SIDES:
            if (method, side) in deltas:
                found.append(_finding("target_bias", side, deltas[method, side], **names))
        contrast = deltas.get((method, NOUN_CONTRAST), {})
        found.append(_finding("head_nouns", "decoder", contrast, **names))
    return found


def wording(run: Run) -> str:
    """Whose language was analysed: the style that the model wrote in, else the dataset's."""
    settings = run.info["settings"]
    if settings["expressions"] == "generated" and settings["style"] in BENCHMARKS:
        return settings["style"]
    return run.info["dataset"].lower()


def location_pairs(groups: Mapping[str, list[Run]]) -> list[tuple[str, str]]:
    """RefCOCO labels with RefCOCO+ labels: in order where there are as many of each.

    A prompted model is paired with itself under the same prompt, and on people's sentences alone:
    its own answer is the same whichever dataset a box is from.
    """
    kinds: dict[str | None, dict[str, list[Run]]] = {}
    for label, runs in groups.items():
        info, is_prompted = runs[0].info, runs[0].prompt
        if not is_prompted or info["settings"]["expressions"] == "references":
            kind = info["model"]["speaker_fingerprint"] if is_prompted else None
            kinds.setdefault(kind, {})[label] = runs
    return [pair for own in kinds.values() for pair in _location_pairs(own)]


def _location_pairs(groups: Mapping[str, list[Run]]) -> list[tuple[str, str]]:
    plain, plus = (
        [label for label, runs in groups.items() if {wording(run) for run in runs} == {name}]
        for name in ("refcoco", "refcoco+")
    )
    return list(zip(plain, plus, strict=True) if len(plain) == len(plus) else product(plain, plus))


def location_findings(
    groups: Mapping[str, list[Run]], pair: tuple[str, str], differences: Iterable[Record]
) -> list[Record]:
    """The paper's claim is about α-norm. One model has one encoder, whichever style it writes."""
    first, second = ({run.info["model"]["fingerprint"] for run in groups[name]} for name in pair)
    sides = ("decoder",) if first == second else SIDES
    return [
        _finding("location", d["group"], d, label=pair[0], against=pair[1], method=d["method"])
        for d in differences
        if (d["label"], d["against"]) == pair
        and d["measure"] == "norm_location"
        and d["group"] in sides
    ]
