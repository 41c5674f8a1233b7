"""The tables that go beyond the paper: words, layers, objects, agreement, differences between
runs, naming, the listener, and `--by`. summary.json has every other statistic of a part of `--by`.
"""

import re
from dataclasses import replace

from modeling_reg.analysis.context_objects import KINDS, POSITIONS
from modeling_reg.analysis.folder import INTERACTIONS, POOLED, SIDES
from modeling_reg.analysis.quality import MEASURES
from modeling_reg.analysis.shares import GROUPS, NOUN_CONTRAST
from modeling_reg.analysis.statistic import SummaryRecord
from modeling_reg.analysis.summary import FINDINGS
from modeling_reg.attribution.measures import NEGLIGIBLE
from modeling_reg.attribution.methods import METHODS
from modeling_reg.attribution.sinks import SINK
from modeling_reg.report.comparison_tables import (
    condition_score_tables,
    condition_share_tables,
    contrast_tables,
)
from modeling_reg.report.finding_tables import breakdown_findings
from modeling_reg.report.maps import partition_colours
from modeling_reg.report.table import (
    ACCURACY,
    DELTA,
    GREY,
    GROUP_NAMES,
    ITEMS,
    NAMING_SCORES,
    SCORES,
    UNAFFECTED,
    WORD_NAMES,
    Column,
    SummaryTables,
    Table,
    count_column,
    pivot,
    rate_column,
    unbarred,
)

_BLUE = partition_colours(["context"])["context"]

MOST_PARTITIONS, MOST_PAIRS = 20, 10  # on the page, in their own tables


def method_tables(stats: SummaryTables, method: str) -> dict[str, Table]:
    shares, words = [*stats.share_columns(), DELTA], count_column("Words")

    def table(name: str, title: str, caption: str, *names: str, columns: list[Column]) -> Table:
        caption = f"{caption} Method: {method}."
        return Table(f"{name}_{method}", title, caption, ("Run", *names), columns)

    def records(name: str, **equal: object) -> list[SummaryRecord]:
        return stats.records(name, method=method, split=POOLED, **equal)

    tables = {}
    for name, title, heading in (
        ("word_classes", "Word classes", "Class"),
        ("parts_of_speech", "Parts of speech", "Tag"),
    ):
        caption = f"The decoder's shares for the words of each {heading.lower()}."
        empty = table(name, title, caption, heading, columns=[*shares, words])
        tables[name] = pivot(empty, records(name), lambda r: (r["label"], r["group"]))

    is_signed = METHODS[method].signed
    signed = stats.signed_columns()
    caption = (
        f"A word whose signed values come to under {NEGLIGIBLE} nats is hardly affected, and their "
        "proportions are noise. The other columns are of the remaining words. The baseline is the "
        "rest of the log-probability. The measures disagree where a word depended most on one "
        "partition, and the model looked most at another."
    )
    baseline = Column("baseline", "Baseline (nats)", signed=True)
    columns = [UNAFFECTED, *shares, *signed, baseline, rate_column("disagree", "Disagree", GREY)]
    cause = "picture affects" if stats.has_paper_partitions else "partitions affect"
    tables["dependence"] = pivot(
        table("dependence", f"The words that the {cause}", caption, "Words", columns=columns),
        records("dependence"),
        lambda r: (r["label"], WORD_NAMES[r["group"]]),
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
        lambda r: (r["label"], WORD_NAMES[r["group"]]),
    )
    tables["sinks"] = pivot(
        table(
            "sinks",
            "Sinks",
            f"The part of each partition's share that lies on positions which get over {SINK} "
            "times their partition's mean under a neutral request, whatever the object.",
            "Words",
            columns=stats.share_columns("sinks", "Part on sinks"),
        ),
        records("shares", group=GROUPS[1:]),
        lambda r: (r["label"], WORD_NAMES[r["group"]]),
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
            lambda r: (r["label"], WORD_NAMES[r["group"]]),
            column="region",
        )
    empty = table(
        "context_category",
        "Context objects by category",
        part.format("each of the commonest categories, where it is in view"),
        "Category",
        columns=[rate_column(group, WORD_NAMES[group], _BLUE) for group in GROUPS[1:]],
    )
    tables["context_category"] = pivot(
        replace(empty, chance_name="area"),
        records("context_objects", by="category"),
        lambda r: (r["label"], r["region"]),
        column="group",
    )

    tables |= condition_share_tables(stats, method)

    norms = [] if is_signed else stats.share_columns("norm", "α-norm")
    caption = "Differences between runs, paired on the objects that they share."
    columns = unbarred([*stats.share_columns(), *norms, DELTA], signed=True)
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
    return tables | {"interactions": _interactions(stats, method)}


