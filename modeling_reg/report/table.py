"""A table as it is shown: made from the records of summary.json, and written as CSV, in which
users' text stays text.
"""

import csv
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Literal

from modeling_reg.analysis.bootstrap import RESAMPLES
from modeling_reg.analysis.folder import POOLED, Groups
from modeling_reg.analysis.quality import MEASURES, NAMING
from modeling_reg.analysis.shares import NOUN_CONTRAST
from modeling_reg.analysis.statistic import SummaryRecord
from modeling_reg.metrics.scoring import LABELS
from modeling_reg.report.maps import partition_colours

Cell = Mapping[str, Any]  # a record of summary.json; empty where there is no value
_CSV_FIELDS = (
    *("value", "low", "high", "p_value", "sd", "chance"),
    *("excess", "excess_low", "excess_high", "verdict"),
)
ROWS_SHOWN = 4  # partitions, under each of a table's other names


@dataclass(frozen=True)
class Column:
    key: str  # its name in the CSV
    heading: str
    group: str = ""  # a heading over neighbouring columns
    digits: int = 2
    signed: bool = False
    colour: str | None = None  # with one, the page draws a bar: from 0 to 1, or −1 to 1 if signed
    rate: Literal["fraction", "percent"] | None = None  # how a share or rate is held in the files
    scale: int = 1
    unit: str = ""
    of_each: bool = False  # a measure of the items' own partitions, which have a row each

    def on_page(self, cell: Cell) -> "Column":
        """Every share and rate in per cent, and their differences in points. A cell may name its
        own `rate`, where a column's rows differ in kind.
        """
        if not (rate := cell.get("rate", self.rate)):
            return self
        shown = replace(self, unit="\N{NO-BREAK SPACE}pt" if self.signed else "%")
        return replace(shown, scale=100, digits=self.digits - 2) if rate == "fraction" else shown

    def format(self, value: float | None) -> str:
        if value is None:
            return "–"
        text = f"{self.scale * value:{'+' if self.signed else ''}z,.{self.digits}f}"
        return text.replace("-", "−")

    def value(self, cell: Cell) -> str:
        if isinstance(cell.get("value"), str):
            return cell["value"]
        if cell.get("value") is None:
            return self.format(None)
        spread = "" if cell.get("sd") is None else f" ± {self.scale * cell['sd']:.{self.digits}f}"
        return self.format(cell["value"]) + spread + self.unit

    def interval(self, cell: Cell) -> str:
        if cell.get("low") is None:
            return ""
        return f"[{self.format(cell['low'])}, {self.format(cell['high'])}]"

    def p_value(self, cell: Cell) -> str:
        if (p := cell.get("p_value")) is None:
            return ""
        return f"p {'≤' if p < 2 / RESAMPLES else '='} {p:.3f}"  # the resamples can show no less

    def chance(self, cell: Cell) -> str:
        return "" if cell.get("chance") is None else self.format(cell["chance"]) + self.unit


@dataclass(frozen=True)
class TableRow:
    names: tuple[str, ...]
    cells: list[Cell]
    from_paper: bool = False


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    caption: str
    name_headings: tuple[str, ...]
    columns: list[Column]
    rows: list[TableRow] = field(default_factory=list)
    chance_name: str = "chance"
    most_rows: int | None = None  # that are shown of one run's partitions or pairs

    def abridged(self) -> "Table":
        """For the page and LaTeX: the first partitions under each of the other names."""
        of_each = any(column.of_each for column in self.columns)
        if not (most := self.most_rows or ROWS_SHOWN * of_each):
            return self
        rows: list[TableRow] = []
        for _, group in groupby(
            self.rows, lambda r: (r.names[: -1 if of_each else 1], not r.names[-1])
        ):
            rows += islice(group, most)
        note = (
            f" Only the {most} with the largest sum over their samples are shown, and "
            f"tables/{self.name}.csv has all."
        )
        return replace(self, rows=rows, caption=self.caption + note * (len(rows) < len(self.rows)))

    @property
    def column_groups(self) -> list[tuple[str, int]]:
        """Each heading with the number of columns under it; empty if there are no headings."""
        groups = [
            (name, len(list(columns))) for name, columns in groupby(c.group for c in self.columns)
        ]
        return groups if any(name for name, _ in groups) else []

    def shown_names(self) -> list[tuple[str, ...]]:
        """Each row's names, with blanks for those that lead the row above as well."""
        shown = []
        above: tuple[str, ...] = ()
        for row in self.rows:
            same = [row.names[: i + 1] == above[: i + 1] for i in range(len(row.names) - 1)]
            pairs = zip(row.names, [*same, False], strict=True)
            shown.append(tuple("" if repeated else name for name, repeated in pairs))
            above = row.names
        return shown


def _spreadsheet_safe(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return float(f"{value:.6g}") if isinstance(value, float) else value


def write_csv(table: Table, path: Path) -> None:
    fields = [
        (i, name)
        for i in range(len(table.columns))
        for name in _CSV_FIELDS
        if name == "value" or any(row.cells[i].get(name) is not None for row in table.rows)
    ]
    header = [heading.lower() for heading in table.name_headings]
    header += [table.columns[i].key + ("" if n == "value" else f"_{n}") for i, n in fields]
    rows: list[list[Any]] = [
        [*row.names, *(row.cells[i].get(name) for i, name in fields)] for row in table.rows
    ]
    write_rows([header, *rows], path)


def write_rows(rows: Iterable[Sequence[Any]], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_spreadsheet_safe, line) for line in rows)


