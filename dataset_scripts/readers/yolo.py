"""YOLO's label folders: a text file for each image, a line for each box."""

import os
from collections.abc import Iterator
from pathlib import Path

from dataset_scripts.readers import cells
from dataset_scripts.readers.text import errors_named, open_text
from dataset_scripts.readers.yolo_layout import Layout
from dataset_scripts.records import Record, Source
from modeling_reg.model.errors import InputError


def yolo_source(layout: Layout, name: str) -> Source:
    classes, has_keypoints = layout.settings.classes, "kpt_shape" in layout.settings.content
    names = set(classes.values())

    def read() -> Iterator[Record]:
        for split, file in layout.labels:
            for record in _file_records(layout.root, file, split, classes, has_keypoints):
                if classes and record.category not in names:
                    source.warn(f"The class {record.category} has no name, and keeps its number.")
                yield record

    splits, files = zip(*layout.labels, strict=True)
    source = Source(
        name,
        files,
        read,
        variant=repr((str(layout.root), splits, classes, has_keypoints)),
        other_files=layout.other_files,
        lists_all_objects=True,
    )
    return source


def _file_records(
    root: Path, file: Path, split: str | None, classes: dict[str, str], has_keypoints: bool
) -> Iterator[Record]:
    relative = Path(os.path.relpath(file, root))
    # The image has the label's path with `images` for `labels`, or lies beside the label.
    folder, image = root, relative
    for parent in file.parents:
        if parent.name == "labels" and parent.with_name("images").is_dir():
            folder, image = parent.with_name("images"), file.relative_to(parent)
            break
    with errors_named(file), open_text(file) as text:
        for number, line in enumerate(text, 1):
            if not (values := line.partition("#")[0].split()):
                continue
            record = Record(f"{relative.as_posix()}, line {number}", split, folder=str(folder))
            record.image, record.box_format = image.with_suffix("").as_posix(), "cxcywh-norm"
            class_id = cells.whole_number(values[0])
            record.category = classes.get(str(class_id), values[0])
            try:
                record.box = _box(values[1:], has_keypoints)
            except InputError as error:
                record.problem = str(error)
            yield record


def _box(values: list[str], has_keypoints: bool) -> list[float]:
    numbers = [cells.number(value.replace(",", ".")) for value in values]
    if len(numbers) in (4, 5) or (has_keypoints and len(numbers) > 4):  # a fifth is a confidence
        return numbers[:4]
    if len(numbers) < 4 or len(numbers) % 2:
        raise InputError(f"It has {len(numbers) + 1} values. Write: class cx cy w h.")
    xs, ys = numbers[::2], numbers[1::2]  # an outline, or a turned box
    left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
