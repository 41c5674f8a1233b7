"""What the terminal says when a report is written."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dataset_scripts.records import counted
from modeling_reg.analysis.comparison import name_runs
from modeling_reg.analysis.folder import PAGE, POOLED, Groups
from modeling_reg.analysis.robustness import with_other_orders
from modeling_reg.report.breakdowns import breakdown_sentences
from modeling_reg.report.highlights import highlights, is_small_sample, misnamed_note
from modeling_reg.report.narrative import PARTITION_MEANINGS, share_summaries
from modeling_reg.report.pictures import saved_thumbnails
from modeling_reg.report.remarks import listed, nats, percent, printable
from modeling_reg.report.table import SummaryTables
from modeling_reg.report.verdicts import finding_summaries

logger = logging.getLogger(__name__)

_NATS = "Nats say how much a part adds to a word's log-probability."
_DELTA = (
    "Δ is the target's lead over the context, from −1 (all context) to +1 (all target). In "
    "brackets is the 95% interval."
)


def outcome_lines(groups: Groups, summary: Mapping[str, Any]) -> list[str]:
    """Reads the runs' folders, which must therefore still be in their place."""
    groups = with_other_orders(groups)
    stats, first = SummaryTables.of(summary, groups), name_runs(groups)[0]
    lines = []
    if len(groups) == 1:
        referents = first.run.referents
        what = counted(len(referents), "boxed object" if stats.has_paper_partitions else "item")
        where = counted(referents["image_id"].nunique(), "photograph")
        lines.append(f"The model saw {what} (“referents”) in {where}.")
    if stats.has_paper_partitions:
        meanings = (
            f"the {name}" + f" ({PARTITION_MEANINGS.get(name)})" * (name in PARTITION_MEANINGS)
            for name in stats.partitions
        )
        lines.append(f"The parts of the input are {listed(meanings)}.")
    if "shapley" in first.run.methods:
        lines.append(_NATS)
    if is_small_sample(groups):
        pictured = set(first.objects[list(saved_thumbnails(first.run))])
        chosen = highlights(first, pictured)
        lines += [line for word in chosen for line in (f"{word.title}:", f"  {word.text}")]
        lines += _mean_shares(stats) if len(groups) > 1 or not chosen else []
        lines += filter(None, [misnamed_note(first.run)])
    else:
        lines += [*_mean_shares(stats), *_findings(groups, stats, summary)]
    lines += _conditions(stats, is_joined=len(groups) > 1)
    for by in dict.fromkeys(record["by"] for record in stats.tables["by"]):
        lines += breakdown_sentences(stats, by)
    reasons = dict.fromkeys(f["reason"] for f in summary["findings"] if "reason" in f)
    return lines + [f"Why a finding is not testable: {reason}" for reason in reasons]


def _mean_shares(stats: SummaryTables) -> Iterator[str]:
    summaries = share_summaries(stats)
    yield "Percentages are each part's share in a word, and “chance” is an even spread."
    for mean_word in summaries:
        lines = [f"{measure['heading']}: {measure['text']}" for measure in mean_word["measures"]]
        for line in filter(None, [*lines, mean_word["disagreement"]]):
            yield f"{mean_word['label']}: " * (len(summaries) > 1) + line


def _conditions(stats: SummaryTables, is_joined: bool) -> Iterator[str]:
    """Each against the run itself, on the referents that it was run on."""
    values: dict[tuple[str, str], dict[tuple[str, str], float]] = {}
    for record in stats.records("interventions", split=POOLED, method=None):
        if record["value"] is not None:
            measures = values.setdefault((record["label"], record["intervention"]), {})
            measures[record["kind"], record["measure"]] = record["value"]
    for (label, condition), measures in values.items():
        effects = []
        if ("change", "same_expression") in measures:
            same = percent(measures["value", "same_expression"])
            effects.append(f"{same} of the expressions stay the same")
        if (change := measures.get(("change", "naming"))) is not None:
            right = measures["value", "naming"]
            effects.append(f"{right:.0f}% have the right name ({change:+z.0f} points)")
        if (change := measures.get(("change", "log_prob"))) is not None:
            effects.append(f"the log-probability changes by {nats(change)} nats")
        if effects:
            yield f"{label}: " * is_joined + f"Under “{condition}”, {listed(effects)}."


def _findings(groups: Groups, stats: SummaryTables, summary: Mapping[str, Any]) -> Iterator[str]:
    findings = [f for f in finding_summaries(groups, stats, summary["findings"]) if f["results"]]
    if findings:
        yield f"Do the findings of Schüz and Zarrieß (2023) hold here? {_DELTA}"
    for finding in findings:
        yield finding["question"]
        for result in finding["results"]:
            who = f"{result['who']}: " * bool(result["who"])
            yield f"  {who}{result['answer']}. {result['basis']} {result['notes']}".rstrip()


def log_outcome(lines: Sequence[str], warnings: Sequence[str], folder: Path) -> None:
    for line in lines:
        logger.info(printable(line))
    for warning in warnings:
        logger.warning(warning)
    logger.info(f"The report is {folder / PAGE}")
