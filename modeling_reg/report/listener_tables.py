"""Whether the expressions single out their targets, and how varied they are."""

from modeling_reg.analysis.folder import POOLED
from modeling_reg.analysis.listening import MEASURES
from modeling_reg.report.pivot import Record, Source, count_column, pivot
from modeling_reg.report.table import Column, Table

ACCURACY = Column("listener_accuracy", MEASURES["accuracy"], digits=1, rate="percent")


def listener_tables(source: Source) -> dict[str, Table]:
    listener = Table(
        "listener",
        "Listener accuracy",
        "The percentage of expressions for which the listener picks the target among the image's "
        "objects of its category. A tie is no win, and referents without distractors are left out.",
        ("Run", "Split"),
        [
            *(Column(key, name, digits=1, rate="percent") for key, name in MEASURES.items()),
            count_column("Referents"),
        ],
    )
    variety = Table(
        "variety",
        "Variety of the expressions",
        "Distinct words; words per expression; and, of the referents that share their image with "
        "another, the percentage that also share their expression with one.",
        ("Run", "Split"),
        [
            Column("vocabulary_size", "Vocabulary", digits=0),
            Column("mean_length", "Mean length"),
            Column("same_as_neighbour", "Same as a neighbour", digits=1, rate="percent"),
        ],
    )
    return {
        table.name: pivot(
            table, _rows(source.records(table.name)), lambda r: (r["label"], r["split"])
        )
        for table in (listener, variety)
    }


def _rows(records: list[Record]) -> list[Record]:
    """Each label's splits, and then their pool if it has several."""
    ordered = []
    for label in dict.fromkeys(record["label"] for record in records):
        own = [record for record in records if record["label"] == label]
        ordered += [record for record in own if record["split"] != POOLED]
        if len({record["split"] for record in own}) > 2:
            ordered += [record for record in own if record["split"] == POOLED]
    return ordered
