"""A detector's boxes for one picture: as referents, or as the `objects` of a given box."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from PIL import Image
from pydantic import TypeAdapter
from torchvision.ops import nms
from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection
from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES

from dataset_scripts.distractors import Neighbours, is_distractor
from dataset_scripts.schema import Referent, SceneObject
from modeling_reg.checkpoints.provenance import weights_digest
from modeling_reg.core.boxes import Box, clipped_box, overlap
from modeling_reg.core.cache import cache_folder, cached_bytes, digest, entry_path
from modeling_reg.core.devices import pick_device
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import read_image_bytes
from modeling_reg.core.hub import fetching, on_hub, without_progress_bars, without_warnings
from modeling_reg.core.images import open_image
from modeling_reg.labelling.options import DETECTOR, DetectOptions

SAME_OBJECT = 0.7  # IoU past which two boxes are one object found twice, whatever their classes

MATCH = 0.5  # IoU from which a detection is an object that is known already


class Detection(NamedTuple):
    bbox: Box
    category: str
    score: float


class Detector:
    def __init__(self, options: DetectOptions, device: Any = None) -> None:
        self.options, name = options, options.detector
        self.name = Path(name).resolve().name if Path(name).is_dir() else name
        repository, keywords = on_hub(name)
        keywords["trust_remote_code"] = False
        with fetching(name), without_progress_bars(), without_warnings():
            config = AutoConfig.from_pretrained(repository, **keywords)
            if config.model_type not in MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES:
                raise InputError(
                    f"--detector {name} is a {config.model_type} model, not a detector with "
                    f"classes of its own. Choose one such as {DETECTOR}."
                )
            self.classes = {*self._chosen(sorted({*config.id2label.values()} - {"N/A"}))}
            self.processor = AutoImageProcessor.from_pretrained(repository, **keywords)
            model, loading = AutoModelForObjectDetection.from_pretrained(
                repository, dtype=torch.float32, output_loading_info=True, **keywords
            )
        if missing := sorted(loading["missing_keys"]):
            raise InputError(
                f"The weights of --detector {name} lack {missing[0]}, which would be random. "
                "Choose a checkpoint that was trained to detect."
            )
        self.fingerprint = digest(
            weights_digest(model.state_dict()),
            config.id2label,
            self.processor.to_json_string(),
            options.threshold,
            SAME_OBJECT,
        )
        self.model = model.eval().to(pick_device(device))

    def _chosen(self, labels: list[str]) -> Iterator[str]:
        by_name = {_plain(label): label for label in labels}
        for given in self.options.classes:
            for name in map(_plain, [given] if _plain(given) in by_name else given.split(",")):
                if name not in by_name:
                    meant = difflib.get_close_matches(name, by_name, 1, 0.8)
                    advice = f"Choose from: {', '.join(labels):.1000}."
                    raise InputError(
                        f"{self.name} has no class '{name}'. "
                        + (f"Did you mean {by_name[meant[0]]}?" if meant else advice)
                    )
                yield by_name[name]

    def is_wanted(self, detection: Detection) -> bool:
        """The others are not described, but are still there to be mistaken for one."""
        return not self.classes or detection.category in self.classes

    def found_nothing(self, where: str) -> InputError:
        what = " or ".join(sorted(self.classes)) or "object"
        return InputError(
            f"{self.name} finds no {what} in {where} with a score of {self.options.threshold:g} "
            "or more. Lower --detect-threshold, or choose another --detector."
        )

    @torch.no_grad()
    def find(self, image: Image.Image) -> list[Detection]:
        """Of an upright picture, the surest first."""
        inputs = self.processor(images=[image], return_tensors="pt").to(self.model.device)
        # oneDNN keeps kernels for each new shape of picture, which pins 25 MB of the heap a time.
        # Its `flags` would set others too, which differ between releases of PyTorch.
        kernels: Any = torch.backends.mkldnn
        was_enabled, kernels.enabled = kernels.enabled, False
        try:
            outputs = self.model(**inputs)
        finally:
            kernels.enabled = was_enabled
        (result,) = self.processor.post_process_object_detection(
            outputs, threshold=self.options.threshold, target_sizes=[image.size[::-1]]
        )
        corners, scores, labels = (result[key].cpu() for key in ("boxes", "scores", "labels"))
        detections = []
        for index in nms(corners, scores, SAME_OBJECT).tolist():
            x1, y1, x2, y2 = corners[index].tolist()
            box = clipped_box((x1, y1, x2 - x1, y2 - y1), *image.size)
            if box and min(box[2:]) >= 1:
                x, y, w, h = (int(10 * value) / 10 for value in box)  # down, to stay inside
                label = self.model.config.id2label[int(labels[index])]
                detections.append(Detection((x, y, w, h), label, round(float(scores[index]), 4)))
        return detections


def _plain(label: str) -> str:
    return " ".join(label.lower().replace("_", " ").split())


_DETECTIONS = TypeAdapter(list[Detection])


def detections_in(path: str, detector: Detector) -> list[Detection]:
    """They are kept in a file of the cache, so that no job finds them twice."""
    content = read_image_bytes(path)

    def detect() -> bytes:
        return _DETECTIONS.dump_json(detector.find(open_image({"bytes": content, "path": path})))

    entry = entry_path(cache_folder("detections") / detector.fingerprint, digest(content))
    return _DETECTIONS.validate_json(cached_bytes(entry, detect))


def detected_referents(
    detections: Sequence[Detection], detector: Detector, first_id: int = 0
) -> Iterator[dict[str, Any]]:
    """Those of the wanted classes, with all others as their `objects`."""
    objects = [
        {"ann_id": number, "bbox": detection.bbox, "category": detection.category}
        for number, detection in enumerate(detections, first_id)
    ]
    neighbours = Neighbours(objects)
    for detection, target in zip(detections, objects, strict=True):
        if detector.is_wanted(detection):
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
            for detected in detected_referents(detections, detector)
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
