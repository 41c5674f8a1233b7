"""YOLO's label folders: a text file for each image, a line for each box.

First where the label files lie and which file names their classes, then what their lines hold.
"""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from dataset_scripts.boxes import fits
from dataset_scripts.readers import cells
from dataset_scripts.readers.text import errors_named, open_text, read_text
from dataset_scripts.records import BoxRecord, DataSource
from dataset_scripts.schema import usual_split
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.limits import MAX_YAML_CHARACTERS, load_yaml

logger = logging.getLogger(__name__)


_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt")
_NOT_LABELS = re.compile(r"(readme|licen[sc]e|notes)\b.*|(train|val|valid|test)\.txt", re.I)
_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-+\d.,e]+){4}")

_LabelFiles = list[tuple[str | None, Path]]  # each label file, with its split

_FORMAT = "cxcywh-norm"
_TRACK_ID = re.compile(r"[1-9]\d*")
_SURVEYED = 5_000  # lines
_OUTSIDE = 0.5  # of a side, by which the corner of a turned box may leave its picture


@dataclass(frozen=True)
class YoloConfig:
    """A dataset's YAML, or a list of classes with one on each line."""

    file: Path | None = None
    content: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path) -> "YoloConfig":
        text = read_text(file, MAX_YAML_CHARACTERS + 1)
        if file.name in _NAME_LISTS:
            return cls(file, {"names": text.rstrip().splitlines()})
        content = load_yaml(text, file, as_text=True)  # a class may be called `no` or `007`
        return cls(file, content if isinstance(content, dict) else {})

    @property
    def classes(self) -> dict[str, str]:
        names = self.content.get("names")
        names = dict(enumerate(names)) if isinstance(names, list) else names
        pairs = names.items() if isinstance(names, dict) else ()
        return {str(number): cells.text(label) for number, label in pairs}

    @property
    def splits(self) -> list[tuple[str | None, str]]:
        """Each split, with a folder or a list of its images."""
        return [
            (usual_split(key), entry.replace("\\", "/"))
            for key, entries in self.content.items()
            if usual_split(key)
            for entry in (entries if isinstance(entries, list) else [entries])
            if isinstance(entry, str) and not cells.is_missing(entry) and entry != "~"
        ]


@dataclass(frozen=True)
class YoloLayout:
    root: Path
    labels: _LabelFiles
    config: YoloConfig
    other_files: Sequence[Path] = ()  # read to find the labels and the classes


@dataclass(frozen=True)
class _SplitLabels:
    """What one folder or list of a YAML file's splits leads to."""

    labels: list[Path]
    image_list: Path | None = None
    lost: Sequence[str] = ()  # its lines that lead to neither an image nor labels


def label_files(folder: Path) -> list[Path]:
    """Empty unless the folder holds YOLO labels."""
    for patterns in (("labels/**/*", "*/labels/**/*"), ("*", "*/*")):
        files = sorted(file for pattern in patterns for file in _text_files(folder, pattern))
        if any(map(_starts_with_a_box, files)):
            return files
    return []


def _text_files(folder: Path, pattern: str) -> Iterator[Path]:
    for file in folder.glob(f"{pattern}.[tT][xX][tT]"):
        is_other = file.name in _NAME_LISTS or _NOT_LABELS.fullmatch(file.name)
        if file.name[0] != "." and (not is_other or _starts_with_a_box(file)):  # as of train.jpg
            yield file


def _starts_with_a_box(file: Path) -> bool:
    with file.open("rb") as opened:
        return bool(_LINE.match(opened.read(200)))


def found_layout(folder: Path, files: list[Path]) -> YoloLayout:
    """For a folder of labels. Splits come from the names of its folders."""
    config = _config_near(folder, files)
    return YoloLayout(folder, _by_folder(folder, files), config, [*filter(None, [config.file])])


def _by_folder(root: Path, files: list[Path]) -> _LabelFiles:
    def split(file: Path) -> str | None:
        folders = file.relative_to(root).parts[:-1]
        return next(filter(None, (usual_split(re.sub(r"\d{4}$", "", f)) for f in folders)), None)

    return [(split(file), file) for file in files]