def partition_tables(stats: SummaryTables, method: str) -> dict[str, Table]:
    """The items' own partitions, where the paper's have its Tables 2 and 5."""
    columns = stats.share_columns()
    caption = "Each mean is over the words of the items that have that partition. "
    if METHODS[method].signed:
        errors = stats.share_columns("error", "Sampling error")
        columns += [*stats.signed_columns(), *unbarred(errors, rate=None)]
        caption += "A share is of the sizes of a word's signed values, and every word counts alike."
        if stats.records("shares", measure=tuple(f"error_{name}" for name in stats.partitions)):
            caption += (
                " The sampling error is the mean standard error of the values that were sampled."
            )
    else:
        columns += stats.share_columns("norm", "α-norm")
        caption += "α-norm allows for a partition's size."
    caption += f" Method: {method}."
    records = stats.records("shares", method=method, group=GROUPS)
    records.sort(key=lambda record: record["group"] != "decoder")
    splits = {record["split"] for record in records} - {POOLED}
    pooled = Table(f"partitions_{method}", "The partitions", caption, ("Run", "Of"), columns)
    by_split = Table(
        f"partitions_by_split_{method}", "By split", caption, ("Run", "Split", "Side"), columns
    )
    by_role = replace(pooled, name=f"partitions_by_role_{method}", title="Nouns and the encoder")
    of_pool = [record for record in records if record["split"] == POOLED]
    return {
        "partitions": pivot(
            replace(pooled, name_headings=("Run",), most_rows=MOST_PARTITIONS),
            [record for record in of_pool if record["group"] == "decoder"],
            lambda r: (r["label"],),
        ),
        "partitions_by_role": pivot(
            by_role,
            [record for record in of_pool if record["group"] != "decoder"],
            lambda r: (r["label"], GROUP_NAMES[r["group"]]),
        ),
        "partitions_by_split": pivot(
            by_split,
            [
                r
                for r in records
                if len(splits) > 1 and r["split"] in splits and r["group"] in SIDES
            ],
            lambda r: (r["label"], r["split"], GROUP_NAMES[r["group"]]),
        ),
    }


def _interactions(stats: SummaryTables, method: str) -> Table:
    records = stats.records(INTERACTIONS, method=method) if INTERACTIONS in stats.tables else []
    caption = (
        "What two partitions add together beyond what each adds alone, in nats, for the pairs "
        "that several items have. Where both speak for a word, below zero means that either would "
        "do, and above zero that both are needed. The size disregards the sign."
    )
    if any(record["estimate"] == "sampled" for record in records):
        caption += (
            " Among many partitions a pair is measured only where both have large values, so a "
            "“sampled” mean is of those items alone, and likely larger than that of all."
        )
    columns = [Column("interaction", "Interaction", signed=True), Column("strength", "Size")]
    table = Table(
        f"interactions_{method}",
        "Interactions",
        caption,
        ("Run", "First", "Second", "Estimate"),
        [*columns, ITEMS, count_column("Words")],
        most_rows=MOST_PAIRS,
    )

    def names(record: SummaryRecord) -> tuple[str, ...]:
        return tuple(record[key] for key in ("label", "first", "second", "estimate"))

    sums = {names(r): r["value"] * r["samples"] for r in records if r["measure"] == "strength"}
    labels = list(dict.fromkeys(record["label"] for record in records))
    records.sort(key=lambda record: (labels.index(record["label"]), -sums[names(record)]))
    return pivot(table, records, names)


def common_tables(stats: SummaryTables) -> dict[str, Table]:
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
    differences = Table(
        "differences_quality",
        "Differences in quality",
        "Paired differences between runs on the same referents, over all their splits.",
        ("Run",),
        unbarred([*SCORES, ACCURACY, *NAMING_SCORES], signed=True),
    )
    return {
        **listener_tables(stats),
        "object_effects": _object_effects(stats),
        "faithfulness": _faithfulness(stats),
        "agreement": pivot(
            agreement, stats.records("agreement"), lambda r: (r["label"], r["method"])
        ),
        **condition_score_tables(stats),
        "differences_quality": pivot(
            differences, stats.records("differences", method=None), lambda r: (_pair_name(r),)
        ),
    }


