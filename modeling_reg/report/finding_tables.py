"""The findings as tables: whole, in the parts that show how robust they are, and by `--by`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from modeling_reg.analysis.findings import FEWEST_IMAGES, KEY, TOO_FEW
from modeling_reg.analysis.statistic import SummaryRecord
from modeling_reg.attribution.methods import leading_first
from modeling_reg.report.table import DELTA, Cell, Column, Table, TableRow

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


def _names(finding: SummaryRecord) -> tuple[str, ...]:
    label = " = ".join([finding["label"], *finding.get("also", ())])  # those of one encoder
    label += f" − {finding['against']}" if finding["against"] else ""
    return FINDING_NAMES[finding["finding"]], label, finding["method"], finding["side"]


def difference_in_words(finding: SummaryRecord) -> str:
    cell, column = _difference(finding), _in_words(finding)
    estimate = f"{column.value(cell)} {column.interval(cell)}".strip()
    return f"{estimate} where chance gives {column.chance(cell)}"


def excess_in_words(finding: SummaryRecord) -> str:
    cell, column = _estimate(finding, "excess"), _in_words(finding)
    return f"{column.value(cell)} {column.interval(cell)}"


def _in_words(finding: SummaryRecord) -> Column:
    column = replace(_DIFFERENCE, digits=3 if _rate(finding) else 2).on_page(_rate(finding))
    return replace(column, unit=" points" * bool(column.unit))


def _difference(finding: SummaryRecord) -> dict[str, Any]:
    return {key: finding[key] for key in ("value", "low", "high", "sd", "chance")} | _rate(finding)


def _rate(finding: SummaryRecord) -> dict[str, str]:
    """The finding on location is a difference of shares, and the others are of Δ."""
    return {"rate": "fraction"} if finding["finding"] == "location" else {}


def _estimate(finding: SummaryRecord, name: str) -> Cell:
    ends = {end: finding.get(f"{name}_{end}") for end in ("low", "high", "p_value")}
    return {"value": finding[name]} | ends | _rate(finding)


def _cells(finding: SummaryRecord) -> list[Cell]:
    verdict = {"value": finding["verdict"], "caveats": finding.get("caveats")}
    return [
        _difference(finding),
        _estimate(finding, "excess"),
        verdict,
        {"value": finding["images"]},
    ]


def in_order(findings: Sequence[SummaryRecord]) -> list[SummaryRecord]:
    """By finding, then by run, with the leading methods first."""
    orders = {
        "finding": list(FINDING_NAMES),
        "label": list(dict.fromkeys(finding["label"] for finding in findings)),
        "method": leading_first(finding["method"] for finding in findings),
    }
    return sorted(findings, key=lambda f: [order.index(f[key]) for key, order in orders.items()])


def findings_table(findings: list[SummaryRecord]) -> Table:
    has_orders = any("verdict_in_this_order" in finding for finding in findings)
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
            TableRow(_names(finding), [*_cells(finding), {"value": _reservation(finding)}])
            for finding in in_order(findings)
        ],
    )


def _reservation(finding: SummaryRecord) -> str:
    return finding.get("reason") or "; ".join(finding["caveats"])


def robustness_table(parts: list[SummaryRecord]) -> Table:
    return Table(
        "firmness",
        "How firm the findings are",
        "Each finding for first and later words, in each split, and without its commonest word.",
        (*_HEADINGS, "Part"),
        _COLUMNS,
        [TableRow((*_names(part), _part_name(part)), _cells(part)) for part in in_order(parts)],
    )


def _part_name(part: SummaryRecord) -> str:
    is_word = part["by"].startswith("commonest")
    return f"{part['part']}, the {part['by']}" if is_word else part["part"]


def breakdown_findings(name: str, by: str, parts: list[SummaryRecord]) -> Table:
    places = {
        names: place for place, names in enumerate(dict.fromkeys(map(_names, in_order(parts))))
    }
    return Table(
        name,
        f"Findings by {by}",
        "“Over the rest” is a part's difference less that of all else, resampled together. "
        "It is not paired within --pair.",
        (*_HEADINGS, "Part"),
        [*_COLUMNS, Column("over_rest", "Over the rest", digits=3, signed=True)],
        [
            TableRow((*_names(part), part["part"]), [*_cells(part), _estimate(part, "over_rest")])
            for part in sorted(parts, key=lambda part: places[_names(part)])
        ],
    )


def with_verdicts(table: Table) -> Table:
    """The rows of a table of findings that have enough photographs."""
    place = [column.key for column in table.columns].index("verdict")
    return replace(table, rows=[row for row in table.rows if row.cells[place]["value"] != TOO_FEW])


def evidence(findings: list[SummaryRecord], subsets: list[SummaryRecord]) -> dict[str, Any]:
    """What the page tabulates of one finding, from its records."""
    rows = [TableRow(_names(finding)[1:], _cells(finding)) for finding in findings]
    tested = {tuple(finding[name] for name in KEY) for finding in findings}
    parts = [part for part in subsets if tuple(part[name] for name in KEY) in tested]
    has_methods = len({finding["method"] for finding in findings}) > 1
    return {
        "table": Table("findings", "", "", _HEADINGS[1:], _COLUMNS, rows),
        "overview": _side_by_side(findings, "method") if has_methods else None,
        "robustness": _side_by_side(parts, "part") if parts else None,
        "caveats": _caveats(findings),
    }


def _caveats(findings: list[SummaryRecord]) -> list[tuple[str, str]]:
    """Each statement that has a caveat, once for all the methods under which it is made."""
    methods: dict[tuple[str, str], list[str]] = {}
    for finding in filter(lambda finding: finding["caveats"], findings):
        _, label, method, side = _names(finding)
        methods.setdefault((f"{label}, {side}", finding["statement"]), []).append(method)
    return [
        (f"{who}, under {', '.join(names)}", statement)
        for (who, statement), names in methods.items()
    ]


def _side_by_side(records: list[SummaryRecord], across: str) -> Table:
    """One finding with a column for each method, or for each part."""
    cells: dict[tuple[str, ...], dict[str, Cell]] = {}
    for record in records:
        _, label, method, side = _names(record)
        cell = _difference(record) | {
            "verdict": record["verdict"],
            "caveats": record.get("caveats"),
        }
        names, column = (
            ((label, side), method)
            if across == "method"
            else ((label, method, side), record["part"])
        )
        if record.get("by", "").startswith("commonest"):
            cell["note"], column = column, f"without the {record['by']}"
        cells.setdefault(names, {})[column] = cell
    headings = list(dict.fromkeys(column for row in cells.values() for column in row))
    headings.sort(
        key=lambda heading: heading.startswith("without the") - heading.endswith(" words")
    )
    columns = [replace(_DIFFERENCE, heading=heading) for heading in headings]
    rows = [
        TableRow(names, [row.get(name, {}) for name in headings]) for names, row in cells.items()
    ]
    if across == "method":
        return Table("findings", "", "", ("Run", "Side"), columns, rows)
    return Table("firmness", "", "", _HEADINGS[1:], columns, rows)
