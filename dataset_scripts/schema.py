"""The columns of a referent, as `datasets` holds them."""

from collections.abc import Collection
from typing import Any

from dataset_scripts.records import ID_COLUMNS

EXTRA_FEATURES = ("columns", "segmentations")  # where a source has them; not in its fingerprint


def referent_features(text_ids: Collection[str]) -> dict[str, Any]:
    """The `datasets` features of a referent, with `EXTRA_FEATURES` last.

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
        "columns": text,
        "segmentations": datasets.List({"ann_id": ids["ann_id"], "segmentation": text}),
    }


def with_text_ids(item: dict[str, Any], text_ids: Collection[str]) -> dict[str, Any]:
    """A referent or one of its objects. One id that is text makes text of its whole column."""
    item = item | {name: str(item[name]) for name in text_ids if item.get(name) is not None}
    if "ann_id" in text_ids and "objects" in item:
        item["objects"] = [with_text_ids(other, text_ids) for other in item["objects"]]
    return item