def _object_effects(stats: SummaryTables) -> Table:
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
    records = stats.records("object_effects")
    return pivot(table, records, lambda r: (r["label"], r["group"], r["objects"]))


def _faithfulness(stats: SummaryTables) -> Table:
    table = Table(
        "faithfulness",
        "Faithfulness of the maps",
        "How much further a word's log-probability falls, in nats, without the cells that its map "
        "puts first than without as many random cells of the same partitions.",
        ("Run", "Method"),
        [Column(group, WORD_NAMES[group], signed=True) for group in GROUPS[1:]],
    )
    records = stats.records("faithfulness")
    return pivot(table, records, lambda r: (r["label"], r["method"]), column="group")


def _pair_name(record: SummaryRecord) -> str:
    shared = record["shared_objects"]
    note = f"{shared:,} objects" if shared else "unpaired"
    return f"{record['label']} − {record['against']} ({note})"


def listener_tables(stats: SummaryTables) -> dict[str, Table]:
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
    naming = Table(
        "naming",
        "Naming",
        "The percentage of expressions whose referring phrase names the target's kind; that name "
        "another object of the picture in its place; and that name a thing which is not in the "
        "picture. Each is of the expressions for which it can be told.",
        ("Run", "Split"),
        [*NAMING_SCORES, count_column("Referents")],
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
            table,
            _splits_then_pooled(stats.records(table.name)),
            lambda r: (r["label"], r["split"]),
        )
        for table in (listener, naming, variety)
    }


def _splits_then_pooled(records: list[SummaryRecord]) -> list[SummaryRecord]:
    """Each label's splits, and then their pool if it has several."""
    ordered = []
    for label in dict.fromkeys(record["label"] for record in records):
        of_label = [record for record in records if record["label"] == label]
        ordered += [record for record in of_label if record["split"] != POOLED]
        if len({record["split"] for record in of_label}) > 2:
            ordered += [record for record in of_label if record["split"] == POOLED]
    return ordered


def breakdown_tables(stats: SummaryTables) -> dict[str, dict[str, Table]]:
    """For each name of `--by`, its tables under their files' names. The findings are the first."""
    tables: dict[str, dict[str, Table]] = {}
    stems = set()
    for number, by in enumerate(dict.fromkeys(record["by"] for record in stats.tables["by"])):
        stem = "by_" + re.sub(r"[^a-z0-9]+", "_", by.lower())[:40]
        stem += f"_{number}" * (stem in stems)
        stems.add(stem)
        tables[by] = {table.name: table for table in _breakdown(stats, by, stem)}
    return tables


def _breakdown(stats: SummaryTables, by: str, stem: str) -> list[Table]:
    part_stats = SummaryTables({}, stats.partitions)
    for record in stats.records("by", by=by):
        part_stats.tables.setdefault(record["table"], []).append(record)
    shares = Table(
        f"{stem}_shares",
        f"Shares by {by}",
        f"Mean shares{' and Δ' * stats.has_paper_partitions} in each part.",
        ("Run", "Method", "Of", "Part"),
        [
            *stats.share_columns(),
            *stats.share_columns("norm", "α-norm"),
            DELTA,
            count_column("Samples"),
        ],
    )
    records = [
        record for record in part_stats.tables.get("shares", []) if record["group"] in GROUPS
    ]
    records = [
        r for r in records if not (METHODS[r["method"]].signed and r["measure"].startswith("norm_"))
    ]
    labels = list(dict.fromkeys(record["label"] for record in records))
    records.sort(key=lambda r: (labels.index(r["label"]), r["method"], GROUPS.index(r["group"])))
    scores = Table(
        f"{stem}_quality",
        f"Quality by {by}",
        "CIDEr's word weights stay those of the whole split.",
        ("Run", "Part"),
        [*SCORES, ACCURACY, *NAMING_SCORES, count_column("Referents")],
    )
    accuracies = [
        r | {"measure": ACCURACY.key}
        for r in part_stats.tables.get("listener", [])
        if r["measure"] == "accuracy"
    ]
    return [
        breakdown_findings(f"{stem}_findings", by, part_stats.tables.get(FINDINGS, [])),
        pivot(
            shares, records, lambda r: (r["label"], r["method"], GROUP_NAMES[r["group"]], r["part"])
        ),
        pivot(
            scores,
            part_stats.tables.get("quality", []) + accuracies + part_stats.tables.get("naming", []),
            lambda r: (r["label"], r["part"]),
        ),
        *contrast_tables(stats, by, stem),
    ]
