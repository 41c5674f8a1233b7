"""The report's tables for `--by`. summary.json has every other statistic of each part."""

import re

from modeling_reg.analysis.allocation import GROUPS
from modeling_reg.analysis.summary import FINDINGS
from modeling_reg.attribution.methods import METHODS
from modeling_reg.report.finding_tables import divided_findings
from modeling_reg.report.listener_tables import ACCURACY
from modeling_reg.report.pivot import DELTA, GROUP_NAMES, SCORES, Source, count_column, pivot
from modeling_reg.report.table import Table


def divided_tables(source: Source) -> dict[str, Table]:
    """Under their files' names, which all begin with `by_`."""
    found: dict[str, Table] = {}
    for number, by in enumerate(dict.fromkeys(own["by"] for own in source.tables["by"])):
        stem = "by_" + re.sub(r"[^a-z0-9]+", "_", by.lower())[:40]
        stem += f"_{number}" * (f"{stem}_findings" in found)
        found |= {table.name: table for table in _tables(source, by, stem)}
    return found


def _tables(source: Source, by: str, stem: str) -> list[Table]:
    own = Source({}, source.partitions)
    for record in source.records("by", by=by):
        own.tables.setdefault(record["table"], []).append(record)
    shares = Table(
        f"{stem}_shares",
        f"Shares by {by}",
        "Mean shares and Δ in each part.",
        ("Run", "Method", "Of", "Part"),
        [
            *source.share_columns(),
            *source.share_columns("norm", "α-norm"),
            DELTA,
            count_column("Samples"),
        ],
    )
    records = [record for record in own.tables.get("shares", []) if record["group"] in GROUPS]
    records = [r for r in records if not (METHODS[r["method"]].signed and "norm_" in r["measure"])]
    labels = list(dict.fromkeys(record["label"] for record in records))
    records.sort(key=lambda r: (labels.index(r["label"]), r["method"], GROUPS.index(r["group"])))
    scores = Table(
        f"{stem}_quality",
        f"Quality by {by}",
        "CIDEr's word weights stay those of the whole split.",
        ("Run", "Part"),
        [*SCORES, ACCURACY, count_column("Referents")],
    )
    heard = [
        r | {"measure": ACCURACY.key}
        for r in own.tables.get("listener", [])
        if r["measure"] == "accuracy"
    ]
    return [
        divided_findings(f"{stem}_findings", by, own.tables.get(FINDINGS, [])),
        pivot(
            shares, records, lambda r: (r["label"], r["method"], GROUP_NAMES[r["group"]], r["part"])
        ),
        pivot(scores, own.tables.get("quality", []) + heard, lambda r: (r["label"], r["part"])),
    ]
