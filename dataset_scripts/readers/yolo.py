"""YOLO's label folders: a text file for each image, a line for each box."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dataset_scripts.boxes import fits
from dataset_scripts.readers import cells
from dataset_scripts.readers.text import errors_named, open_text
from dataset_scripts.readers.yolo_layout import Layout
from dataset_scripts.records import Record, Source
from modeling_reg.core.errors import InputError

_FORMAT = "cxcywh-norm"
_TRACK_ID = re.compile(r"[1-9]\d*")
_SURVEYED = 5_000  # lines
_OUTSIDE = 0.5  # of a side, by which the corner of a turned box may leave its picture


def yolo_source(layout: Layout, name: str) -> Source:
    classes = layout.settings.classes
    names = set(classes.values())

    def read() -> Iterator[Record]:
        form = _survey(layout, source)
        for split, file in layout.labels:
            for record in _file_records(layout.root, file, split, classes, form):
                if classes and record.category not in names:
                    source.warn(f"The class {record.category} has no name, and keeps its number.")
                yield record

    splits, files = zip(*layout.labels, strict=True)
    source = Source(
        name,
        files,
        read,
        variant=repr((str(layout.root), splits, classes, layout.settings.content)),
        other_files=layout.other_files,
        lists_all_objects=True,
        kind="YOLO",
    )
    return source


def _lines(file: Path) -> Iterator[tuple[int, list[str]]]:
    with errors_named(file), open_text(file) as text:
        for number, line in enumerate(text, 1):
            if values := line.partition("#")[0].split():
                yield number, values


class _Form(NamedTuple):
    """What a dataset's lines hold besides their box or outline."""

    has_keypoints: bool = False
    is_tracked: bool | None = False  # None where a last value of 1 may be an id or a coordinate
    outline_extras: int = 0  # 1 where a confidence follows each outline
    start: int = 0  # 1 where a confidence stands before each box


def _numbers(values: list[str], is_tracked: bool | None = False) -> list[float]:
    """Less the class, and the track id that Ultralytics writes last of all."""
    has_id = is_tracked and len(values) > 5 and _TRACK_ID.fullmatch(values[-1])
    return [cells.number(value.replace(",", ".")) for value in values[1 : -1 if has_id else None]]


def _survey(layout: Layout, source: Source) -> _Form:
    if "kpt_shape" in layout.settings.content:
        return _Form(has_keypoints=True)
    lines = (values for _, file in layout.labels for _, values in _lines(file) if len(values) > 5)
    longer = list(islice(lines, _SURVEYED))
    is_tracked, fives, outlines = _is_tracked(longer), [], []
    for values in longer:
        with suppress(InputError):
            numbers = _numbers(values, is_tracked)
            fives += [numbers] * (len(numbers) == 5)
            outlines += [numbers] * (len(numbers) > 5)
    lengths = {len(numbers) for numbers in outlines}
    is_said = layout.settings.content.get("task") in ("segment", "obb")
    if len(lengths) == 1 and not is_said and all(map(_could_be_pose, outlines)):
        raise InputError(
            f"The labels of {source.name} may be outlines, or boxes with keypoints. Give a YAML "
            "file as --data, with `task: segment` for outlines or `kpt_shape` for keypoints."
        )
    extras = sum(len(numbers) % 2 for numbers in outlines) * 2 > len(outlines)
    return _Form(False, is_tracked, extras, _box_start(fives, source))


def _is_tracked(lines: list[list[str]]) -> bool | None:
    """No fraction is a whole number above 1, but an outline can end on the picture's border."""
    ids = [values[-1] for values in lines if _TRACK_ID.fullmatch(values[-1])]
    if not ids or set(ids) != {"1"}:
        return bool(ids)
    if len(ids) * 2 <= len(lines):
        return False
    return True if len(ids) > 2 or max(map(len, lines)) <= 7 else None


def _box_start(fives: list[list[float]], source: Source) -> int:
    """Where the box starts among five numbers, one of which is a confidence."""
    last = sum(not fits((numbers[:4], None, None), _FORMAT) for numbers in fives)
    first = sum(not (fits((n[1:], None, None), _FORMAT) and n[0] <= 1) for n in fives)
    if first * 5 < last:
        source.warn("The boxes fit only with the confidence before them, and were read so.")
        return 1
    if fives and first <= last:
        source.format_doubt = (
            "the confidence may follow each box, as Ultralytics writes it, or stand before it. "
            f"Pass --box-format {_FORMAT} if it follows, and else move it to the end of each line."
        )
    return 0


def _could_be_pose(numbers: list[float]) -> bool:
    """Keypoints lie within their box. Those of a small outline do too, but fill little of it."""
    cx, cy, w, h, *rest = numbers
    if not fits((numbers[:4], None, None), _FORMAT):
        return False
    for step in (2, 3):  # without and with a visibility
        points = [(x, y) for x, y in zip(rest[::step], rest[1::step], strict=False) if x or y]
        is_turned_box = len(rest) in (4, 5) and 2 not in rest
        within = all(abs(x - cx) <= w / 2 and abs(y - cy) <= h / 2 for x, y in points)
        is_small = all(abs(x - cx) <= w / 4 and abs(y - cy) <= h / 4 for x, y in [(w, h), *points])
        if within and not is_small and not is_turned_box:
            return True
    return False


def _file_records(
    root: Path,
    file: Path,
    split: str | None,
    classes: dict[str, str],
    form: _Form,
) -> Iterator[Record]:
    relative = Path(os.path.relpath(file, root))
    # The image has the label's path with `images` for `labels`, or lies beside the label.
    folder, image = root, relative
    for parent in file.parents:
        if parent.name == "labels" and parent.with_name("images").is_dir():
            folder, image = parent.with_name("images"), file.relative_to(parent)
            break
    for number, values in _lines(file):
        record = Record(f"{relative.as_posix()}, line {number}", split, folder=str(folder))
        record.image, record.box_format = image.with_suffix("").as_posix(), _FORMAT
        class_id = cells.whole_number(values[0])
        record.category = classes.get(str(class_id), values[0])
        try:
            numbers = _numbers(values, form.is_tracked)
            if form.is_tracked is None and values[-1] == "1" and len(numbers) % 2 == 0:
                raise InputError(
                    "Its last value may be a track id or a coordinate. Remove the confidence and "
                    "the id, or write the coordinate as 1.0."
                )
            record.box = _box(numbers, form)
            if len(numbers) % 2 and not form.has_keypoints:
                place = 1 if form.start and len(numbers) == 5 else len(numbers)
                record.columns = {"confidence": values[place]}
            is_near = all(-_OUTSIDE <= value <= 1 + _OUTSIDE for value in numbers)
            record.is_derived = len(numbers) in (8, 9) and is_near and not form.has_keypoints
        except InputError as error:
            record.problem = str(error)
        yield record


def _box(numbers: list[float], form: _Form) -> list[float]:
    if len(numbers) == 4 or (form.has_keypoints and len(numbers) > 4):
        return numbers[:4]
    if len(numbers) == 5:
        return numbers[form.start : form.start + 4]
    if len(numbers) < 4 or len(numbers) % 2 != form.outline_extras:
        raise InputError(f"It has {len(numbers) + 1} values. Write: class cx cy w h.")
    numbers = numbers[: len(numbers) - form.outline_extras]
    xs, ys = numbers[::2], numbers[1::2]  # an outline, or a turned box
    left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