def _config_near(folder: Path, files: list[Path], yamls: bool = True) -> YoloConfig:
    """YAML files come before plain lists. Of several that disagree, none is guessed."""
    within_labels = [parent.parent for parent in (folder, folder.parent) if parent.name == "labels"]
    inner = (above for file in files for above in file.parents if above.is_relative_to(folder))
    places = dict.fromkeys([folder, *within_labels, *inner])
    for patterns in (["*.y*ml"] * yamls, _NAME_LISTS):
        paths = [path for place in places for p in patterns for path in sorted(place.glob(p))]
        configs = [s for s in map(YoloConfig.read, paths) if s.classes and _may_describe(s, files)]
        for other in configs[1:]:
            if other.classes != configs[0].classes:
                raise InputError(
                    f"{configs[0].file} and {other.file} name different classes. "
                    "Give the YAML file that you mean as --data, or move the other."
                )
        if configs:
            return configs[0]
    return YoloConfig()


def _may_describe(config: YoloConfig, files: list[Path]) -> bool:
    """False if it leads to labels, and none of them is among these."""
    listed = {file.resolve() for entry in _follow(config)[1] for file in entry.labels}
    return not listed or not listed.isdisjoint(map(Path.resolve, files))


def named_layout(file: Path) -> YoloLayout:
    """For a YAML file that the user named. No other YAML file is read."""
    config = YoloConfig.read(file)
    root, entries = _follow(config)
    followed = list(zip(config.splits, entries, strict=True))
    labels = list(dict.fromkeys((split, f) for (split, _), entry in followed for f in entry.labels))
    stated = config.content.get("path")
    if not config.splits:
        labels = _by_folder(root, label_files(root))
    if not labels:
        raise InputError(
            f"{file} leads to no label files from {root}. Correct its `path`, `train` and `val`, "
            "or give the folder of the labels as --data."
        )
    if stated and root not in _stated_roots(file, str(stated)):
        logger.warning(f"{file.name} has the path {stated}, so {root} was read instead.")
    read: list[Path | None] = [file]
    for (split, name), entry in followed:
        read.append(entry.image_list)
        if not entry.labels:
            logger.warning(f"{file.name} names {name} for {split}, which has no labels.")
        elif entry.lost:
            logger.warning(
                f"{len(entry.lost):,} lines of {name} lead to no image and were left out, "
                f"such as {entry.lost[0]}."
            )
    if not config.classes:
        near = _config_near(root, [label for _, label in labels], yamls=False)
        config = YoloConfig(file, config.content | near.content)
        read.append(near.file)
    return YoloLayout(root, labels, config, list(filter(None, read)))


def _stated_roots(file: Path, path: str) -> list[Path]:
    """Ultralytics looks in the working folder and in a folder `datasets`."""
    bases = (file.parent, Path.cwd(), file.parent / "datasets", file.parent.parent / "datasets")
    stated = Path(os.path.expanduser(path.replace("\\", "/")))  # noqa: PTH111
    return [as_stored(base / stated).resolve() for base in bases]


def _follow(config: YoloConfig) -> tuple[Path, list[_SplitLabels]]:
    """The dataset's root, and what each of a YAML file's `splits` leads to from there."""
    assert config.file is not None
    beside, stated = config.file.parent, config.content.get("path")
    roots = [root for root in _stated_roots(config.file, str(stated)) if stated and root.is_dir()]
    # A path of another machine leaves the folder that came with the file.
    tried = []
    for root in roots or [beside]:
        tried.append((root, entries := [_split_labels(root, name) for _, name in config.splits]))
        if any(entry.labels for entry in entries):
            return root, entries
    return tried[0]


def _split_labels(root: Path, name: str) -> _SplitLabels:
    parts = Path(name).parts
    # Roboflow writes ../train/images for ./train/images, and others a path of their own machine.
    dropped = len(parts) - 2 if Path(name).is_absolute() else int(parts[:1] == ("..",))
    for start in range(dropped + 1):
        place = as_stored(os.path.normpath(root.joinpath(*parts[start:])))
        if place.is_file():
            return _listed(place)
        for folder in (_beside_images(place), place / "labels", place):
            if labels := sorted(_text_files(folder, "**/*")):
                return _SplitLabels(labels)
    return _SplitLabels([])


def _listed(image_list: Path) -> _SplitLabels:
    """Its paths may start anywhere above it. An image without labels is a background."""
    with errors_named(image_list), open_text(image_list) as text:
        lines = [line.strip().replace("\\", "/") for line in text if line.strip()]
    labels, lost = [], []
    for line in lines:
        parts = Path(line).parts
        for start in range(max(len(parts) - 1, 1)):
            image = as_stored(image_list.parent.joinpath(*parts[start:]))
            if (label := as_stored(_beside_images(image).with_suffix(".txt"))).is_file():
                labels.append(label)
            if label.is_file() or image.is_file():
                break
        else:
            lost.append(line)
    return _SplitLabels(labels, image_list, lost)


