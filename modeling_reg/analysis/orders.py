"""The order control: a prompted model's run has a twin, with the pictures the other way round."""

from collections.abc import Iterable, Mapping
from typing import Any

from modeling_reg.analysis.folder import Run

DEPENDS, UNCHECKED = "depends on order", "one order only"
_KEY = ("finding", "method", "side", "label", "against")
_CLAIMS = ("holds", "reversed")


def twin_label(label: str) -> str:
    return f"{label} (other order)"


def with_twins(groups: Mapping[str, list[Run]]) -> dict[str, list[Run]]:
    """Each label, and after it its runs in the other order."""
    found = {}
    for label, runs in groups.items():
        found[label] = runs
        if all(run.info.other_order for run in runs):
            found[twin_label(label)] = [run.twin() for run in runs]
    return found


def across_orders(
    findings: Iterable[dict[str, Any]], groups: Mapping[str, list[Run]]
) -> list[dict[str, Any]]:
    """A verdict that claims something stands only where the other order has it too."""
    twins = {label: twin_label(label) for label in groups if twin_label(label) in groups}
    twins |= {twin: label for label, twin in twins.items()}
    by_key = {tuple(finding[name] for name in _KEY): finding for finding in findings}
    judged = []
    for (*what, label, against), finding in by_key.items():
        own = verdict = finding["verdict"]
        if not any(run.info.has_orders for run in groups[label]):
            judged.append(finding)
            continue
        other = by_key.get((*what, twins.get(label), twins.get(against)))
        if own in _CLAIMS and (other is None or other["verdict"] != own):
            verdict = UNCHECKED if other is None else DEPENDS
        judged.append(finding | {"verdict": verdict, "verdict_in_this_order": own})
    return judged
