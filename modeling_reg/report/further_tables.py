"""The tables that go beyond the paper: words, layers, objects, agreement, interventions, runs."""

from dataclasses import replace

from modeling_reg.analysis.allocation import GROUPS, NOUN_CONTRAST
from modeling_reg.analysis.folder import POOLED, SIDES
from modeling_reg.analysis.regions import KINDS, POSITIONS
from modeling_reg.attribution.measures import NEGLIGIBLE
from modeling_reg.attribution.methods import METHODS
from modeling_reg.attribution.sinks import SINK
from modeling_reg.report.listener_tables import ACCURACY, listener_tables
from modeling_reg.report.maps import partition_colours
from modeling_reg.report.pivot import (
    DELTA,
    GREY,
    GROUP_NAMES,
    SCORES,
    UNAFFECTED,
    Record,
    Source,
    count_column,
    pivot,
    rate_column,
    unbarred,
)
from modeling_reg.report.table import Column, Table

_WORDS = GROUP_NAMES | {"decoder": "All words"}
_BLUE = partition_colours(["context"])["context"]


def method_tables(source: Source, method: str) -> dict[str, Table]:
    shares, words = [*source.share_columns(), DELTA], count_column("Words")

    def table(name: str, title: str, caption: str, *names: str, columns: list[Column]) -> Table:
        caption = f"{caption} Method: {method}."
        return Table(f"{name}_{method}", title, caption, ("Run", *names), columns)

    def records(name: str, **equal: object) -> list[Record]:
        return source.records(name, method=method, split=POOLED, **equal)

    tables = {}
    for name, title, heading in (
        ("word_classes", "Word classes", "Class"),
        ("parts_of_speech", "Parts of speech", "Tag"),
    ):
        caption = f"The decoder's shares for the words of each {heading.lower()}."
        empty = table(name, title, caption, heading, columns=[*shares, words])
        tables[name] = pivot(empty, records(name), lambda r: (r["label"], r["group"]))

    is_signed = METHODS[method].signed
    signed = unbarred(source.share_columns("signed", "Signed value (nats)"), signed=True, rate=None)
    caption = (
        f"A word whose signed values come to under {NEGLIGIBLE} nats is hardly affected, and their "
        "proportions are noise. The other columns are of the remaining words. The baseline is the "
        "rest of the log-probability. The measures disagree where a word depended most on one "
        "partition, and the model looked most at another."
    )
    baseline = Column("baseline", "Baseline (nats)", signed=True)
    columns = [UNAFFECTED, *shares, *signed, baseline, rate_column("disagree", "Disagree", GREY)]
    tables["dependence"] = pivot(
        table(
            "dependence", "The words that the picture affects", caption, "Words", columns=columns
        ),
        records("dependence"),
        lambda r: (r["label"], _WORDS[r["group"]]),
    )
    tables["word_terms"] = pivot(
        table(
            "word_terms",
            "Signed values" if is_signed else "The text so far",
            "How much each partition raises a word's log-probability."
            if is_signed
            else "The share of a word's weight that lies on the words before it, not on the input.",
            "Words",
            columns=[*signed, rate_column("prefix", "Share of the text so far", GREY)],
        ),
        records("shares", group=GROUPS[1:]),
        lambda r: (r["label"], _WORDS[r["group"]]),
    )
    tables["sinks"] = pivot(
        table(
            "sinks",
            "Sinks",
            f"The part of each partition's share that lies on positions which get over {SINK} "
            "times their partition's mean under a neutral request, whatever the object.",
            "Words",
            columns=source.share_columns("sinks", "Part on sinks"),
        ),
        records("shares", group=GROUPS[1:]),
        lambda r: (r["label"], _WORDS[r["group"]]),
    )
    tables["layers"] = pivot(
        table("layers", "Layers", "Each layer alone.", "Side", "Layer", columns=shares),
        records("layers"),
        lambda r: (r["label"], GROUP_NAMES[r["side"]], r["layer"]),
    )
    tables["heads"] = pivot(
        table("heads", "Heads", "Each head alone.", "Side", "Layer", "Head", columns=shares),
        records("heads"),
        lambda r: (r["label"], GROUP_NAMES[r["side"]], r["layer"], r["head"]),
    )

    part = "Part of a word's context share that falls on {}, beside the part of the area covered."
    for by, regions, what in (
        ("kind", KINDS, "distractors (the target's category), other objects and background"),
        ("position", POSITIONS, "objects at each position relative to the target"),
    ):
        columns = [rate_column(region, region, _BLUE) for region in regions]
        title = "Context objects" + ("" if by == "kind" else f" by {by}")
        empty = table(f"context_{by}", title, part.format(what), "Words", columns=columns)
        tables[f"context_{by}"] = pivot(
            replace(empty, chance_name="area"),
            records("context_objects", by=by),
            lambda r: (r["label"], _WORDS[r["group"]]),
            column="region",
        )
    empty = table(
        "context_category",
        "Context objects by category",
        part.format("each of the commonest categories, where it is in view"),
        "Category",
        columns=[rate_column(group, _WORDS[group], _BLUE) for group in GROUPS[1:]],
    )
    tables["context_category"] = pivot(
        replace(empty, chance_name="area"),
        records("context_objects", by="category"),
        lambda r: (r["label"], r["region"]),
        column="group",
    )

    for name, kind, title, columns in (
        ("intervention_shares", "value", "Shares under each condition", shares),
        ("intervention_shifts", "change", "Shift of the shares", unbarred(shares, signed=True)),
    ):
        caption = f"{title}." if kind == "value" else "Shares under a condition less those without."
        caption += " A hidden partition has no share, and Δ needs both target and context."
        tables[name] = pivot(
            table(name, title, caption, "Intervention", "Side", columns=columns),
            records("interventions", kind=kind),
            lambda r: (r["label"], r["intervention"], GROUP_NAMES[r["group"]]),
        )

    norms = [] if is_signed else source.share_columns("norm", "α-norm")
    caption = "Differences between runs, paired on the objects that they share."
    columns = unbarred([*source.share_columns(), *norms, DELTA], signed=True)
    empty = table("differences", "Differences in shares", caption, "Samples", columns=columns)
    tables["differences"] = pivot(
        empty,
        [
            record
            for record in records("differences", group=(*GROUPS, NOUN_CONTRAST))
            if record["group"] in SIDES or record["measure"] == "delta"
        ],
        lambda r: (_pair_name(r), GROUP_NAMES[r["group"]]),
    )
    return tables


