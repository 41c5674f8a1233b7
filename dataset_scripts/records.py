"""What every reader yields, and the names that sources share."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Referent = Mapping[str, Any]
"""A row of `load_referents`, or as much of one as is known: at least `image` and `bbox`."""

UNSPLIT = "all"  # the one split of a table that names none
BENCHMARKS = ("refcoco", "refcoco+", "refcocog")

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **{f"test{letter.lower()}": f"test{letter}" for letter in "ABC"},
}


@dataclass(slots=True)
class Record:
    """A box as its source has it. Records of one image and box become one referent."""

    where: str  # for messages: "boxes.csv, line 3"
    split: str | None = None
    problem: str | None = None  # why the row is bad; nothing below is then used
    box: Sequence[float] = ()
    box_format: str | None = None  # as far as the source says
    image: str | None = None  # a path or file name, with forward slashes
    folder: str = ""  # what `image` is relative to
    image_bytes: bytes | None = None
    width: int | None = None
    height: int | None = None
    sentences: Sequence[str] = ()
    category: str | None = None
    ref_id: int | None = None
    row_id: int | None = None  # an `id` column, which may count sentences rather than referents
    image_id: int | None = None
    ann_id: int | None = None
    objects: list[dict[str, Any]] | None = None  # pixel xywh; each may have a `segmentation`
    objects_cut: bool = False  # the image has too many to list
    crowd: bool = False
    segmentation: str | None = None  # should be JSON, but is not checked yet
    # A table's further cells, by title: text, None where missing, or else what is no scalar.
    columns: Mapping[str, Any] | None = None


@dataclass
class Source:
    """One dataset that has been found and recognised, but not read."""

    name: str
    files: Sequence[Path]  # everything that `read` depends on
    read: Callable[[], Iterator[Record]]
    image_roots: Sequence[Path] = ()  # where its images may lie
    variant: str = ""  # whatever else changes what `read` yields
    downloads: Path | None = None  # where images are looked for last, even with --images
    split_by: str | None = None  # the official layout's choice of splits
    lone_split: str | None = None  # what its file's name calls a source that names no splits
    assigned_ids: Sequence[str] = ()  # ids that an earlier reading had to assign
    columns: Sequence[str] = ()  # the further columns that an earlier reading found
    fixed_format: bool = False  # --box-format does not apply
    from_coco: bool | None = None  # whether its images are COCO's, where an earlier reading knew
    doubtful: dict[str, str] = field(default_factory=dict)  # by split: why it is not held out
    other_files: Sequence[Path] = ()  # read to find `files`
    # `read` may set these two.
    lists_all_objects: bool = False  # an image's other records are a record's `objects`
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)


def usual_split(name: str) -> str | None:
    return _SPLITS.get(re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).lower())


@functools.lru_cache(maxsize=256)
def split_name(name: str) -> str:
    """`Validation` is val and `test_a` is testA; an unknown name stays."""
    return usual_split(name) or unicodedata.normalize("NFC", name.strip())


def dataset_name(name: str) -> str:
    """`RefCOCOplus` is refcoco+; an unknown name stays."""
    plain = re.sub(r"[_-]?plus$|(?<=coco)p$", "+", name.lower())
    return plain if plain in BENCHMARKS else unicodedata.normalize("NFC", name)


def file_stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem
