"""What `--by` shows, in sentences: how the parts differ, and what can be concluded for which."""

from collections.abc import Iterator, Sequence

from dataset_scripts.records import counted
from modeling_reg.analysis import bootstrap
from modeling_reg.analysis.breakdown import MISSING, RARER
from modeling_reg.analysis.findings import FEWEST_IMAGES, TOO_FEW
from modeling_reg.analysis.statistic import SummaryRecord
from modeling_reg.analysis.summary import FINDINGS
from modeling_reg.attribution.methods import leading
from modeling_reg.report.narrative import measure_name
from modeling_reg.report.remarks import listed, percent, printable
from modeling_reg.report.table import SummaryTables
from modeling_reg.report.verdicts import QUESTIONS, answer

PARTS_NAMED, LONGEST_NAME = 6, 40


def breakdown_sentences(stats: SummaryTables, by: str) -> list[str]:
    """Of the words, under each label's first leading method. The tables have the rest."""
    records = stats.records("by", by=by)
    labels = list(dict.fromkeys(record["label"] for record in stats.tables["shares"]))
    sentences = []
    for label in labels:
        of_label = [record for record in records if record["label"] == label]
        shares = [r for r in of_label if r["table"] == "shares" and r["group"] == "decoder"]
        findings = [r for r in of_label if r["table"] == FINDINGS and r["side"] == "decoder"]
        for method in leading(record["method"] for record in shares)[:1]:
            measured = [record for record in shares if record["method"] == method]
            results = [
                *_range(measured, stats),
                *_verdicts([finding for finding in findings if finding["method"] == method]),
            ]
            results += [f"The measure is {measure_name(method)} ({method})."] * bool(results)
            text = " ".join([_sizes(measured, by, bool(findings)), *results])
            sentences.append(f"{label}: " * (len(labels) > 1) + text)
    return sentences


def _named(parts: Sequence[str]) -> str:
    names = [f"“{printable(part, LONGEST_NAME)}”" for part in parts[:PARTS_NAMED]]
    return listed(names + [f"{len(parts) - PARTS_NAMED} more"] * (len(parts) > PARTS_NAMED))


def _sizes(shares: Sequence[SummaryRecord], by: str, has_findings: bool) -> str:
    images: dict[str, int] = {}
    for record in shares:
        images[record["part"]] = max(images.get(record["part"], 0), record.get("images", 0))
    large = [part for part, count in images.items() if count >= FEWEST_IMAGES]
    text = f"Split by {printable(by, LONGEST_NAME)}, the data has {counted(len(images), 'part')}."
    if len(large) == len(images):
        return text
    who = f"Only {_named(large)} {'has' if len(large) == 1 else 'have'}" if large else "None has"
    aim = "a verdict" if has_findings else "a sound interval"
    return f"{text} {who} the {FEWEST_IMAGES} photographs that {aim} needs."


def _range(shares: Sequence[SummaryRecord], stats: SummaryTables) -> Iterator[str]:
    """Of the first partition's share, without the parts that are too small for an interval if two
    others remain.
    """
    name = stats.partitions[0]
    records = [r for r in shares if r["measure"] == f"share_{name}" and r["value"] is not None]
    proper = [record for record in records if record["part"] not in (RARER, MISSING)]
    large = [record for record in proper if record["images"] >= bootstrap.FEWEST_IMAGES]
    compared = next((chosen for chosen in (large, proper, records) if len(chosen) > 1), [])
    if not compared:
        return
    lowest, *_, highest = (
        f"{percent(r['value'])} for {_named([r['part']])} ({counted(r['images'], 'photograph')})"
        for r in sorted(compared, key=lambda record: record["value"])
    )
    among = f", among the parts with {bootstrap.FEWEST_IMAGES} photographs or more"
    share = f"{name}'s share" if stats.has_paper_partitions else f"share of {_named([name])}"
    is_narrowed = compared is large and len(large) < len(proper)
    yield f"The {share} in an average word runs from {lowest} to {highest}{among * is_narrowed}."
    if compared is not large:
        yield "Parts so small also differ by accident."


def _verdicts(findings: Sequence[SummaryRecord]) -> Iterator[str]:
    parts: dict[tuple[str, str | None], dict[str, list[str]]] = {}
    for finding in findings:
        if finding["verdict"] != TOO_FEW and "reason" not in finding:
            answers = parts.setdefault((finding["finding"], finding["against"]), {})
            answers.setdefault(answer(finding), []).append(finding["part"])
    for (name, against), answers in parts.items():
        texts = (f"For {_named(names)}: {text}." for text, names in answers.items())
        yield f"{QUESTIONS[name]}{f' (Against {against}.)' * bool(against)} {' '.join(texts)}"