def common_tables(source: Source) -> dict[str, Table]:
    """Those that belong to no single method."""
    agreement = Table(
        "agreement",
        "Agreement with Shapley values",
        "For each word: Spearman's ρ between a method's shares and Shapley's; whether both put the "
        "same partition first; and how often, and by how much, hiding the method's first partition "
        "lowers the word's log-probability more than hiding another (a guess: half the time, "
        "by nothing). "
        "“Constant” is what the best single ranking for all words gets.",
        ("Run", "Method"),
        [
            Column("rank_correlation", "Rank correlation", signed=True, colour=GREY),
            rate_column("same_top", "Same first", GREY),
            rate_column("hiding_wins", "Hiding it hurts more", GREY),
            Column("hiding_margin", "By (nats)", signed=True),
        ],
        chance_name="constant",
    )
    outcomes = [
        *(column for column in SCORES if column.key in ("bleu1", "cider")),
        ACCURACY,
        Column("log_prob", "Log-probability"),
        rate_column("same_expression", "Same expression"),
    ]
    changes = [
        replace(c, key=f"{c.key}_change", group="Change", signed=True) for c in outcomes[1:4]
    ]
    interventions = Table(
        "interventions",
        "Quality under each condition",
        "The same referents under another condition, here called an intervention; “none” is the "
        "run itself. Changes are paired.",
        ("Run", "Intervention"),
        outcomes + changes,
    )
    outcome_records = [
        record | {"measure": record["measure"] + ("" if record["kind"] == "value" else "_change")}
        for record in source.records("interventions", method=None)
    ]
    differences = Table(
        "differences_quality",
        "Differences in quality",
        "Paired differences between runs on the same referents, over all their splits.",
        ("Run",),
        unbarred([*SCORES, ACCURACY], signed=True),
    )
    return {
        **listener_tables(source),
        "object_effects": _object_effects(source),
        "faithfulness": _faithfulness(source),
        "agreement": pivot(
            agreement, source.records("agreement"), lambda r: (r["label"], r["method"])
        ),
        "interventions": pivot(
            interventions, outcome_records, lambda r: (r["label"], r["intervention"])
        ),
        "differences_quality": pivot(
            differences, source.records("differences", method=None), lambda r: (_pair_name(r),)
        ),
    }


def _object_effects(source: Source) -> Table:
    table = Table(
        "object_effects",
        "What the other objects do",
        "How far an expression's log-probability falls, in nats, when one of the picture's other "
        "objects is repainted. Its control is that shape repainted elsewhere, where it fits. An "
        "object is named where a word for its category occurs, other than for the target. "
        "Objects that lie mostly within the target's box are repainted there, and are in no row "
        "but their own.",
        ("Run", "By", "Objects"),
        [
            Column("effect", "Effect", signed=True),
            Column("controlled", "Where a control fits", signed=True),
            Column("beyond_control", "Beyond the control", signed=True),
            count_column("Cases"),
        ],
        chance_name="control",
    )
    records = source.records("object_effects")
    return pivot(table, records, lambda r: (r["label"], r["group"], r["objects"]))


def _faithfulness(source: Source) -> Table:
    table = Table(
        "faithfulness",
        "Faithfulness of the maps",
        "How much further a word's log-probability falls, in nats, without the cells that its map "
        "puts first than without as many random cells of the same partitions.",
        ("Run", "Method"),
        [Column(group, _WORDS[group], signed=True) for group in GROUPS[1:]],
    )
    records = source.records("faithfulness")
    return pivot(table, records, lambda r: (r["label"], r["method"]), column="group")


def _pair_name(record: Record) -> str:
    shared = record["shared_objects"]
    note = f"{shared:,} objects" if shared else "unpaired"
    return f"{record['label']} − {record['against']} ({note})"
