"""A detector's boxes for one picture."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torchvision.ops import nms
from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection
from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES

from modeling_reg.checkpoints.provenance import weights_digest
from modeling_reg.core.boxes import Box, clipped_box
from modeling_reg.core.cache import digest
from modeling_reg.core.devices import pick_device
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import fetching, on_hub, without_progress_bars, without_warnings
from modeling_reg.labelling.detect.options import DETECTOR, DetectOptions

SAME_OBJECT = 0.7  # IoU past which two boxes are one object found twice, whatever their classes


class Detection(NamedTuple):
    bbox: Box
    category: str
    score: float


class Detector:
    def __init__(self, options: DetectOptions, device: Any = None) -> None:
        self.options, name = options, options.detector
        self.name = Path(name).resolve().name if Path(name).is_dir() else name
        repository, how = on_hub(name)
        how["trust_remote_code"] = False
        with fetching(name), without_progress_bars(), without_warnings():
            config = AutoConfig.from_pretrained(repository, **how)
            if config.model_type not in MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES:
                raise InputError(
                    f"--detector {name} is a {config.model_type} model, not a detector with "
                    f"classes of its own. Choose one such as {DETECTOR}."
                )
            self.classes = {*self._chosen(sorted({*config.id2label.values()} - {"N/A"}))}
            self.processor = AutoImageProcessor.from_pretrained(repository, **how)
            model, found = AutoModelForObjectDetection.from_pretrained(
                repository, dtype=torch.float32, output_loading_info=True, **how
            )
        if missing := sorted(found["missing_keys"]):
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
        (found,) = self.processor.post_process_object_detection(
            outputs, threshold=self.options.threshold, target_sizes=[image.size[::-1]]
        )
        corners, scores, labels = (found[key].cpu() for key in ("boxes", "scores", "labels"))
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
