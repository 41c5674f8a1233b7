"""What every export is written from: boxes with their sentences, and the image files.

An export is passed on, so its ids name no folder.
"""

import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from modeling_reg.core.boxes import Box
from modeling_reg.core.cache import cache_folder, digest
from modeling_reg.core.files import ZIP_PREFIX, read_image_bytes
from modeling_reg.core.image_metadata import without_metadata
from modeling_reg.core.images import open_image, opens_plainly
from modeling_reg.core.outputs import atomic_file
from modeling_reg.core.private_paths import anonymous

NO_CATEGORY = "object"  # for a format that needs one


@dataclass
class AnnotatedBox:
    ref_id: Any
    ann_id: Any
    bbox: Box
    category: str | None
    sentences: Sequence[str]  # a box without any is only one of the picture's objects
    segmentation: Any = None  # as COCO has it

    def __post_init__(self) -> None:
        self.ref_id, self.ann_id, self.category = anonymous(
            [self.ref_id, self.ann_id, self.category]
        )

    @property
    def corners(self) -> list[float]:
        x, y, w, h = self.bbox
        return [x, y, round(x + w, 6), round(y + h, 6)]


@dataclass
class AnnotatedImage:
    """A picture of which at least one box has a sentence."""

    image_id: Any
    path: str  # as the export names it
    width: int
    height: int
    split: str
    boxes: Sequence[AnnotatedBox]

    def __post_init__(self) -> None:
        self.image_id = anonymous(self.image_id)

    def sentences(self) -> Iterator[tuple[AnnotatedBox, str]]:
        return ((box, sentence) for box in self.boxes for sentence in box.sentences)


AnnotatedImages = Callable[[], Iterator[AnnotatedImage]]
"""Starts again at each call, so that a format can make two passes and hold nothing."""

Size = tuple[int, int]


class ChatStyle(NamedTuple):
    """How some model is asked for a box, and how it answers."""

    box: Callable[[Box, Size], str]  # from its picture's size too
    request: str = "Give the bounding box of: {phrase}"
    answer: str = "{box}"  # which may repeat the {phrase}
    resized: Callable[[Size], Size] | None = None  # for a model that counts in those pixels


class ImagePaths:
    """Names each picture relative to `base`. Those that cannot be named where they are, or with
    `copy_all` every one, are first written into `copies`.

    Trainers open them with Pillow and no more. They would not turn a phone's photograph upright,
    and so learn its boxes in the wrong places. A copy is to be passed on, so it has no metadata.
    """

    def __init__(self, base: Path, copies: Path, copy_all: bool = False) -> None:
        self.base, self.copies, self.copy_all = base.resolve(), copies.resolve(), copy_all
        self.copied: set[str] = set()

    def __call__(self, path: str, size: Size | None = None) -> str:
        """With a `size`, the picture is a copy of that size."""
        content, name = read_image_bytes(path), Path(path.partition("::")[0]).name
        is_plain = not size and opens_plainly(content, path)
        is_lasting = not (
            path.startswith(ZIP_PREFIX) or Path(path).is_relative_to(cache_folder(""))
        )
        if is_plain and is_lasting and not self.copy_all:
            return self._named(Path(path).parent.resolve() / name)
        if not is_plain:
            image = open_image({"bytes": content, "path": path})
            image = image.resize(size) if size else image
            image.info = {}
            image.save(buffer := io.BytesIO(), "JPEG", quality=95, subsampling=0)
            content, name = buffer.getvalue(), f"{Path(name).stem}.jpg"
        content = without_metadata(content)
        copy = self.copies / re.sub(r"[^\w.+ -]", "_", name)
        if copy.exists() and copy.read_bytes() != content:  # a namesake, which stays
            copy = copy.with_stem(f"{copy.stem}-{digest(content)}")
        if not copy.exists():
            with atomic_file(copy) as scratch:
                scratch.write_bytes(content)
        self.copied.add(copy.name)
        return self._named(copy)

    def _named(self, file: Path) -> str:
        is_near = file.drive == self.base.drive
        return Path(os.path.relpath(file, self.base) if is_near else file).as_posix()
