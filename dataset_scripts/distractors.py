"""A referent's `objects`, and those that an expression might be taken for. Needs no torch."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, cast

from dataset_scripts.schema import Referent
from modeling_reg.core.boxes import Box, box_numbers, check_box, clipped_box
from modeling_reg.core.errors import InputError

logger = logging.getLogger(__name__)

MOST_OBJECTS = 128  # no image of COCO has as many
SAME_OBJECT = 0.5  # the `overlap` from which two boxes count as one object's, as in detection

ObjectEntry = dict[str, Any]


_OBJECT = ("ann_id", "bbox", "category")
_numbers = partial(
    box_numbers, kind="distractor", form="distractors as [[x, y, width, height], ...]"
)


def _centre(box: Sequence[float]) -> tuple[float, float]:
    return box[0] + box[2] / 2, box[1] + box[3] / 2


class Neighbours:
    """The objects of one image. Listing all for each of a shelf's n boxes would cost n²."""

    def __init__(self, objects: list[ObjectEntry]) -> None:
        self.objects = objects

    def around(
        self, box: Sequence[float], category: str | None, is_target: Callable[[ObjectEntry], bool]
    ) -> list[ObjectEntry]:
        """The others, in the source's order. Of too many, the nearest of the target's category,
        which are its distractors, and then the nearest of the rest.
        """
        if len(self.objects) <= MOST_OBJECTS + 1:
            return [other for other in self.objects if not is_target(other)]
        near: dict[int, None] = {}
        for group in dict.fromkeys((category, None)):
            if group in self._trees:
                members, tree = self._trees[group]
                ranks = range(1, min(len(members), MOST_OBJECTS + 1) + 1)
                near |= dict.fromkeys(members[i] for i in tree.query(_centre(box), ranks)[1])
        others = [index for index in near if not is_target(self.objects[index])]
        return [self.objects[index] for index in sorted(others[:MOST_OBJECTS])]

    @cached_property
    def _trees(self) -> dict[str | None, tuple[list[int], Any]]:
        """By category, and under None for all."""
        from scipy.spatial import KDTree

        groups = defaultdict(list)
        for index, item in enumerate(self.objects):
            for group in {item["category"], None}:
                groups[group].append(index)
        return {
            group: (members, KDTree([_centre(self.objects[i]["bbox"]) for i in members]))
            for group, members in groups.items()
        }


def is_distractor(category: str | None, of_target: str | None) -> bool:
    """For another object of the same image. Boxes without a category count as one category."""
    return (category or None) == (of_target or None)


def distractors_of(referent: Referent, width: float, height: float) -> list[Referent]:
    """The boxes under `distractors`, else the `objects` of its category, each as a referent.

    They are clipped to the image. One that is empty, or repeats another box, is left out.
    """
    objects, category = _listed(referent.get("objects")), referent.get("category")
    if not all(isinstance(other, Mapping) and "bbox" in other for other in objects):
        raise InputError('Give `objects` as [{"bbox": [x, y, width, height], "category": "dog"}].')
    given = referent.get("distractors")
    if given is None:
        rivals = [other for other in objects if is_distractor(other.get("category"), category)]
    else:
        known = {_numbers(other["bbox"]): other for other in objects}
        rivals = [known.get(_numbers(box), {"bbox": box}) for box in _listed(given)]

    known_boxes = {_rounded(check_box(referent["bbox"], width, height))}
    distractors: list[Referent] = []
    target = {name: referent.get(name) for name in _OBJECT}
    for rival in rivals:
        box = clipped_box(_numbers(rival["bbox"]), width, height)
        if box is None:
            logger.warning(
                f"the distractor {list(_numbers(rival['bbox']))} covers no part of the "
                f"{width}x{height} image, and is left out."
            )
        elif _rounded(box) not in known_boxes:
            known_boxes.add(_rounded(box))
            # An extra partition may read `objects`, so they are those around the distractor.
            around = [target if other is rival else other for other in objects]
            changes = {"ref_id": None, "ann_id": None, "sentences": [], **rival}
            changes |= {"bbox": box, "objects": around, "distractors": None}
            distractors.append(cast(Referent, {**referent, **changes}))
    if given is not None:  # and a comparison reads these
        boxes = [referent["bbox"], *(rival["bbox"] for rival in distractors)]
        for index, rival in enumerate(distractors, 1):
            rival["distractors"] = boxes[:index] + boxes[index + 1 :]
    return distractors


def _rounded(box: Box) -> tuple[float, ...]:
    return tuple(round(value, 3) for value in box)


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"Give `distractors` and `objects` as lists, not {values!r}.")
    return list(values)
