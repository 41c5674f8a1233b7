"""What every reader yields, and the names that sources share."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Required, TypedDict

Id = int | str
"""A whole number that fits int64, or else the text that was written."""


class SceneObject(TypedDict):
    """An annotated or detected object of a referent's picture."""

    ann_id: Id | None
    bbox: Sequence[float]
    category: str | None


class Referent(TypedDict, total=False):
    """What the data says of one box: a row of `load_referents`, or as much of one as is known.

    What a user asks about it, such as a foil, belongs to an `inference.requests.Request`.
    """

    image: Required[Any]  # whatever `open_image` takes
    bbox: Required[Sequence[float]]  # pixel xywh
    ref_id: Id | None
    image_id: Id
    ann_id: Id | None
    split: str
    width: int
    height: int
    sentences: Sequence[str]
    category: str | None
    objects: Sequence[SceneObject]  # the picture's others
    distractors: Sequence[Sequence[float]] | None  # boxes. Default: the objects of its category
    columns: str | None  # the source's extra cells, as JSON
    segmentations: Sequence[Mapping[str, Any]]  # by `ann_id`, for it and its objects
    detector_score: float  # where box and category are a detector's


ID_COLUMNS = ("ref_id", "image_id", "ann_id")
UNSPLIT = "all"  # the one split of a table that names none
NO_TARGET, SEVERAL_TARGETS = "sentence without a target", "sentence with several targets"
NO_BOX = "shape without a box (a point, a line or a brush stroke)"
USUAL_ORDER = ("train", "val", "test", "testA", "testB")
BENCHMARKS = ("refcoco", "refcoco+", "refcocog")

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **{f"test{letter.lower()}": f"test{letter}" for letter in "ABC"},
}


@dataclass(slots=True)
class BoxRecord:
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
    ref_id: Id | None = None
    row_id: Id | None = None  # an `id` column, which may count sentences rather than referents
    image_id: Id | None = None
    ann_id: Id | None = None
    objects: list[dict[str, Any]] | None = None  # pixel xywh; each may have a `segmentation`
    objects_cut: bool = False  # the image has too many to list
    crowd: bool = False
    segmentation: str | None = None  # should be JSON, but is not checked yet
    # A table's extra cells, by title: text, None where missing, or else what is no scalar.
    columns: Mapping[str, Any] | None = None
    left_out: str | None = None  # what it is, if it is sound but no referent; such as `NO_TARGET`
    is_derived: bool = False  # the box of a turned or round shape, which is cut at the border


@dataclass
class Source:
    """One dataset that has been found and recognised, but not read."""

    name: str
    files: Sequence[Path]  # everything that `read` depends on
    read: Callable[[], Iterator[BoxRecord]]
    image_roots: Sequence[Path] = ()  # where its images may lie
    variant: str = ""  # whatever else changes what `read` yields
    downloads: Path | None = None  # where images are looked for last, even with --images
    split_by: str | None = None  # the official layout's choice of splits
    lone_split: str | None = None  # what its file's name calls a source that names no splits
    assigned_ids: Sequence[str] = ()  # ids that an earlier reading had to assign
    columns: Sequence[str] = ()  # the extra columns that an earlier reading found
    fixed_format: bool = False  # --box-format does not apply. `read` may set it
    from_coco: bool | None = None  # whether its images are COCO's, where an earlier reading knew
    doubtful: dict[str, str] = field(default_factory=dict)  # by split: why it is not held out
    other_files: Sequence[Path] = ()  # read to find `files`
    unread: Sequence[str] = ()  # splits that it has, and that were not fetched
    # `read` may set these.
    lists_all_objects: bool = False  # an image's other records are a record's `objects`
    warnings: list[str] = field(default_factory=list)
    kind: str = ""  # for people: "Label Studio"
    format_doubt: str = ""  # why its boxes are read only under --box-format
    unit_unsaid: bool = False  # its numbers are taken for pixels, but nothing says that they are

    def all_splits(self, read: Sequence[str]) -> list[str]:
        names = dict.fromkeys([*read, *self.unread])
        return [
            *(n for n in USUAL_ORDER if n in names),
            *(n for n in names if n not in USUAL_ORDER),
        ]

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)


def plain_id(value: Id) -> str:
    """Equal for 7, "7" and "007", since programs drop and add the zeros."""
    text = str(value)
    return text.lstrip("0") or "0" if text.isdecimal() else text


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


def counted(number: int, what: str) -> str:
    """As in `2 bad rows` and `2 sentences with several targets`."""
    return f"{number:,} " + re.sub(
        r"(?= (?:with|without|of|that) )|$", "s" * (number != 1), what, count=1
    )
