"""The findings as tables: whole, in the parts that show how firm they are, and by `--by`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from modeling_reg.analysis.findings import FEWEST_IMAGES, KEY
from modeling_reg.analysis.folder import leading_first
from modeling_reg.report.pivot import DELTA, Record
from modeling_reg.report.table import Cell, Column, Row, Table

FINDING_NAMES = {
    "target_bias": "Target bias",
    "head_nouns": "Head nouns above subordinate nouns",
    "location": "More location on RefCOCO than on RefCOCO+",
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
    label = " = ".join([found["label"], *found.get("also", ())])  # those of one encoder
    label += f" − {found['against']}" if found["against"] else ""
    return FINDING_NAMES[found["finding"]], label, found["method"], found["side"]


def difference_in_words(found: Record) -> str:
    cell = _difference(found)
    column = replace(_DIFFERENCE, digits=3 if _rate(found) else 2).on_page(cell)
    column = replace(column, unit=" points" * bool(column.unit))
    return (
        f"{column.value(cell)} {column.interval(cell)}".strip()
        + f" where chance gives {column.chance(cell)}"
    )


def _difference(found: Record) -> dict[str, Any]:
    return {key: found[key] for key in ("value", "low", "high", "sd", "chance")} | _rate(found)


def _rate(found: Record) -> dict[str, str]:
    """The finding on location is a difference of shares, and the others are of Δ."""
    return {"rate": "fraction"} if found["finding"] == "location" else {}


def _estimate(found: Record, name: str) -> Cell:
    ends = {end: found[f"{name}_{end}"] for end in ("low", "high")}
    return {"value": found[name]} | ends | _rate(found)


def _cells(found: Record) -> list[Cell]:
    verdict = {"value": found["verdict"], "caveats": found.get("caveats")}
    return [_difference(found), _estimate(found, "excess"), verdict, {"value": found["images"]}]


def in_order(findings: Sequence[Record]) -> list[Record]:
    """By finding, then by run, with the leading methods first."""
    orders = {
        "finding": list(FINDING_NAMES),
        "label": list(dict.fromkeys(found["label"] for found in findings)),
        "method": leading_first(found["method"] for found in findings),
    }
    return sorted(findings, key=lambda f: [order.index(f[key]) for key, order in orders.items()])


def findings_table(findings: list[Record]) -> Table:
    has_orders = any("verdict_in_this_order" in found for found in findings)
    return Table(
        "findings",
        "Findings",
        "The paper's findings, as differences that it found above zero: Δ; Δ of head nouns less "
        "that of subordinate nouns; and location's α-norm on RefCOCO less that on RefCOCO+, which "
        "under shapley and gradient is its plain share. The paper measured attention. One "
        f"holds where its 95% intervals lie above zero and above chance, on {FEWEST_IMAGES} images "
        f"or more{', in both orders of the pictures' * has_orders}.",
        _HEADINGS,
        [*_COLUMNS, Column("caveats", "But")],
        [
            Row(_names(found), [*_cells(found), {"value": _reservation(found)}])
            for found in in_order(findings)
        ],
    )


def _reservation(found: Record) -> str:
    return found.get("reason") or "; ".join(found["caveats"])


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


def evidence(findings: list[Record], firmness: list[Record]) -> dict[str, Any]:
    """What the page tabulates of one finding, from its records."""
    rows = [Row(_names(found)[1:], _cells(found)) for found in findings]
    tested = {tuple(found[name] for name in KEY) for found in findings}
    parts = [part for part in firmness if tuple(part[name] for name in KEY) in tested]
    has_methods = len({found["method"] for found in findings}) > 1
    return {
        "table": Table("", "", "", _HEADINGS[1:], _COLUMNS, rows),
        "overview": _side_by_side(findings, "method") if has_methods else None,
        "firmness": _side_by_side(parts, "part") if parts else None,
        "caveats": _caveats(findings),
    }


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
