"""The tables of conditions, and of the differences between the parts of `--by`."""

from collections.abc import Iterator
from dataclasses import replace

from modeling_reg.analysis.contrasts import THIRDS
from modeling_reg.analysis.statistic import SummaryRecord
from modeling_reg.report.table import (
    ACCURACY,
    DELTA,
    GROUP_NAMES,
    NAMING_SCORES,
    SCORES,
    WORD_NAMES,
    Column,
    SummaryTables,
    Table,
    count_column,
    pivot,
    rate_column,
    unbarred,
)

_BLEU, _CIDER = (column for column in SCORES if column.key in ("bleu1", "cider"))
_LOG_PROB = Column("log_prob", "Log-probability")
_CONTRAST = "Two conditions at the same level of a sweep, paired on the referents."


def _condition_name(record: SummaryRecord) -> str:
    is_contrast = record["kind"] == "contrast"
    return record["intervention"] + f" − {record['against']}" * is_contrast


def condition_score_tables(stats: SummaryTables) -> dict[str, Table]:
    counts = not stats.has_paper_partitions or _leaves_items_out(stats)
    names = ("Run", "Intervention")

    def with_changes(columns: list[Column]) -> list[Column]:
        return [replace(c, key=f"{c.key}_change", group="Change", signed=True) for c in columns]

    compared = [_CIDER, ACCURACY, _LOG_PROB]
    quality = Table(
        "interventions",
        "Quality under each condition",
        "The same referents under another condition, here called an intervention; “none” is the "
        "run itself. Changes are paired."
        + " A condition is of the items to which it applies."
        * counts,
        names,
        [_BLEU, *compared, rate_column("same_expression", "Same expression")]
        + with_changes(compared)
        + [count_column("Items")] * counts,
    )
    naming = Table(
        "intervention_naming",
        "Naming under each condition",
        "Percentages of the expressions. A change is from “none”, the run itself, on the referents "
        "whose names can be judged in both.",
        names,
        [*NAMING_SCORES, *with_changes(NAMING_SCORES), count_column("Referents")],
    )
    columns = unbarred([*NAMING_SCORES, *compared], signed=True)
    contrasts = Table(
        "intervention_contrasts", "Quality, one sweep less another", _CONTRAST, names, columns
    )
    outcomes = [
        record | {"measure": record["measure"] + "_change" * (record["kind"] == "change")}
        for record in stats.records("interventions", method=None, kind=("value", "change"))
    ]
    of_contrasts = stats.records("interventions", method=None, kind="contrast")
    return {
        table.name: pivot(table, records, lambda r: (r["label"], _condition_name(r)))
        for table, records in ((naming, outcomes), (quality, outcomes), (contrasts, of_contrasts))
    }


def _leaves_items_out(stats: SummaryTables) -> bool:
    records = stats.records("interventions", kind="value", measure="log_prob")
    return len({(r["label"], r["samples"]) for r in records}) > len({r["label"] for r in records})


def condition_share_tables(stats: SummaryTables, method: str) -> dict[str, Table]:
    note = "A hidden partition has no share, and " + (
        "Δ needs both target and context."
        if stats.has_paper_partitions
        else "a condition is of the items that have the partitions which it names."
    )
    heads = " For head nouns that is the mean over the referents that have one on both sides."
    shifts = "Shares under a condition less those without." + heads
    tables = {}
    for name, kind, title, caption in (
        ("intervention_shares", "value", "Shares under each condition", "Mean shares."),
        ("intervention_shifts", "change", "Shift of the shares", shifts),
        ("intervention_gaps", "contrast", "Shares, one sweep less another", _CONTRAST + heads),
    ):
        table = Table(
            f"{name}_{method}",
            title,
            f"{caption} {note} Method: {method}.",
            ("Run", "Intervention", "Side"),
            _share_columns(stats, is_difference=kind != "value"),
        )
        tables[name] = pivot(
            table,
            stats.records("interventions", method=method, kind=kind),
            lambda r: (r["label"], _condition_name(r), GROUP_NAMES[r["group"]]),
        )
    return tables


def _share_columns(stats: SummaryTables, is_difference: bool) -> list[Column]:
    shares = [*stats.share_columns(), DELTA]
    return (unbarred(shares, signed=True) if is_difference else shares) + stats.signed_columns()


def contrast_tables(stats: SummaryTables, by: str, stem: str) -> Iterator[Table]:
    """The parts' differences. The parts of `naming` change with the condition, so no other table
    has their values.
    """
    records = stats.records("contrasts", by=by)
    labels = [*dict.fromkeys(record["label"] for record in records)]
    records.sort(key=lambda r: (labels.index(r["label"]), r["method"] or "", r["group"] or ""))
    pairs = [*dict.fromkeys(record["pair"] for record in records if record["pair"])]
    how = "One part less another. " + (
        f"Each is the mean difference within the values of {', '.join(pairs)} that have both parts."
        if pairs
        else "The parts have different referents, so they may differ in other ways too."
    )

    def place(record: SummaryRecord) -> tuple[str, str]:
        against = f" − {record['against']}" * (record["against"] is not None)
        return record["intervention"], record["part"] + against

    for is_difference in (False, True) if by == "naming" else (True,):
        chosen = [r for r in records if (r["against"] is not None) == is_difference]
        name, title = ("differences", ": differences") if is_difference else ("values", "")
        caption = how if is_difference else "Under each condition, by the names given under it."
        count = count_column("Pairs" if pairs else "Samples")
        counts = [count] * (bool(pairs) or not is_difference)
        if is_difference:
            columns = unbarred([*NAMING_SCORES, _CIDER, ACCURACY], signed=True) + counts
            heading = f"{stem}_score_{name}", f"Scores by {by}{title}", caption
            yield pivot(
                Table(*heading, ("Run", "Intervention", "Part"), columns),
                [record for record in chosen if record["method"] is None],
                lambda r: (r["label"], *place(r)),
            )
        heading = f"{stem}_share_{name}", f"Shares and signed values by {by}{title}", caption
        names = "Run", "Method", "Words", "Intervention", "Part"
        yield pivot(
            Table(*heading, names, _share_columns(stats, is_difference) + counts),
            [record for record in chosen if record["method"] and record["layer"] is None],
            lambda r: (r["label"], r["method"], WORD_NAMES[r["group"]], *place(r)),
        )
        thirds = [Column(t, t, "Layers", 3, is_difference, rate="fraction") for t in THIRDS]
        caption += " The target's share of the attention, in each third of the decoder's layers."
        heading = f"{stem}_layer_{name}", f"Attention to the target by {by}{title}", caption
        yield pivot(
            Table(*heading, ("Run", "Words", "Intervention", "Part"), thirds + counts),
            chosen,
            lambda r: (r["label"], WORD_NAMES[r["group"]], *place(r)),
            column="layer",
        )
