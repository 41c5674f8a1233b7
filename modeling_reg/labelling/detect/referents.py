"""Detections as referents, or as the `objects` of a given box."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from dataset_scripts.distractors import Neighbours, is_distractor
from dataset_scripts.schema import Referent, SceneObject
from modeling_reg.core.boxes import overlap
from modeling_reg.labelling.detect.detector import Detection, Detector

MATCH = 0.5  # IoU from which a detection is an object that is known already


def detected_referents(
    detections: Sequence[Detection], first_id: int = 0
) -> Iterator[dict[str, Any]]:
    """Those of the wanted classes, with all others as their `objects`."""
    objects = [
        {"ann_id": number, "bbox": detection.bbox, "category": detection.category}
        for number, detection in enumerate(detections, first_id)
    ]
    neighbours = Neighbours(objects)
    for detection, target in zip(detections, objects, strict=True):
        if detection.is_wanted:
            around = neighbours.around(detection.bbox, detection.category, target.__eq__)
            yield target | {"objects": around, "detector_score": detection.score}


def with_detected(referent: Referent, detections: Sequence[Detection]) -> Referent:
    """The detector's classes need not be the user's, so the class that it gives the target itself
    counts as the target's category.
    """
    box, objects = referent["bbox"], list(referent["objects"])
    same = max(detections, key=lambda detection: overlap(detection.bbox, box), default=None)
    alike = same.category if same and overlap(same.bbox, box) >= MATCH else None
    added: list[SceneObject] = [
        {
            "ann_id": None,
            "bbox": detection.bbox,
            "category": referent["category"] if detection.category == alike else detection.category,
        }
        for detection in detections
        if all(overlap(detection.bbox, known["bbox"]) < MATCH for known in (referent, *objects))
    ]
    return {**referent, "objects": objects + added}


def in_picture(given: Sequence[Referent], detector: Detector, name: str) -> list[Referent]:
    """For referents of one opened picture, which have `distractors`: the detections of their
    kind join those. If the first has no `bbox`, the detections are the referents.
    """
    detections = detector.find(given[0]["image"])
    if given[0]["bbox"] is None:
        targets = [
            cast(Referent, {**given[0], **detected, "distractors": None})
            for detected in detected_referents(detections)
        ]
        if not targets:
            raise detector.found_nothing(name)
        return targets
    rows: list[Referent] = []
    for referent in given:
        objects = with_detected(referent, detections)["objects"]
        distractors = referent["distractors"] or ()
        alike = [
            other["bbox"]
            for other in objects
            if is_distractor(other["category"], referent["category"])
            and all(overlap(other["bbox"], box) < MATCH for box in distractors)
        ]
        rows.append({**referent, "objects": objects, "distractors": [*distractors, *alike]})
    return rows
