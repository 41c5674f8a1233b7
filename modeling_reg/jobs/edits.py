"""Conditions that edit the photograph: the object moves or changes its scene, or a function of the
user's does what it likes. Needs no torch.
"""

import copy
import functools
import inspect
import json
import runpy
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from PIL import Image, ImageOps
from pydantic import BaseModel, ValidationError

from dataset_scripts.schema import Referent, SceneObject
from modeling_reg.core.boxes import Box, clipped_box, covered_share, pixel_corners
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.images import open_image
from modeling_reg.partitions.painting import repainted
from modeling_reg.speakers.stimuli import Composed, Stimulus, open_stimuli
from modeling_reg.text.nouns import plain_kind

if TYPE_CHECKING:
    from datasets import Dataset

EDITS = ("scene", "move", "edit", "level")  # a condition's keys; the last goes with `edit`
OWN, FOREIGN, SIMILAR = "own", "foreign", "similar"
_PLACES = {  # of the box, from 0 to 1 of the room that it has across and down; None stays
    "left": (0, None),
    "right": (1, None),
    "top": (None, 0),
    "bottom": (None, 1),
    "centre": (0.5, 0.5),
}
CHOICES = {"scene": (OWN, FOREIGN, SIMILAR), "move": (*_PLACES, "mirror")}
EDITABLE = ("image", "bbox", "category", "objects", "sentences", "question", "partitions")
MOSTLY = 0.5  # of another object: with more in the target's box, it goes where the box goes

Edit = str | Callable[..., Any]  # FILE.py:FUNCTION, or from Python the function


def edit_name(edit: Edit) -> str:
    return edit.rpartition(":")[2] if isinstance(edit, str) else getattr(edit, "__name__", "edit")


def edit_file(edit: Edit) -> str | None:
    return edit.rpartition(":")[0] if isinstance(edit, str) else None


def edit_digest(edit: Edit) -> str | None:
    """None for a function in memory, of which nothing tells whether it has changed."""
    file = edit_file(edit)
    return file and digest(as_stored(file).read_bytes())


def edit_function(edit: Edit) -> Callable[..., Any]:
    if callable(edit):
        return edit
    file = edit_file(edit)
    if not (file and as_stored(file).is_file()):
        raise InputError(
            f"A condition has edit={edit}, and there is no such file. Name a Python file and a "
            "function in it, as in edit=edits.py:grey."
        )
    if not callable(function := _names_in(file, edit_digest(edit)).get(edit_name(edit))):
        raise InputError(f"{file} has no function {edit_name(edit)}. Check the name.")
    return function


@functools.lru_cache(maxsize=16)
def _names_in(file: str, content_digest: str) -> dict[str, Any]:
    return runpy.run_path(str(as_stored(file)))


