"""What every export is written from. An export is passed on, so its ids name no folder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from modeling_reg.core.boxes import Box
from modeling_reg.core.private_paths import anonymous

NO_CATEGORY = "object"  # for a format that needs one


@dataclass
class AnnotatedBox:
    ref_id: Any
    ann_id: Any
    bbox: Box
    category: str | None
    sentences: Sequence[str]  # a box without any is only one of the picture's objects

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

BoxText = Callable[[Box, tuple[int, int]], str]
"""A box and its picture's size -> the box as some model writes it."""