def _beside_images(path: Path) -> Path:
    """The path with `labels` for its last `images`."""
    for place in (path, *path.parents):
        if place.name == "images":
            return place.with_name("labels") / path.relative_to(place)
    return path


def yolo_source(layout: YoloLayout, name: str) -> DataSource:
    classes = layout.config.classes
    names = set(classes.values())

    def read() -> Iterator[BoxRecord]:
        form = _survey(layout, source)
        for split, file in layout.labels:
            for record in _file_records(layout.root, file, split, classes, form):
                if classes and record.category not in names:
                    source.warn(f"The class {record.category} has no name, and keeps its number.")
                yield record

    splits, files = zip(*layout.labels, strict=True)
    source = DataSource(
        name,
        files,
        read,
        variant=repr((str(layout.root), splits, classes, layout.config.content)),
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


class _LineFormat(NamedTuple):
    """What a dataset's lines hold besides their box or outline."""

    has_keypoints: bool = False
    is_tracked: bool | None = False  # None where a last value of 1 may be an id or a coordinate
    polygon_extras: int = 0  # 1 where a confidence follows each outline
    start: int = 0  # 1 where a confidence stands before each box


def _numbers(values: list[str], is_tracked: bool | None = False) -> list[float]:
    """Less the class, and the track id that Ultralytics writes last of all."""
    has_id = is_tracked and len(values) > 5 and _TRACK_ID.fullmatch(values[-1])
    return [cells.number(value.replace(",", ".")) for value in values[1 : -1 if has_id else None]]


def _survey(layout: YoloLayout, source: DataSource) -> _LineFormat:
    if "kpt_shape" in layout.config.content:
        return _LineFormat(has_keypoints=True)
    lines = (values for _, file in layout.labels for _, values in _lines(file) if len(values) > 5)
    longer = list(islice(lines, _SURVEYED))
    is_tracked, fives, polygons = _is_tracked(longer), [], []
    for values in longer:
        with suppress(InputError):
            numbers = _numbers(values, is_tracked)
            fives += [numbers] * (len(numbers) == 5)
            polygons += [numbers] * (len(numbers) > 5)
    lengths = {len(numbers) for numbers in polygons}
    is_said = layout.config.content.get("task") in ("segment", "obb")
    if len(lengths) == 1 and not is_said and all(map(_could_be_pose, polygons)):
        raise InputError(
            f"The labels of {source.name} may be outlines, or boxes with keypoints. Give a YAML "
            "file as --data, with `task: segment` for outlines or `kpt_shape` for keypoints."
        )
    extras = sum(len(numbers) % 2 for numbers in polygons) * 2 > len(polygons)
    return _LineFormat(False, is_tracked, extras, _box_start(fives, source))


def _is_tracked(lines: list[list[str]]) -> bool | None:
    """No fraction is a whole number above 1, but an outline can end on the picture's border."""
    ids = [values[-1] for values in lines if _TRACK_ID.fullmatch(values[-1])]
    if not ids or set(ids) != {"1"}:
        return bool(ids)
    if len(ids) * 2 <= len(lines):
        return False
    return True if len(ids) > 2 or max(map(len, lines)) <= 7 else None


def _box_start(fives: list[list[float]], source: DataSource) -> int:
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
    form: _LineFormat,
) -> Iterator[BoxRecord]:
    relative = Path(os.path.relpath(file, root))
    # The image has the label's path with `images` for `labels`, or lies beside the label.
    folder, image = root, relative
    for parent in file.parents:
        if parent.name == "labels" and parent.with_name("images").is_dir():
            folder, image = parent.with_name("images"), file.relative_to(parent)
            break
    for number, values in _lines(file):
        record = BoxRecord(f"{relative.as_posix()}, line {number}", split, folder=str(folder))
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


def _box(numbers: list[float], form: _LineFormat) -> list[float]:
    if len(numbers) == 4 or (form.has_keypoints and len(numbers) > 4):
        return numbers[:4]
    if len(numbers) == 5:
        return numbers[form.start : form.start + 4]
    if len(numbers) < 4 or len(numbers) % 2 != form.polygon_extras:
        raise InputError(f"It has {len(numbers) + 1} values. Write: class cx cy w h.")
    numbers = numbers[: len(numbers) - form.polygon_extras]
    xs, ys = numbers[::2], numbers[1::2]  # an outline, or a turned box
    left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