class Editor:
    """For the items of one split. The photographs of its `rows` are the other scenes."""

    def __init__(self, rows: "Dataset", seed: int) -> None:
        self.rows, self.seed = rows, seed
        self._hosts = functools.cache(self._rows_of_hosts)

    def edited(self, stimulus: Stimulus, edits: Mapping[str, Any]) -> Stimulus | None:
        """None where they do not fit the item. An item whose annotations no longer hold as they
        were has `is_rearranged`.
        """
        edited: Stimulus | None = stimulus
        if edits.keys() & CHOICES.keys():
            edited = self._pasted(stimulus, edits.get("scene"), edits.get("move"))
        if edited and "edit" in edits:
            level = {"level": edits["level"]} if "level" in edits else {}
            edited = _by_function(edited, edits["edit"], level)
        return edited

    def _pasted(self, stimulus: Stimulus, scene: str | None, move: str | None) -> Stimulus | None:
        if stimulus.partitions or not stimulus.has_box:
            return None
        referent, size, box = stimulus.referent, stimulus.picture.size, stimulus.box
        corners = pixel_corners(box, *size)
        shift = _shift(corners, size, move)
        others = referent.get("objects") or ()
        carried = [o for o in others if covered_share(o["bbox"], box) > MOSTLY]
        around, host = [o for o in others if o not in carried], None
        if scene:
            if (host := self._host(referent, box, has_kind=scene == SIMILAR)) is None:
                return None
            around = _fitted_objects(host, size)

        def compose() -> Image.Image:
            if host:
                canvas = ImageOps.fit(open_image(host["image"]), size)
            else:
                canvas = repainted(stimulus.picture.image, stimulus.target_mask())
            place = corners[0] + shift[0], corners[1] + shift[1]
            canvas.paste(stimulus.picture.image.crop(corners), place)
            return canvas

        moved = _shifted(box, shift)
        objects = [o for o in around if covered_share(o["bbox"], moved) <= MOSTLY]
        objects += [o | {"bbox": _shifted(o["bbox"], shift)} for o in carried]
        changes = {
            "image": Composed(compose, size),
            "bbox": clipped_box(moved, *size),
            "objects": _within(objects, size),
            "scene_image_id": (host or referent).get("image_id"),
        }
        return _rearranged(stimulus, changes)

    def _host(self, referent: Referent, box: Box, has_kind: bool) -> Referent | None:
        """A row of another photograph that shows the target's kind, or does not."""
        if not (kind := _kind(referent.get("category"))):
            return None
        image_ids, numbers = self._hosts(kind, has_kind)
        if not len(numbers := numbers[image_ids != referent["image_id"]]):
            return None
        key = f"{self.seed} {referent['image_id']} {box}"
        return self.rows[int(np.random.default_rng(zlib.crc32(key.encode())).choice(numbers))]

    def _rows_of_hosts(self, kind: str, has_kind: bool) -> tuple[np.ndarray, np.ndarray]:
        hosts = {
            image_id: number
            for image_id, (number, kinds) in self._photographs.items()
            if (kind in kinds) == has_kind
        }
        return np.array([*hosts], dtype=object), np.array([*hosts.values()], dtype=int)

    @functools.cached_property
    def _photographs(self) -> dict[Any, tuple[int, set[str | None]]]:
        """Each one's first row, and the kinds that any of its rows knows in it."""
        photographs: dict[Any, tuple[int, set[str | None]]] = {}
        for number, row in enumerate(self.rows.select_columns(["image_id", "category", "objects"])):
            _, kinds = photographs.setdefault(row["image_id"], (number, set()))
            kinds.update(_kind(item["category"]) for item in (row, *row["objects"]))
        return photographs


def _kind(category: str | None) -> str | None:
    return plain_kind(category) or category  # which may be a number


def _shift(corners: Sequence[int], size: Sequence[int], move: str | None) -> tuple[int, int]:
    starts = corners[:2]
    rooms = [size[axis] - (corners[axis + 2] - corners[axis]) for axis in (0, 1)]
    if move == "mirror":
        return rooms[0] - 2 * starts[0], 0
    across, down = (
        0 if place is None else round(place * room) - start
        for place, room, start in zip(
            _PLACES.get(move or "", (None,) * 2), rooms, starts, strict=True
        )
    )
    return across, down


def _shifted(box: Sequence[float], shift: Sequence[float], scale: float = 1) -> Box:
    x, y, width, height = (scale * value for value in box)
    return x + shift[0], y + shift[1], width, height


def _fitted_objects(host: Referent, size: Sequence[int]) -> list[SceneObject]:
    """All of its photograph's, once that is scaled to fill `size` and cut off around its middle."""
    scale = max(size[0] / host["width"], size[1] / host["height"])
    shift = (size[0] - scale * host["width"]) / 2, (size[1] - scale * host["height"]) / 2
    return [
        SceneObject(
            ann_id=o["ann_id"], bbox=_shifted(o["bbox"], shift, scale), category=o["category"]
        )
        for o in (host, *host["objects"])
        if o["bbox"]
    ]


def _within(objects: Iterable[SceneObject], size: Sequence[int]) -> list[SceneObject]:
    boxes = ((other, clipped_box(cast(Box, other["bbox"]), *size)) for other in objects)
    return [other | {"bbox": box} for other, box in boxes if box]


