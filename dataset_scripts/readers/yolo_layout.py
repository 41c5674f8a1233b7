"""Where a YOLO dataset's label files lie, and which file names its classes."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dataset_scripts.readers import cells
from dataset_scripts.readers.text import errors_named, open_text, read_text
from dataset_scripts.records import usual_split
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.limits import MAX_YAML_CHARACTERS, load_yaml

logger = logging.getLogger(__name__)

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt")
_NOT_LABELS = re.compile(r"(readme|licen[sc]e|notes)\b.*|(train|val|valid|test)\.txt", re.I)
_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-+\d.,e]+){4}")

Labels = list[tuple[str | None, Path]]  # each label file, with its split


@dataclass(frozen=True)
class Settings:
    """A dataset's YAML, or a list of classes with one on each line."""

    file: Path | None = None
    content: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path) -> "Settings":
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
class Layout:
    root: Path
    labels: Labels
    settings: Settings
    other_files: Sequence[Path] = ()  # read to find the labels and the classes


@dataclass(frozen=True)
class _Entry:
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


def found_layout(folder: Path, files: list[Path]) -> Layout:
    """For a folder of labels. Splits come from the names of its folders."""
    settings = _settings_near(folder, files)
    return Layout(folder, _by_folder(folder, files), settings, [*filter(None, [settings.file])])


def _by_folder(root: Path, files: list[Path]) -> Labels:
    def split(file: Path) -> str | None:
        folders = file.relative_to(root).parts[:-1]
        return next(filter(None, (usual_split(re.sub(r"\d{4}$", "", f)) for f in folders)), None)

    return [(split(file), file) for file in files]


def _settings_near(folder: Path, files: list[Path], yamls: bool = True) -> Settings:
    """YAML files come before plain lists. Of several that disagree, none is guessed."""
    within_labels = [parent.parent for parent in (folder, folder.parent) if parent.name == "labels"]
    inner = (above for file in files for above in file.parents if above.is_relative_to(folder))
    places = dict.fromkeys([folder, *within_labels, *inner])
    for patterns in (["*.y*ml"] * yamls, _NAME_LISTS):
        paths = [path for place in places for p in patterns for path in sorted(place.glob(p))]
        found = [s for s in map(Settings.read, paths) if s.classes and _may_describe(s, files)]
        for other in found[1:]:
            if other.classes != found[0].classes:
                raise InputError(
                    f"{found[0].file} and {other.file} name different classes. "
                    "Give the YAML file that you mean as --data, or move the other."
                )
        if found:
            return found[0]
    return Settings()


def _may_describe(settings: Settings, files: list[Path]) -> bool:
    """False if it leads to labels, and none of them is among these."""
    listed = {file.resolve() for entry in _follow(settings)[1] for file in entry.labels}
    return not listed or not listed.isdisjoint(map(Path.resolve, files))


def named_layout(file: Path) -> Layout:
    """For a YAML file that the user named. No other YAML file is read."""
    settings = Settings.read(file)
    root, entries = _follow(settings)
    followed = list(zip(settings.splits, entries, strict=True))
    labels = list(dict.fromkeys((split, f) for (split, _), entry in followed for f in entry.labels))
    stated = settings.content.get("path")
    if not settings.splits:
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
    if not settings.classes:
        near = _settings_near(root, [label for _, label in labels], yamls=False)
        settings = Settings(file, settings.content | near.content)
        read.append(near.file)
    return Layout(root, labels, settings, list(filter(None, read)))


def _stated_roots(file: Path, path: str) -> list[Path]:
    """Ultralytics looks in the working folder and in a folder `datasets`."""
    bases = (file.parent, Path.cwd(), file.parent / "datasets", file.parent.parent / "datasets")
    stated = Path(os.path.expanduser(path.replace("\\", "/")))  # noqa: PTH111
    return [as_stored(base / stated).resolve() for base in bases]


def _follow(settings: Settings) -> tuple[Path, list[_Entry]]:
    """The dataset's root, and what each of a YAML file's `splits` leads to from there."""
    assert settings.file is not None
    beside, stated = settings.file.parent, settings.content.get("path")
    roots = [root for root in _stated_roots(settings.file, str(stated)) if stated and root.is_dir()]
    # A path of another machine leaves the folder that came with the file.
    tried = []
    for root in roots or [beside]:
        tried.append((root, entries := [_entry(root, name) for _, name in settings.splits]))
        if any(entry.labels for entry in entries):
            return root, entries
    return tried[0]


def _entry(root: Path, name: str) -> _Entry:
    parts = Path(name).parts
    # Roboflow writes ../train/images for ./train/images, and others a path of their own machine.
    dropped = len(parts) - 2 if Path(name).is_absolute() else int(parts[:1] == ("..",))
    for start in range(dropped + 1):
        place = as_stored(os.path.normpath(root.joinpath(*parts[start:])))
        if place.is_file():
            return _listed(place)
        for folder in (_beside_images(place), place / "labels", place):
            if found := sorted(_text_files(folder, "**/*")):
                return _Entry(found)
    return _Entry([])


def _listed(image_list: Path) -> _Entry:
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
    return _Entry(labels, image_list, lost)


def _beside_images(path: Path) -> Path:
    """The path with `labels` for its last `images`."""
    for place in (path, *path.parents):
        if place.name == "images":
            return place.with_name("labels") / path.relative_to(place)
    return path
