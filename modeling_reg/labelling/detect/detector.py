"""A detector's boxes for one picture, named by the classes that the user asked for."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from PIL import Image
from pydantic import TypeAdapter
from torchvision.ops import nms

from dataset_scripts.coco_names import COCO_CATEGORIES
from dataset_scripts.schema import Referent
from modeling_reg.checkpoints.names import BUNDLED_LISTENER
from modeling_reg.core.boxes import Box, clipped_box, covered_share
from modeling_reg.core.cache import cache_folder, cached_bytes, digest, entry_path
from modeling_reg.core.devices import pick_device
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import read_image_bytes
from modeling_reg.core.images import open_image
from modeling_reg.labelling.detect.networks import ClosedNetwork, Network, load_network
from modeling_reg.labelling.options import DETECTOR, MIN_SIZE, OPEN_DETECTOR, DetectOptions
from modeling_reg.labelling.verify.categories import beliefs_in
from modeling_reg.listeners.embedding.listener import EmbeddingListener
from modeling_reg.listeners.loading import open_embedding_listener
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.stimuli import open_stimuli
from modeling_reg.text.nouns import name_of

logger = logging.getLogger(__name__)

SAME_OBJECT = 0.7  # IoU past which two boxes are one object found twice, whatever their classes
TINY_SHARE = 0.02  # of a picture: a box that covers more is not tiny, however few its pixels

# Where the listener names the boxes.
MOST_PROPOSALS = 20  # in a picture, beyond those that it is sure of
BELIEVED, POSSIBLE = 0.5, 0.2  # the listener's probability for a class
PART = 0.7  # of a box, which then is a part of the object that covers it
WEAK = 1 / 3  # of a box's score: one below that which touches it shows the same object


class Detection(NamedTuple):
    bbox: Box
    category: str
    score: float
    is_wanted: bool  # the others are not described, but are still there to be mistaken for one


class Detector:
    def __init__(
        self,
        options: DetectOptions,
        device: Any = None,
        listener: Callable[[], EmbeddingListener] | None = None,
    ) -> None:
        """`listener` opens the one that names boxes, where that is needed."""
        self.min_size = options.min_size
        name, self.network = _chosen_network(options, pick_device(device))
        self.name = Path(name).resolve().name if Path(name).is_dir() else name
        is_closed = isinstance(self.network, ClosedNetwork)
        own_labels = [*self.network.labels.values()] * is_closed
        self.classes = _classes(options.classes, own_labels)
        self.foreign = [name for name in self.classes if name not in own_labels]
        if is_closed and self.foreign:
            logger.info(
                f"{self.name} has no class {_listed(self.foreign)}, so the listener looks for that "
                "in its boxes."
            )
        self.listener = listener or cache(
            partial(open_embedding_listener, BUNDLED_LISTENER, SpeakerOptions(device=device))
        )
        self.threshold = self.least = options.threshold or 0
        if options.threshold is None:
            self.threshold = self.network.threshold
            self.least = self.network.least_proposed if self.foreign else self.threshold
        self.fingerprint = digest(
            self.network.fingerprint(),
            self.foreign and self.listener().fingerprint,
            [sorted(self.classes), self.threshold, self.least, self.min_size],
        )

    def found_nothing(self, where: str) -> InputError:
        return InputError(
            f"{self.name} finds no {_listed(self.classes) or 'object'} in {where}, unless it is "
            f"tiny or has a score under {self.least:g}. Lower --detect-threshold or "
            "--detect-min-size, name other kinds with --detect-class, or choose another --detector."
        )

    @torch.no_grad()
    def find(self, image: Image.Image) -> list[Detection]:
        """Of an upright picture, the surest first."""
        detections = [*self._proposed(image)]
        if not self.foreign:
            return detections
        sure = sum(detection.score >= self.threshold for detection in detections)
        large = [d for d in detections if not self._is_tiny(d.bbox, image)]
        large = large[: min(sure, 5 * MOST_PROPOSALS) + MOST_PROPOSALS]
        referents = [cast(Referent, {"image": image, "bbox": d.bbox}) for d in large]
        names = [*map(_plain, self.classes)]
        beliefs = {
            detection: beliefs_in(names, stimulus, self.listener(), is_sought=True)
            for detection, stimulus in zip(large, open_stimuli(referents), strict=True)
        }
        named = (self._named(detection, beliefs.get(detection, ())) for detection in detections)
        return _without_parts([*filter(None, named)], self.foreign)

    def _proposed(self, image: Image.Image) -> Iterator[Detection]:
        corners, scores, labels = self.network.propose(image, self.least)
        for index in nms(corners, scores, SAME_OBJECT).tolist():
            x1, y1, x2, y2 = corners[index].tolist()
            box = clipped_box((x1, y1, x2 - x1, y2 - y1), *image.size)
            if box and min(box[2:]) >= 1:
                x, y, w, h = (int(10 * value) / 10 for value in box)  # down, to stay inside
                label, score = self.network.labels[int(labels[index])], float(scores[index])
                is_asked = not self.classes or label in self.classes
                is_wanted = is_asked and score >= self.threshold and not self._is_tiny(box, image)
                yield Detection((x, y, w, h), label, round(score, 4), is_wanted)

    def _is_tiny(self, box: Box, image: Image.Image) -> bool:
        usual = min(MIN_SIZE**2, TINY_SHARE * image.width * image.height)
        return box[2] * box[3] < (usual if self.min_size is None else self.min_size**2)

    def _named(self, detection: Detection, beliefs: Sequence[float]) -> Detection | None:
        """The detector's class stays unless the listener doubts it and believes in another."""
        belief_in = dict(zip(self.classes, beliefs, strict=False))
        best = max(self.foreign, key=lambda name: belief_in.get(name, 0))
        belief = belief_in.get(best, 0)
        if detection.is_wanted and (belief < BELIEVED or belief_in[detection.category] >= BELIEVED):
            return detection
        if belief >= POSSIBLE:
            return detection._replace(category=best, is_wanted=belief >= BELIEVED)
        return detection if detection.score >= self.threshold else None


