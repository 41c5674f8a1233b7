"""YOLO's label folders: a text file for each image, a line for each box."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from dataset_scripts import cells
from dataset_scripts.records import Record, Source, usual_split
from dataset_scripts.tables import open_text
from modeling_reg.model.inputs import InputError

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt")
_NOT_LABELS = re.compile(r"(readme|licen[sc]e|notes)\b.*|(train|val|valid|test)\.txt", re.I)
_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-+\d.,e]+){4}")


def label_files(folder: Path) -> list[Path]:
    """Empty unless the folder holds YOLO labels."""
    for patterns in (("labels/**/*", "*/labels/**/*"), ("*", "*/*")):
        files = sorted(
            file
            for pattern in patterns
            for file in folder.glob(f"{pattern}.[tT][xX][tT]")
            if file.name not in _NAME_LISTS
            and not (file.name.startswith(".") or _NOT_LABELS.fullmatch(file.name))
        )
        if any(map(_starts_with_a_box, files)):
            return files
    return []


def _starts_with_a_box(file: Path) -> bool:
    with file.open("rb") as opened:
        return bool(_LINE.match(opened.read(200)))


def yolo_folder(folder: Path, files: list[Path], name: str) -> Source:
    within_labels = [parent.parent for parent in (folder, folder.parent) if parent.name == "labels"]
    places = [folder, folder / "labels", *within_labels, files[0].parent]
    lists = [
        file
        for place in dict.fromkeys(places)
        for file in (*sorted(place.glob("*.y*ml")), *(place / other for other in _NAME_LISTS))
        if file.is_file()
    ]

    def read() -> Iterator[Record]:
        settings = next(filter(None, map(_settings, lists)), {})
        names = settings.get("names", {})
        names = dict(enumerate(names)) if isinstance(names, list) else names
        classes = {str(number): str(label) for number, label in names.items()}
        for file in files:
            yield from _file_records(folder, file, classes, "kpt_shape" in settings)

    return Source(name, [*lists, *files], read, lists_all_objects=True)


def _settings(file: Path) -> dict[str, Any]:
    with open_text(file) as text:
        if file.name in _NAME_LISTS:
            return {"names": [line.strip() for line in text]}
        try:
            content = yaml.safe_load(text)
        except yaml.YAMLError as error:
            raise InputError(f"{file} is not valid YAML ({error}). Mend it.") from None
    has_names = isinstance(content, dict) and isinstance(content.get("names"), list | dict)
    return content if has_names else {}


def _file_records(
    root: Path, file: Path, classes: dict[str, str], has_keypoints: bool
) -> Iterator[Record]:
    relative = file.relative_to(root)
    splits = (usual_split(re.sub(r"\d{4}$", "", part)) for part in relative.parts[:-1])
    split = next(filter(None, splits), None)
    # The image has the label's path with `images` for `labels`, or lies beside the label.
    folder, image = root, relative
    for parent in file.parents:
        if parent.name == "labels" and parent.with_name("images").is_dir():
            folder, image = parent.with_name("images"), file.relative_to(parent)
            break
    with open_text(file) as text:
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
