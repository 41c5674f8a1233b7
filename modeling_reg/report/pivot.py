"""From the records of summary.json to the rows and columns of a table."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from modeling_reg.analysis.allocation import NOUN_CONTRAST
from modeling_reg.analysis.statistic import SummaryRecord
from modeling_reg.metrics.scoring import LABELS
from modeling_reg.report.maps import partition_colours
from modeling_reg.report.table import Column, Table, TableRow

GROUP_NAMES = {
    "encoder": "Encoder",
    "decoder": "Decoder",
    "head_nouns": "Head nouns",
    "subordinate_nouns": "Subordinate nouns",
    NOUN_CONTRAST: "Head − subordinate",
}
GREY = "#555555"
DELTA = Column("delta", "Δ", signed=True, colour=GREY)
OUTSIDE = Column("outside", "outside", "Of all weight", colour=GREY, rate="fraction")
UNAFFECTED = Column(
    "hardly_affected", "hardly affected", "Of all words", colour=GREY, rate="fraction"
)
SCORES = [Column(key, label, digits=1) for key, label in LABELS.items()]


@dataclass(frozen=True)
class SummaryTables:
    """A summary's tables, and the partitions of all its runs."""

    tables: dict[str, list[SummaryRecord]]
    partitions: Sequence[str]

    def records(self, table: str, **equal: Any) -> list[SummaryRecord]:
        """Those whose fields have the given values; a tuple allows any of its members."""
        allowed = {k: v if isinstance(v, tuple) else (v,) for k, v in equal.items()}
        return [r for r in self.tables[table] if all(r[k] in v for k, v in allowed.items())]

    def share_columns(self, prefix: str = "share", group: str = "Share α") -> list[Column]:
        colours = partition_colours(self.partitions)
        columns = [
            Column(f"{prefix}_{name}", name, group, colour=colour, rate="fraction")
            for name, colour in colours.items()
        ]
        return columns + [OUTSIDE] * (prefix == "share")


def pivot(
    table: Table,
    records: Iterable[SummaryRecord],
    names: Callable[[SummaryRecord], tuple[Any, ...]],
    column: str = "measure",
) -> Table:
    """Fill an empty table. Rows keep the order of their first records; empty columns go.

    A column with the key `samples` gives the number of samples behind each row.
    """
    keys = {c.key for c in table.columns}
    cells: dict[tuple[tuple[str, ...], bool], dict[str, SummaryRecord]] = {}
    for record in records:
        if record[column] in keys:
            row = cells.setdefault((tuple(map(str, names(record))), "comparable" in record), {})
            row[record[column]] = record
            row.setdefault("samples", {"value": record.get("samples")})
    columns = [c for c in table.columns if any(c.key in row for row in cells.values())]
    rows = [
        TableRow(row_names, [row.get(c.key, {}) for c in columns], from_paper)
        for (row_names, from_paper), row in cells.items()
    ]
    return replace(table, columns=columns, rows=rows)


def count_column(heading: str) -> Column:
    return Column("samples", heading, digits=0)


def rate_column(key: str, heading: str, colour: str | None = None) -> Column:
    return Column(key, heading, colour=colour, rate="fraction")


def unbarred(columns: Iterable[Column], **changes: Any) -> list[Column]:
    return [replace(column, colour=None, **changes) for column in columns]
