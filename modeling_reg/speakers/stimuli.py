"""Items with their pictures and partitions at hand, of which few are held decoded at a time."""

import hashlib
import io
import unicodedata
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from PIL import Image

from dataset_scripts.distractors import distractors_of
from dataset_scripts.schema import LONGEST_QUESTION, MOST_PICTURES, Referent
from modeling_reg.core.boxes import Box, box_numbers, check_box, pixel_corners
from modeling_reg.core.cache import pixel_digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import is_same_image, open_image
from modeling_reg.partitions.entries import Entry, entries_of, grid_of
from modeling_reg.partitions.owners import Partitions
from modeling_reg.partitions.painting import DEGRADATIONS, Degradation, bounds
from modeling_reg.partitions.regions import region_mask

HELD_PIXELS = 16_000_000  # beyond the picture in use: a batch of COCO's is decoded only once
_ROWS_HASHED = 256  # at a time, since Pillow hands over a copy


@dataclass(frozen=True, eq=False)
class Composed:
    """A source that is made from others whenever it is needed, and so takes no memory."""

    make: Callable[[], Image.Image]
    size: tuple[int, int]


class Picture:
    """`held` is shared by a batch, and has its decoded pictures, the latest last."""

    def __init__(self, source: Any, held: dict[object, Image.Image]) -> None:
        self.source, self._held, self._key = source, held, object()
        if isinstance(source, io.IOBase):  # it can be read only once
            self.source = {"bytes": source.read(), "path": getattr(source, "name", None)}
        self.size = source.size if isinstance(source, Composed) else self.image.size

    @property
    def image(self) -> Image.Image:
        """Keep no reference to it."""
        held = self._held
        if self._key not in held:
            while sum(image.width * image.height for image in held.values()) > HELD_PIXELS:
                del held[next(iter(held))]
            source = self.source
            held[self._key] = source.make() if isinstance(source, Composed) else open_image(source)
        return held[self._key]

    def painted(self, paint: Callable[[Image.Image], Image.Image]) -> "Picture":
        return Picture(Composed(lambda: paint(self.image), self.size), self._held)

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
    """An item with its pictures found sound, and its box, question and partitions checked."""

    referent: Referent
    picture: Picture  # the first
    box: Box  # all of that picture, unless it `has_box`
    question: str | None = None
    partitions: Partitions | None = None  # None for target, location and context
    further: tuple[Picture, ...] = ()
    has_box: bool = True

    @property
    def pictures(self) -> tuple[Picture, ...]:
        return self.picture, *self.further

    @property
    def key(self) -> Hashable:
        """For a cache. It leaves out the referent's annotations."""
        digests = tuple(picture.digest for picture in self.pictures)
        partitions = self.partitions and self.partitions.digest
        return digests, self.has_box and self.box, self.question, partitions

    def target_mask(self) -> np.ndarray:
        """[height, width]: the box's pixels, of which an item without one has none."""
        mask = np.zeros(self.picture.size[::-1], dtype=bool)
        x1, y1, x2, y2 = pixel_corners(self.box, *self.picture.size)
        mask[y1:y2, x1:x2] = self.has_box
        return mask

    def owners(self) -> Partitions:
        """Its partitions' pixels and letters, which by default are target and context."""
        if self.partitions:
            return self.partitions
        entries, sizes = [Entry("target", region=self.box)], [self.picture.size]
        return Partitions.of(entries, self.referent, sizes, self.question or "", "context")

    def painted(
        self, names: Collection[str], paint: Callable[[Image.Image, np.ndarray], Image.Image]
    ) -> "Stimulus":
        """`paint` gets each picture that has pixels of those partitions, and their mask."""

        def mask(number: int) -> np.ndarray:
            owners = self.owners()
            return owners.mask(owners.pixels[number], names)

        def painted(number: int, picture: Picture) -> Picture:
            if not mask(number).any():
                return picture
            return picture.painted(lambda image: paint(image, mask(number)))

        first, *further = (painted(*numbered) for numbered in enumerate(self.pictures))
        return replace(self, picture=first, further=tuple(further))

    def degraded(self, degradations: Iterable[Degradation], seed: int) -> "Stimulus":
        stimulus = self
        for kind, name, level in degradations:
            paint = partial(DEGRADATIONS[kind], level=level, key=f"{seed}{name}{self.box}")
            stimulus = stimulus.painted([name], paint) if level else stimulus
        return stimulus

    def with_distractors(self) -> list["Stimulus"]:
        referent = self.referent | {"bbox": self.box}
        rivals = distractors_of(referent, *self.picture.size) if self.has_box else []
        return [self, *(replace(self, referent=r, box=box_numbers(r["bbox"])) for r in rivals)]


def open_stimuli(referents: Sequence[Referent]) -> list[Stimulus]:
    """A run of items of one image shares a `Picture`."""
    stimuli: list[Stimulus] = []
    held: dict[object, Image.Image] = {}
    for referent in referents:
        if stimuli and is_same_image(referent["image"], stimuli[-1].referent["image"]):
            picture = stimuli[-1].picture
        else:
            picture = Picture(referent["image"], held)
        sources = (referent.get("images") or ())[1:]
        if len(sources) >= MOST_PICTURES:
            raise InputError(f"An item has over {MOST_PICTURES} pictures. Give fewer.")
        stimuli.append(_stimulus(referent, [picture, *(Picture(s, held) for s in sources)]))
    return stimuli


def _stimulus(referent: Referent, pictures: list[Picture]) -> Stimulus:
    """Without a box or a question, a partition named `target` is the object to describe. Without
    a box or partitions, those are the pictures and the question.
    """
    (picture, *further), sizes = pictures, [picture.size for picture in pictures]
    question, box, given = _question(referent), referent.get("bbox"), referent.get("partitions")
    entries = [] if given is None else entries_of(given, referent, sizes, question)
    rest = {}
    targets = [entry.region for entry in entries if entry.name == "target"]
    if box is None and not question and targets and targets[0] is not None and not further:
        rows, columns = bounds(region_mask("target", targets[0], referent, sizes[0], "partition"))
        box = columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start
        rest = {"rest": "context"} if len(entries) == 1 else {}
    if box is None and not entries:
        entries = entries_of("pictures", referent, sizes, question)
        entries += [Entry("question", span=(0, len(question)))] * bool(question)
    if box is not None and further:
        raise InputError(
            "An item has a box and several pictures. Give the box as a partition, as in "
            '{"dog": {"image": 0, "region": box}}.'
        )
    partitions = None
    if entries:
        partitions = Partitions.of(entries, referent, sizes, question, **rest)
        partitions = replace(partitions, grid=None if given is None else grid_of(given))
    checked = check_box((0, 0, *picture.size) if box is None else box, *picture.size)
    return Stimulus(
        referent, picture, checked, question or None, partitions, (*further,), box is not None
    )


def _question(referent: Referent) -> str:
    if (question := referent.get("question")) is None:
        return ""
    if not (isinstance(question, str) and question.strip()):
        raise InputError(f"The question {question!r:.60} has no words. Give one text, or none.")
    if len(question) > LONGEST_QUESTION:
        raise InputError(f"The question has over {LONGEST_QUESTION:,} characters. Shorten it.")
    return unicodedata.normalize("NFC", question).strip()
