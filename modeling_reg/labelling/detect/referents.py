"""From a picture's detections to referents, and to the `objects` of a box that the user gave."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from dataset_scripts.distractors import is_distractor
from dataset_scripts.neighbours import Neighbours
from dataset_scripts.records import Referent, SceneObject
from modeling_reg.core.boxes import overlap
from modeling_reg.labelling.detect.detector import Detection, Detector

MATCH = 0.5  # IoU from which a detection is an object that is known already


def detected_referents(
    found: Sequence[Detection], detector: Detector, first_id: int = 0
) -> Iterator[dict[str, Any]]:
    """Those of the wanted classes, with all others as their `objects`."""
    objects = [
        {"ann_id": number, "bbox": one.bbox, "category": one.category}
        for number, one in enumerate(found, first_id)
    ]
    neighbours = Neighbours(objects)
    for one, own in zip(found, objects, strict=True):
        if detector.is_wanted(one):
            around = neighbours.around(one.bbox, one.category, own.__eq__)
            yield own | {"objects": around, "detector_score": one.score}


def with_detected(referent: Referent, found: Sequence[Detection]) -> Referent:
    """The detector's classes need not be the user's, so the class that it gives the target itself
    counts as the target's category.
    """
    box, objects = referent["bbox"], list(referent["objects"])
    same = max(found, key=lambda one: overlap(one.bbox, box), default=None)
    alike = same.category if same and overlap(same.bbox, box) >= MATCH else None
    added: list[SceneObject] = [
        {
            "ann_id": None,
            "bbox": one.bbox,
            "category": referent["category"] if one.category == alike else one.category,
        }
        for one in found
        if all(overlap(one.bbox, known["bbox"]) < MATCH for known in (referent, *objects))
    ]
    return {**referent, "objects": objects + added}


def in_picture(given: Sequence[Referent], detector: Detector, name: str) -> list[Referent]:
    """For referents of one opened picture, which have `distractors`: the detections of their
    kind join those. If the first has no `bbox`, the detections are the referents.
    """
    found = detector.find(given[0]["image"])
    if given[0]["bbox"] is None:
        targets = [
            cast(Referent, {**given[0], **detected, "distractors": None})
            for detected in detected_referents(found, detector)
        ]
        if not targets:
            raise detector.found_nothing(name)
        return targets
    rows: list[Referent] = []
    for referent in given:
        objects = with_detected(referent, found)["objects"]
        distractors = referent["distractors"] or ()
        alike = [
            one["bbox"]
            for one in objects
            if is_distractor(one["category"], referent["category"])
            and all(overlap(one["bbox"], box) < MATCH for box in distractors)
        ]
        rows.append({**referent, "objects": objects, "distractors": [*distractors, *alike]})
    return rows