def _chosen_network(options: DetectOptions, device: torch.device) -> tuple[str, Network]:
    classes, coco = _classes(options.classes, []), {*COCO_CATEGORIES.values()}
    if options.detector or coco.issuperset(_classes(options.classes, [*coco])):
        name = options.detector or DETECTOR
        return name, load_network(name, classes, device)
    try:
        return OPEN_DETECTOR, load_network(OPEN_DETECTOR, classes, device)
    except InputError as error:
        raise InputError(
            f"{error}\nThat is the default detector for classes that COCO lacks. The smaller "
            f"--detector google/owlvit-base-patch32 and --detector {DETECTOR} find them too."
        ) from None


def _classes(given: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Spelled as the detector's `labels` are, where it has them. Commas separate classes."""
    by_words = {_plain(label).lower(): label for label in labels}
    classes: dict[str, str] = {}
    for text in given:
        is_label = _plain(text).lower() in by_words
        for name in filter(None, map(_plain, [text] if is_label else text.split(","))):
            classes.setdefault(name.lower(), by_words.get(name.lower(), name))
    return [*classes.values()]


def _plain(label: str) -> str:
    return name_of(label.strip()) or label.strip()


def _listed(classes: Sequence[str]) -> str:
    return " or ".join(classes[:3]) + f" or {len(classes) - 3} more" * (len(classes) > 3)


def _without_parts(detections: Sequence[Detection], classes: Sequence[str]) -> list[Detection]:
    """The listener calls half a piano a piano too. Of two boxes of one class that seem to show one
    object, that with the greater product of score and size stays.
    """

    def rank(detection: Detection) -> tuple[bool, float]:
        return detection.is_wanted, detection.score * math.sqrt(math.prod(detection.bbox[2:]))

    def repeats(detection: Detection, other: Detection) -> bool:
        boxes = detection.bbox, other.bbox
        shared = max(covered_share(*boxes), covered_share(*boxes[::-1]))
        is_weak = detection.score < WEAK * other.score
        return detection.category == other.category and shared > (0 if is_weak else PART)

    kept: list[Detection] = []
    for detection in sorted(detections, key=rank, reverse=True):
        if detection.category not in classes or not any(repeats(detection, k) for k in kept):
            kept.append(detection)
    return [detection for detection in detections if detection in kept]


_DETECTIONS = TypeAdapter(list[Detection])


def detections_in(path: str, detector: Detector) -> list[Detection]:
    """They are kept in a file of the cache, so that no job finds them twice."""
    content = read_image_bytes(path)

    def detect() -> bytes:
        return _DETECTIONS.dump_json(detector.find(open_image({"bytes": content, "path": path})))

    entry = entry_path(cache_folder("detections") / detector.fingerprint, digest(content))
    return _DETECTIONS.validate_json(cached_bytes(entry, detect))
