"""What the user is told of a source once it is read: its counts, warnings and bad rows."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from dataset_scripts.distractors import MOST_OBJECTS
from dataset_scripts.records import counted
from dataset_scripts.store.box_format import FormatChoice
from dataset_scripts.store.builder import SplitReport
from dataset_scripts.store.stage import Stage
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError

_LISTED = 10  # bad rows that are named on the console
# What differs between two messages of one cause: values, numbers and the names of files.
_PARTICULAR = re.compile(r"""\[.*\]|\{.*\}|'[^']*'|"[^"]*"|\S*[\d/]\S*|\S+\.\w+|\b[xy]\b""")


def refuse_bad_rows(stage: Stage, reports: dict[str, SplitReport], skip_bad: bool) -> list[str]:
    """The warning that they were skipped, if there are any and that is allowed."""
    name = stage.source.name
    lines = [
        line for split in reports for line in (*stage.problems(split), *reports[split].problems)
    ]
    problems = list(dict.fromkeys(lines))
    if not problems:
        return []
    count = counted(len(problems), "bad row")
    listing = "".join(f"\n  {line}" for line in problems[:_LISTED])
    if len(problems) > _LISTED:
        file = stage.folder / f"bad-rows-{digest(problems)}.txt"
        file.write_text("\n".join(problems) + "\n", encoding="utf-8")
        listing += f"\n  ... and {len(problems) - _LISTED:,} more; all are listed in {file}"
    if example := _prevailing_problem(stage, reports):
        raise InputError(
            f"{name} has {count}:{listing}\nMost rows are bad for one cause, as in {example}\n"
            "The others may be misread too, so --skip-bad does not go on with them."
        )
    if not skip_bad:
        raise InputError(
            f"{name} has {count}:{listing}\nMend, or pass --skip-bad to go on without."
        )
    return [f"skipped {count} of {name}:{listing}"]


def _prevailing_problem(stage: Stage, reports: dict[str, SplitReport]) -> str | None:
    """Lost images do not count: with a part of a dataset's images, the rest is read rightly."""
    # Apart, since all rows were read, but only those within --limit were checked.
    unread = list(dict.fromkeys(line for split in reports for line in stage.problems(split)))
    refused = [line for report in reports.values() for line in report.causes]
    for problems, others in (
        (unread, sum(map(stage.count_sound_records, reports))),
        (refused, sum(report.referents for report in reports.values())),
    ):
        by_cause = defaultdict(list)
        for line in problems:
            by_cause[_PARTICULAR.sub("", line.partition(": ")[2])].append(line)
        most = max(by_cause.values(), key=len, default=[])
        if len(most) > max(1, (len(problems) + others) / 2):
            return most[0]
    return None


def left_out(stage: Stage) -> str:
    return ", ".join(counted(number, what) for what, number in stage.facts.left_out.items())


def overview_of(
    stage: Stage, reports: dict[str, SplitReport], choice: FormatChoice
) -> tuple[str, list[str]]:
    """The overview, and the warnings."""
    name, facts = stage.source.name, stage.facts
    scheme = f" (split by {stage.source.split_by})" if stage.source.split_by else ""
    kind = f" ({facts.kind})" if facts.kind else ""
    boxes = f", with boxes as {choice.box_format} ({choice.reason})"
    lines = [f"Read {name}{scheme}{kind}{boxes * bool(facts.has_boxes or facts.partition_boxes)}."]
    row = "item" if facts.has_queries else "referent"
    for split, report in reports.items():
        counts = f"{counted(report.referents, row)}, {counted(report.sentences, 'sentence')}"
        bare = (
            f", {report.without_sentences:,} without sentences" if report.without_sentences else ""
        )
        lines.append(f"  {split}: {counts}{bare}")
    if facts.crowds:
        lines.append(f"  Crowd boxes left out: {facts.crowds:,}")
    warnings = [f"left out of {name}: {left_out(stage)}."] if facts.left_out else []
    if cut := facts.objects_cut + sum(report.objects_cut for report in reports.values()):
        warnings.append(
            f"{counted(cut, 'referent')} of {name} share an image with more than "
            f"{MOST_OBJECTS} others. Their `objects`, and so their distractors, are the nearest "
            f"{MOST_OBJECTS}, those of their own category first."
        )
    rotated = list(dict.fromkeys(path for report in reports.values() for path in report.rotated))
    if rotated and (facts.kind or not facts.fixed_format):  # else this package wrote the boxes
        warnings.append(
            f"{counted(len(rotated), 'picture')} of {name} {'have' if rotated[1:] else 'has'} an "
            f"EXIF rotation, such as {rotated[0]}, and the annotations do not tell whether their "
            "tool applied it. The boxes are read on the upright picture; `refexp preview` shows "
            "whether they lie right."
        )
    return "\n".join(lines), [
        *warnings,
        *_segmentation_warnings(name, reports.values()),
        *facts.warnings,
    ]


def _segmentation_warnings(name: str, reports: Collection[SplitReport]) -> Iterator[str]:
    if malformed := sum(report.segmentation_faults.get("malformed", 0) for report in reports):
        example = next(
            report.segmentation_example for report in reports if report.segmentation_example
        )
        count = counted(malformed, "malformed segmentation")
        yield f"left out {count} of {name}, such as that of {example}"
    if unnamed := sum(report.segmentation_faults.get("unnamed", 0) for report in reports):
        yield (
            f"left out {counted(unnamed, 'segmentation')} of {name} for want of an ann_id that "
            "tells the object from the others. Give the referent and each of its `objects` one."
        )
