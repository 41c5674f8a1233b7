"""The findings as tables: whole, in the parts that show how firm they are, and by `--by`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from modeling_reg.analysis.findings import FEWEST_IMAGES
from modeling_reg.analysis.orders import DEPENDS
from modeling_reg.report.pivot import DELTA, Record
from modeling_reg.report.table import Cell, Column, Row, Table

FINDING_NAMES = {
    "target_bias": "Target bias",
    "head_nouns": "Head nouns above subordinate nouns",
    "location": "More location on RefCOCO than on RefCOCO+",
}
_CLAIMS = {
    "target_bias": "The target gets more than the context: Δ is above zero.",
    "head_nouns": "Δ is higher for the noun that names the target than for other nouns.",
    "location": "Location's α-norm is higher where “left” and “right” may be said. The encoder "
    "is tested only between different models.",
}
_UNTESTED = {
    "target_bias": "Needs a model with a target and a context.",
    "head_nouns": "Needs a model with a target and a context.",
    "location": "Needs a RefCOCO and a RefCOCO+ run of models with a location partition: "
    "join them with refexp report. A prompted model needs --expressions references in both.",
}
_HEADINGS = ("Finding", "Run", "Method", "Side")
_DIFFERENCE = replace(DELTA, key="difference", heading="Difference", digits=3)
_COLUMNS = [
    _DIFFERENCE,
    Column("beyond_chance", "Beyond chance", digits=3, signed=True),
    Column("verdict", "Verdict"),
    Column("images", "Images", digits=0),
]


def _names(found: Record) -> tuple[str, ...]:
    label = found["label"] + (f" − {found['against']}" if found["against"] else "")
    return FINDING_NAMES[found["finding"]], label, found["method"], found["side"]


def _difference(found: Record) -> dict[str, Any]:
    return {key: found[key] for key in ("value", "low", "high", "sd", "chance")}


def _estimate(found: Record, name: str) -> Cell:
    return {"value": found[name], "low": found[f"{name}_low"], "high": found[f"{name}_high"]}


def _cells(found: Record) -> list[Cell]:
    verdict = {"value": found["verdict"], "caveats": found.get("caveats")}
    return [_difference(found), _estimate(found, "excess"), verdict, {"value": found["images"]}]


def in_order(findings: Iterable[Record]) -> list[Record]:
    return sorted(findings, key=lambda found: list(FINDING_NAMES).index(found["finding"]))


def findings_table(findings: list[Record]) -> Table:
    has_orders = any("verdict_in_this_order" in found for found in findings)
    return Table(
        "findings",
        "Findings",
        "The paper's findings, as differences that it found above zero: Δ; Δ of head nouns less "
        "that of subordinate nouns; and location's α-norm on RefCOCO less that on RefCOCO+. One "
        f"holds where its 95% intervals lie above zero and above chance, on {FEWEST_IMAGES} images "
        f"or more{', in both orders of the pictures' * has_orders}.",
        _HEADINGS,
        [*_COLUMNS, Column("caveats", "But")],
        [
            Row(_names(found), [*_cells(found), {"value": "; ".join(found["caveats"])}])
            for found in in_order(findings)
        ],
    )


def firmness_table(parts: list[Record]) -> Table:
    return Table(
        "firmness",
        "How firm the findings are",
        "Each finding for first and later words, in each split, and without its commonest word.",
        (*_HEADINGS, "Part"),
        _COLUMNS,
        [Row((*_names(own), _part_name(own)), _cells(own)) for own in in_order(parts)],
    )


def _part_name(part: Record) -> str:
    is_word = part["by"].startswith("commonest")
    return f"{part['part']}, the {part['by']}" if is_word else part["part"]


def divided_findings(name: str, by: str, parts: list[Record]) -> Table:
    places = {own: place for place, own in enumerate(dict.fromkeys(map(_names, in_order(parts))))}
    return Table(
        name,
        f"Findings by {by}",
        "“Over the rest” is a part's difference less that of all else, resampled together.",
        (*_HEADINGS, "Part"),
        [*_COLUMNS, Column("over_rest", "Over the rest", digits=3, signed=True)],
        [
            Row((*_names(own), own["part"]), [*_cells(own), _estimate(own, "over_rest")])
            for own in sorted(parts, key=lambda own: places[_names(own)])
        ],
    )


def finding_cards(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """What the page shows of each finding."""
    cards = []
    for name, title in FINDING_NAMES.items():
        own, parts = (
            [found for found in records if found["finding"] == name]
            for records in (summary["findings"], summary["tables"]["firmness"])
        )
        card: dict[str, Any] = {"title": title, "claim": _CLAIMS[name], "table": None}
        if not own:
            cards.append(card | {"verdict": "not tested", "note": _UNTESTED[name], "caveats": []})
            continue
        verdicts = Counter(found["verdict"] for found in own)
        mixed = f"holds in {verdicts['holds']} of {len(own)}" if verdicts["holds"] else "not shown"
        mixed = DEPENDS if verdicts[DEPENDS] and not verdicts["holds"] else mixed
        rows = [Row(_names(found)[1:], _cells(found)) for found in own]
        has_methods = len({found["method"] for found in own}) > 1
        card |= {
            "verdict": next(iter(verdicts)) if len(verdicts) == 1 else mixed,
            "table": Table("", "", "", _HEADINGS[1:], _COLUMNS, rows),
            "overview": _side_by_side(own, "method") if has_methods else None,
            "firmness": _side_by_side(parts, "part") if parts else None,
            "caveats": _caveats(own),
        }
        cards.append(card)
    return cards


def _caveats(findings: list[Record]) -> list[tuple[str, str]]:
    """Each statement that has a caveat, once for all the methods under which it is made."""
    methods: dict[tuple[str, str], list[str]] = {}
    for found in filter(lambda own: own["caveats"], findings):
        _, label, method, side = _names(found)
        methods.setdefault((f"{label}, {side}", found["statement"]), []).append(method)
    return [(f"{who}, under {', '.join(own)}", said) for (who, said), own in methods.items()]


def _side_by_side(records: list[Record], across: str) -> Table:
    """One finding with a column for each method, or for each part."""
    cells: dict[tuple[str, ...], dict[str, Cell]] = {}
    for found in records:
        _, label, method, side = _names(found)
        cell = _difference(found) | {"verdict": found["verdict"], "caveats": found.get("caveats")}
        names, column = (
            ((label, side), method)
            if across == "method"
            else ((label, method, side), found["part"])
        )
        if found.get("by", "").startswith("commonest"):
            cell["note"], column = column, f"without the {found['by']}"
        cells.setdefault(names, {})[column] = cell
    headings = list(dict.fromkeys(column for own in cells.values() for column in own))
    headings.sort(key=lambda own: own.startswith("without the") - own.endswith(" words"))
    columns = [replace(_DIFFERENCE, heading=own) for own in headings]
    rows = [Row(names, [own.get(name, {}) for name in headings]) for names, own in cells.items()]
    return Table(
        "", "", "", ("Run", "Side") if across == "method" else _HEADINGS[1:], columns, rows
    )
