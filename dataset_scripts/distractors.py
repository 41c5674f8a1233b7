"""The other objects that an expression might be taken for. Needs no torch."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, cast

from dataset_scripts.records import Referent
from modeling_reg.core.boxes import Box, box_numbers, check_box, clipped_box
from modeling_reg.core.errors import InputError

logger = logging.getLogger(__name__)

_OBJECT = ("ann_id", "bbox", "category")
_numbers = partial(
    box_numbers, kind="distractor", form="distractors as [[x, y, width, height], ...]"
)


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
