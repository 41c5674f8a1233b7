"""Folders with a file of boxes for each picture, as Pascal VOC's and LabelMe's."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dataset_scripts.readers.cells import IMAGE_SUFFIXES
from dataset_scripts.readers.text import open_text
from dataset_scripts.schema import usual_split

SplitFiles = list[tuple[str | None, Path]]  # each file, with the split that its place implies

_HOMES = ("annotations", "annotation", "labels", "label", "xml", "xmls", "json", "jsons", "ann")
_PICTURES = ("JPEGImages", "images", "img")
_MARK = re.compile(r'<annotation[\s>]|"shapes"\s*:\s*\[|"imageData"\s*:|<!ENTITY|"task"\s*:\s*\{')
_HEAD_BYTES = 4096
_UNLISTED = "unlisted"


def picture_folders(file: Path) -> list[Path]:
    """Where tools keep the picture that a file is about."""
    here = file.parent
    near = [inner / name for inner in (here.parent, here) for name in _PICTURES]
    near += [here.parent.parent / name / here.name for name in _PICTURES]  # annotations/train
    return [here, *filter(Path.is_dir, near)]


def picture_of(file: Path) -> str | None:
    """The path of the picture that has the file's name: a.jpg for a.xml or a.jpg.json."""
    endings = ("", *IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES[:3]))
    names = [n for end in endings if (n := file.stem + end).lower().endswith(IMAGE_SUFFIXES)]
    paths = (folder / name for folder in picture_folders(file) for name in names)
    return next((path.as_posix() for path in paths if path.is_file()), None)


def starts_with(file: Path, mark: re.Pattern[str]) -> bool:
    """Whether the mark is near the start, in any of Unicode's forms."""
    with suppress(OSError), file.open("rb") as opened:
        return bool(mark.search(opened.read(_HEAD_BYTES).replace(b"\0", b"").decode("latin-1")))
    return False


def _is_about_one_image(file: Path) -> bool:
    return starts_with(file, _MARK) or (file.suffix.lower() == ".json" and bool(picture_of(file)))


def _folders(folder: Path, depth: int = 2) -> Iterator[Path]:
    yield folder
    for child in sorted(folder.glob("*/")) if depth else ():
        if child.name.lower() in (*_HOMES, "images") or usual_split(child.name):
            yield from _folders(child, depth - 1)


def per_image_files(folder: Path, suffix: str) -> SplitFiles:
    """Where most files of the ending are such, all count, so that a damaged one is named."""
    files: list[Path] = []
    pattern = "[!.]*." + "".join(f"[{letter}{letter.upper()}]" for letter in suffix)
    for inner in _folders(folder):
        alike = sorted(filter(Path.is_file, inner.glob(pattern)))
        marked = list(filter(_is_about_one_image, alike))
        is_home = len(marked) * 2 > len(alike) and inner.name.lower() in _HOMES
        files += alike if is_home else marked
    listed = _image_sets(folder) if files else {}

    def split(file: Path) -> str | None:
        if listed:
            return listed.get(file.stem, _UNLISTED)
        return next(filter(None, map(usual_split, file.relative_to(folder).parts[:-1])), None)

    return [(split(file), file) for file in files]


def _image_sets(folder: Path) -> dict[str, str]:
    """Pascal VOC's splits, by the stems of their files."""
    splits: dict[str, str] = {}
    for file in sorted(folder.glob("ImageSets/Main/*.txt")):
        if split := usual_split(file.stem):
            with open_text(file) as lines:
                splits |= {line.strip(): split for line in lines}
    return splits
