"""A Hugging Face dataset: a prepared folder whose card says who wrote the sentences."""

from collections.abc import Iterator
from pathlib import Path

from dataset_scripts.distractors import Neighbours
from dataset_scripts.exports.annotations import AnnotatedImages
from dataset_scripts.prepare.parquet import write_prepared
from dataset_scripts.records import BoxRecord, DataSource
from dataset_scripts.schema import EXPORTED, UNSPLIT
from dataset_scripts.sources import quietly, read_source
from dataset_scripts.spec import DataSpec
from modeling_reg.core.cache import digest


def write_dataset(pictures: AnnotatedImages, folder: Path, credit: str) -> None:
    """The pictures' paths are absolute."""

    def records() -> Iterator[BoxRecord]:
        for picture in pictures():
            objects = [
                {"ann_id": box.ann_id, "bbox": box.bbox, "category": box.category}
                for box in picture.boxes
            ]
            neighbours = Neighbours(objects)
            for box, target in zip(picture.boxes, objects, strict=True):
                if box.sentences:
                    yield BoxRecord(
                        f"ref_id {box.ref_id}", None if picture.split == UNSPLIT else picture.split,
                        box=box.bbox, box_format="xywh", image=picture.path,
                        width=picture.width, height=picture.height,
                        sentences=box.sentences, category=box.category,
                        ref_id=box.ref_id, image_id=picture.image_id, ann_id=box.ann_id,
                        objects=neighbours.around(box.bbox, box.category, target.__eq__),
                    )  # fmt: skip

    content = ""
    for picture in pictures():
        content = digest(content, picture)
    with quietly():
        source = DataSource(EXPORTED, [], records, variant=content, fixed_format=True)
        selection = read_source(source, DataSpec(EXPORTED), need_images=True, default="all")
    write_prepared([selection], folder, credit)
