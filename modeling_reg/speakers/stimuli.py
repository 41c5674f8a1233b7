"""Referents with their pictures at hand, of which few are held decoded at a time."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from PIL import Image

from dataset_scripts.distractors import distractors_of
from dataset_scripts.schema import Referent
from modeling_reg.core.boxes import Box, box_numbers, check_box
from modeling_reg.core.cache import pixel_digest
from modeling_reg.core.images import is_same_image, open_image

HELD_PIXELS = 16_000_000  # beyond the picture in use: a batch of COCO's is decoded only once
_ROWS_HASHED = 256  # at a time, since Pillow hands over a copy


class Picture:
    """`held` is shared by a batch, and has its decoded pictures, the latest last."""

    def __init__(self, source: Any, held: dict[object, Image.Image]) -> None:
        self.source, self._held, self._key = source, held, object()
        if isinstance(source, io.IOBase):  # it can be read only once
            self.source = {"bytes": source.read(), "path": getattr(source, "name", None)}
        self.size = self.image.size

    @property
    def image(self) -> Image.Image:
        """Keep no reference to it."""
        held = self._held
        if self._key not in held:
            while sum(image.width * image.height for image in held.values()) > HELD_PIXELS:
                del held[next(iter(held))]
            held[self._key] = open_image(self.source)
        return held[self._key]

    @cached_property
    def digest(self) -> bytes:
        (width, height), content = self.size, hashlib.sha256(repr(self.size).encode())
        for top in range(0, height, _ROWS_HASHED):
            rows = (0, top, width, min(top + _ROWS_HASHED, height))
            content.update(self.image.crop(rows).tobytes())
        return content.digest()

    @cached_property
    def pixel_digest(self) -> str:
        """What outputs record of it. `digest` is for caches."""
        return pixel_digest(self.image)


@dataclass(frozen=True)
class Stimulus:
    """A referent with its image found sound and its box checked."""

    referent: Referent
    picture: Picture
    box: Box

    def with_distractors(self) -> list["Stimulus"]:
        rivals = distractors_of(self.referent, *self.picture.size)
        return [
            self,
            *(Stimulus(rival, self.picture, box_numbers(rival["bbox"])) for rival in rivals),
        ]


def open_stimuli(referents: Sequence[Referent]) -> list[Stimulus]:
    """A run of boxes in one image shares a `Picture`."""
    stimuli: list[Stimulus] = []
    held: dict[object, Image.Image] = {}
    for referent in referents:
        if stimuli and is_same_image(referent["image"], stimuli[-1].referent["image"]):
            picture = stimuli[-1].picture
        else:
            picture = Picture(referent["image"], held)
        stimuli.append(Stimulus(referent, picture, check_box(referent["bbox"], *picture.size)))
    return stimuli