def _rearranged(stimulus: Stimulus, changes: Mapping[str, Any]) -> Stimulus:
    referent = cast(Referent, {**stimulus.referent, **changes, "is_rearranged": True})
    if referent.get("images"):
        referent["images"] = [referent["image"], *(referent["images"] or ())[1:]]
    (edited,) = open_stimuli([referent])
    referent["width"], referent["height"] = edited.picture.size
    return edited


class _Object(BaseModel):
    ann_id: int | str | None = None
    bbox: tuple[float, float, float, float]
    category: str | None = None


class _Annotations(BaseModel):
    """Those of `EDITABLE` that opening an item does not check."""

    category: str | None = None
    sentences: list[str] = []
    objects: list[_Object] = []


def _by_function(stimulus: Stimulus, edit: Edit, level: Mapping[str, float]) -> Stimulus | None:
    """The function gets the item with its own copy of the picture, and gives a picture, some of
    the item's fields, or None to leave the item out.
    """
    item: dict[str, Any] = {**stimulus.referent, "image": None}
    item["columns"] = json.loads(item.get("columns") or "{}")
    function, name = edit_function(edit), f"The edit {edit_name(edit)}"
    try:
        inspect.signature(function).bind(item, **level)
    except TypeError:
        raise InputError(
            f"{name} must take (item{', level' * bool(level)}), as the condition has "
            f"{'a' if level else 'no'} level. Change one of them."
        ) from None
    try:
        result = function(copy.deepcopy(item) | {"image": stimulus.picture.image.copy()}, **level)
    except Exception as error:
        error.add_note(f"{name} failed on ref_id {item.get('ref_id')}.")
        raise
    if result is None:
        return None
    if isinstance(result, Image.Image) and result.size == stimulus.picture.size:
        return replace(stimulus, picture=stimulus.picture.painted(lambda _: open_image(result)))
    changes = {"image": result} if isinstance(result, Image.Image) else result
    if not isinstance(changes, Mapping) or any(
        key not in item or changes[key] != item[key] for key in changes.keys() - {*EDITABLE}
    ):
        raise InputError(
            f"{name} gives {result!r:.60}. It must give a PIL image, a dict that changes any of "
            f"{', '.join(EDITABLE)}, or None."
        )
    try:
        return _changed(stimulus, {key: changes[key] for key in EDITABLE if key in changes})
    except InputError as error:
        raise InputError(f"{name}, on ref_id {item.get('ref_id')}: {error}") from None


def _changed(stimulus: Stimulus, changes: dict[str, Any]) -> Stimulus:
    """Refuses what would leave an annotation stale, or could not be paired with the item."""
    referent: Mapping[str, Any] = stimulus.referent
    try:
        changes |= _Annotations.model_validate(changes).model_dump(include={*changes})
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{fault['loc'][0]} is not as the item has it. {fault['msg']}.") from None
    is_other_kind = _kind(changes.get("category", referent["category"])) != _kind(
        referent["category"]
    )
    if is_other_kind and changes.get("sentences", referent["sentences"]) == referent["sentences"]:
        changes["sentences"] = []
    edited = _rearranged(stimulus, changes)
    if "image" in changes and (edited.picture.size, edited.box) != (
        stimulus.picture.size,
        stimulus.box,
    ):
        placed = [key for key in ("bbox", "objects", "partitions") if referent.get(key)]
        if not changes.keys() >= {*placed}:
            raise InputError(
                "it changes the picture's size or the box's place in it, so it must say where "
                f"everything is. Give a dict with image, {', '.join(placed)}."
            )
    kinds = [
        (s.has_box, bool(s.question), s.partitions and s.partitions.names)
        for s in (stimulus, edited)
    ]
    if kinds[0] != kinds[1]:
        raise InputError(
            "it adds or removes a box, a question or a partition, so its values could not be "
            "paired with the item's. Analyse such items in a run of their own."
        )
    return edited
