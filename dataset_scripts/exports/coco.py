"""The two forms of COCO's JSON: MDETR's with captions, and the official layout's with a pickle."""

import json
import logging
import pickle
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from dataset_scripts.exports.annotations import (
    NO_CATEGORY,
    AnnotatedBox,
    AnnotatedImage,
    AnnotatedImages,
)
from dataset_scripts.masks import mask_of, polygons_of
from dataset_scripts.readers.refer import MODEL_WRITTEN
from dataset_scripts.schema import UNSPLIT

logger = logging.getLogger(__name__)

REFS, INSTANCES = "refs(unc).p", "instances.json"
DATA, IMAGES = "refcoco", "images/mscoco/images/train2014"  # where `refer` looks


class _Categories(dict[str, int]):
    """Numbered from 1, as they come."""

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self) + 1)

    def listed(self) -> Iterator[dict[str, Any]]:
        for name, number in self.items():
            yield {"id": number, "name": name, "supercategory": name}


def _image(picture: AnnotatedImage) -> dict[str, Any]:
    return {"file_name": picture.path, "width": picture.width, "height": picture.height}


def _annotation(box: AnnotatedBox, categories: _Categories) -> dict[str, Any]:
    number, area = categories[box.category or NO_CATEGORY], box.bbox[2] * box.bbox[3]
    return {"bbox": box.bbox, "area": area, "iscrowd": 0, "category_id": number}


def _write(file: TextIO, credit: str, lists: Mapping[str, Iterable[Any]]) -> None:
    file.write(f'{{"info": {json.dumps({"description": credit})}, "licenses": []')
    for name, items in lists.items():
        file.write(f',\n"{name}": [')
        file.writelines(f"{',' * bool(n)}\n{json.dumps(item)}" for n, item in enumerate(items))
        file.write("\n]")
    file.write("}\n")


def write_mdetr(pictures: AnnotatedImages, file: TextIO, credit: str) -> None:
    """An image and an annotation for each sentence, both numbered as the sentences are.

    MDETR's and mmdetection's evaluators know no `dataset_name` but those of RefCOCO's family.
    """
    categories = _Categories()

    def each() -> Iterator[tuple[int, tuple[AnnotatedImage, AnnotatedBox, str]]]:
        return enumerate((image, *pair) for image in pictures() for pair in image.sentences())

    images = (
        {"id": n, **_image(picture), "original_id": picture.image_id, "caption": sentence}
        | {"dataset_name": "refcoco", "tokens_negative": []}
        | ({"split": picture.split} if picture.split != UNSPLIT else {})
        for n, (picture, _, sentence) in each()
    )
    annotations = (
        {"id": n, "image_id": n, "original_id": box.ann_id, **_annotation(box, categories)}
        | {"tokens_positive": [[0, len(sentence)]]}
        for n, (_, box, sentence) in each()
    )
    lists = {"images": images, "annotations": annotations, "categories": categories.listed()}
    _write(file, credit, lists)


def _keeps_ids(pictures: AnnotatedImages) -> bool:
    """The layout has one numbering for all splits, in whole numbers. A table need not have."""
    meant: dict[tuple[str, Any], Any] = {}
    return all(
        meant.setdefault(key, value) == value and (key[0] == "path" or isinstance(key[1], int))
        for picture in pictures()
        for box in picture.boxes
        for key, value in (
            (("image", picture.image_id), picture.path),
            (("path", picture.path), picture.image_id),
            (("object", box.ann_id), (picture.path, box.bbox)),
            (("referent", box.ref_id), (picture.split, box.ann_id)),
        )
    )


def _outline(box: AnnotatedBox, picture: AnnotatedImage) -> dict[str, Any]:
    """As polygons, since `refer` reads no run lengths. mmdetection ignores an object with none."""
    if not box.segmentation:
        x1, y1, x2, y2 = box.corners
        return {"segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]]}
    mask = mask_of(box.segmentation, picture.width, picture.height)
    is_run_lengths = isinstance(box.segmentation, dict)
    polygons = polygons_of(mask) if is_run_lengths else box.segmentation
    return {"segmentation": polygons, "area": int(mask.sum())}


def write_official(pictures: AnnotatedImages, folder: Path, credit: str) -> None:
    if not (keeps_ids := _keeps_ids(pictures)):
        logger.warning("this layout needs ids that are distinct whole numbers, so it has new ones.")
    images: dict[str, dict[str, Any]] = {}
    annotations: dict[Any, dict[str, Any]] = {}
    categories, refs, sent_ids = _Categories(), [], count()
    for picture in pictures():
        image = {"id": picture.image_id if keeps_ids else len(images), **_image(picture)}
        image_id = images.setdefault(picture.path, image)["id"]
        for box in picture.boxes:
            ann_id = box.ann_id if keeps_ids else len(annotations)
            annotations[ann_id] = {"id": ann_id, "image_id": image_id}
            annotations[ann_id] |= _annotation(box, categories) | _outline(box, picture)
            sentences = [
                {"sent_id": next(sent_ids), "raw": text, "sent": text, "tokens": text.split()}
                for text in box.sentences
            ]
            ref = {
                "ref_id": box.ref_id if keeps_ids else ann_id,
                "ann_id": ann_id,
                "image_id": image_id,
                "category_id": annotations[ann_id]["category_id"],
                "file_name": picture.path,
                "split": "train" if picture.split == UNSPLIT else picture.split,
                "sent_ids": [sentence["sent_id"] for sentence in sentences],
                "sentences": sentences,
            }
            refs += [ref] if sentences else []
    (folder := folder / DATA).mkdir()
    (folder / MODEL_WRITTEN).write_text(f"{credit}\n", encoding="utf-8")
    (folder / REFS).write_bytes(pickle.dumps(refs, protocol=2))  # refer's own code is Python 2
    with (folder / INSTANCES).open("w", encoding="utf-8", newline="\n") as file:
        lists = {"images": images.values(), "annotations": annotations.values()}
        _write(file, credit, {**lists, "categories": categories.listed()})