GROUP_NAMES = {
    "encoder": "Encoder",
    "decoder": "Decoder",
    "head_nouns": "Head nouns",
    "subordinate_nouns": "Subordinate nouns",
    NOUN_CONTRAST: "Head − subordinate",
}
WORD_NAMES = GROUP_NAMES | {"decoder": "All words"}
GREY = "#555555"
DELTA = Column("delta", "Δ", signed=True, colour=GREY)
OUTSIDE = Column("outside", "outside", "Of all weight", colour=GREY, rate="fraction")
UNAFFECTED = Column(
    "hardly_affected", "hardly affected", "Of all words", colour=GREY, rate="fraction"
)
ITEMS = Column("referents", "Items", digits=0)
_COUNTS = [ITEMS, Column("samples", "Samples", digits=0)]
SCORES = [Column(key, label, digits=1) for key, label in LABELS.items()]
NAMING_SCORES = [Column(key, label, digits=1, rate="percent") for key, label in NAMING.items()]
ACCURACY = Column("listener_accuracy", MEASURES["accuracy"], digits=1, rate="percent")


@dataclass(frozen=True)
class SummaryTables:
    """A summary's tables, and the partitions of all its runs: of the items' own, the featured."""

    tables: dict[str, list[SummaryRecord]]
    partitions: Sequence[str]
    has_paper_partitions: bool = True

    @classmethod
    def of(cls, summary: Mapping[str, Any], groups: Groups) -> "SummaryTables":
        runs = [run for seeds in groups.values() for run in seeds]
        partitions = list(dict.fromkeys(name for run in runs for name in run.featured))
        return cls(summary["tables"], partitions, runs[0].info.has_paper_partitions)

    def records(self, table: str, **equal: Any) -> list[SummaryRecord]:
        """Those whose fields have the given values; a tuple allows any of its members."""
        allowed = {k: v if isinstance(v, tuple) else (v,) for k, v in equal.items()}
        return [r for r in self.tables[table] if all(r[k] in v for k, v in allowed.items())]

    def ranked_shares(self, table: str, method: str, **equal: Any) -> list[SummaryRecord]:
        """All words' mean share of each of the items' own partitions, the largest sum first."""
        records = self.records(table, method=method, split=POOLED, group="decoder", **equal)
        shares = [record for record in records if record["measure"].startswith("share_")]
        return sorted(shares, key=lambda record: -record["value"] * record["samples"])

    def share_columns(self, prefix: str = "share", group: str = "Share α") -> list[Column]:
        colours = partition_colours(self.partitions)
        columns = [
            Column(f"{prefix}_{name}", name, group, colour=colour, rate="fraction")
            for name, colour in colours.items()
        ]
        if not self.has_paper_partitions:
            columns = [Column(prefix, group, colour=GREY, rate="fraction", of_each=True)]
        return columns + [OUTSIDE] * (prefix == "share")

    def signed_columns(self) -> list[Column]:
        return unbarred(self.share_columns("signed", "Signed value (nats)"), signed=True, rate=None)


def pivot(
    table: Table,
    records: Iterable[SummaryRecord],
    names: Callable[[SummaryRecord], tuple[Any, ...]],
    column: str = "measure",
) -> Table:
    """Fill an empty table. Rows keep the order of their first records; empty columns go.

    A column with the key `samples` gives the number of samples behind each row.
    """
    if any(c.of_each for c in table.columns):
        return _pivot_by_partition(table, records, names)
    keys = {c.key for c in table.columns}
    cells: dict[tuple[tuple[str, ...], bool], dict[str, SummaryRecord]] = {}
    for record in records:
        if record[column] in keys:
            row = cells.setdefault((tuple(map(str, names(record))), "comparable" in record), {})
            row[record[column]] = record
            for count in ("samples", ITEMS.key):
                row.setdefault(count, {"value": record.get(count)})
    columns = [c for c in table.columns if any(c.key in row for row in cells.values())]
    rows = [
        TableRow(row_names, [row.get(c.key, {}) for c in columns], from_paper)
        for (row_names, from_paper), row in cells.items()
    ]
    return replace(table, columns=columns, rows=rows)


def _pivot_by_partition(
    table: Table,
    records: Iterable[SummaryRecord],
    names: Callable[[SummaryRecord], tuple[Any, ...]],
) -> Table:
    """With a row for each partition, since each has its own items and a user's name is no safe
    part of a column's. What is of no partition stands before them, in a row without a name.
    """
    keys = {column.key for column in table.columns}
    groups: dict[tuple[str, ...], dict[str, dict[str, Cell]]] = {}
    for record in records:
        partition = record.get("partition", "")
        if (key := record["measure"].removesuffix(f"_{partition}")) in keys:
            row = groups.setdefault(tuple(map(str, names(record))), {}).setdefault(partition, {})
            row[key] = record
            for count in _COUNTS if partition else ():
                row.setdefault(count.key, {"value": record.get(count.key)})
    every = [row for group in groups.values() for row in group.values()]
    columns = [
        c for c in table.columns if c.key != "samples" and any(c.key in row for row in every)
    ]
    columns += _COUNTS

    def rank(row: Mapping[str, Cell]) -> float:
        first = next((row[c.key] for c in columns if c.of_each and c.key in row), None)
        return -abs(first["value"] or 0) * first["samples"] if first else -math.inf

    rows = [
        TableRow((*group_names, partition), [row.get(column.key, {}) for column in columns])
        for group_names, group in groups.items()
        for partition, row in sorted(group.items(), key=lambda item: rank(item[1]))
    ]
    return replace(
        table, name_headings=(*table.name_headings, "Partition"), columns=columns, rows=rows
    )


def count_column(heading: str) -> Column:
    return Column("samples", heading, digits=0)


def rate_column(key: str, heading: str, colour: str | None = None) -> Column:
    return Column(key, heading, colour=colour, rate="fraction")


def unbarred(columns: Iterable[Column], **changes: Any) -> list[Column]:
    return [replace(column, colour=None, **changes) for column in columns]
