"""The one schema of referents: in Python, in `datasets`, and the spelling of ids and splits.

Needs no `datasets` until its features are asked for.
"""

import functools
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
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
    bbox: Sequence[float]  # pixel xywh. An item with a question, or a mask as its target, has none
    images: Sequence[Any] | None  # of an item with several pictures; `image` is the first
    question: str | None
    partitions: Any  # in any form that `partitions.entries` takes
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
    is_rearranged: bool  # by a condition, so that its sentences need not hold
    scene_image_id: Id | None  # of the photograph into which a condition pasted the box


ID_COLUMNS = ("ref_id", "image_id", "ann_id")
EXTRA_FEATURES = ("columns", "segmentations")  # where a source has them; not in its fingerprint
QUERY_FEATURES = ("question", "partitions", "images")  # where a source has any of them
MOST_PICTURES = 16  # of one item
LONGEST_QUESTION = 20_000  # characters
UNSPLIT = "all"  # the one split of a table that names none
USUAL_ORDER = ("train", "val", "test", "testA", "testB")
BENCHMARKS = ("refcoco", "refcoco+", "refcocog")
EXPORTED = "expressions"  # an export's name: never its source's, which might pass for RefCOCO
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **{f"test{letter.lower()}": f"test{letter}" for letter in "ABC"},
}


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


def referent_features(text_ids: Collection[str]) -> dict[str, Any]:
    """The `datasets` features of a referent, with `QUERY_FEATURES` and `EXTRA_FEATURES` last.

    `text_ids` are the id columns that int64 cannot hold.
    """
    import datasets

    text, box = datasets.Value("string"), datasets.List(datasets.Value("float64"))
    ids = {name: text if name in text_ids else datasets.Value("int64") for name in ID_COLUMNS}
    return ids | {
        "image": datasets.Image(decode=False),
        "width": datasets.Value("int32"),
        "height": datasets.Value("int32"),
        "bbox": box,
        "sentences": datasets.List(text),
        "category": text,
        "objects": datasets.List({"ann_id": ids["ann_id"], "bbox": box, "category": text}),
        "question": text,
        "partitions": text,
        "images": datasets.List(datasets.Image(decode=False)),
        "columns": text,
        "segmentations": datasets.List({"ann_id": ids["ann_id"], "segmentation": text}),
    }


def with_text_ids(item: dict[str, Any], text_ids: Collection[str]) -> dict[str, Any]:
    """A referent or one of its objects. One id that is text makes text of its whole column."""
    item = item | {name: str(item[name]) for name in text_ids if item.get(name) is not None}
    if "ann_id" in text_ids and "objects" in item:
        item["objects"] = [with_text_ids(other, text_ids) for other in item["objects"]]
    return item
