"""The two kinds of object detector in transformers: with classes of its own, or for any words."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights
from torchvision.ops import box_convert
from transformers import (
    MODEL_FOR_OBJECT_DETECTION_MAPPING,
    MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING,
    AutoConfig,
    AutoImageProcessor,
    AutoModelForObjectDetection,
    AutoModelForZeroShotObjectDetection,
    AutoProcessor,
)

from modeling_reg.checkpoints.provenance import weights_digest
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import fetching, on_hub, without_progress_bars, without_warnings
from modeling_reg.labelling.options import DETECTOR
from modeling_reg.listeners.embedding.listener import photo_of

# Scores from a softmax over the classes run higher than those from a sigmoid for each.
_THRESHOLDS = {"detr": 0.9, "yolos": 0.8, "table-transformer": 0.8}
_DETR_SIZE = {"shortest_edge": 480, "longest_edge": 1333}  # the smallest that it was trained on


class Proposals(NamedTuple):
    corners: Tensor  # [boxes, 4], in pixels
    scores: Tensor
    labels: Tensor  # keys of `Network.labels`


class Network(ABC):
    auto_model: Any
    auto_processor: Any
    usual_threshold: float
    least_proposed: float  # the score from which a box is worth showing to the listener
    labels: dict[int, str]

    def __init__(self, name: str, config: Any, classes: Sequence[str]) -> None:
        repository, keywords = on_hub(name)
        keywords["trust_remote_code"] = False
        self.processor = self.auto_processor.from_pretrained(repository, **keywords)
        model, loading = self.auto_model.from_pretrained(
            repository, dtype=torch.float32, output_loading_info=True, **keywords
        )
        if missing := sorted(loading["missing_keys"]):
            raise InputError(
                f"The weights of --detector {name} lack {missing[0]}, which would be random. "
                "Choose a checkpoint that was trained to detect."
            )
        self.model, self.labels = model.eval(), dict(enumerate(classes))
        self.threshold = _THRESHOLDS.get(config.model_type, self.usual_threshold)

    def fingerprint(self) -> str:
        weights = weights_digest(self.model.state_dict())
        return digest(weights, self.labels, self.processor.to_json_string())

    @abstractmethod
    def propose(self, image: Image.Image, least: float) -> Proposals:
        """The boxes with a score over `least`."""

    def _run(self, inputs: Any) -> Any:
        # oneDNN keeps kernels for each new shape of picture, which pins 25 MB of the heap a time.
        # Its `flags` would set others too, which differ between releases of PyTorch.
        kernels: Any = torch.backends.mkldnn
        was_enabled, kernels.enabled = kernels.enabled, False
        try:
            return self.model(**inputs.to(self.model.device))
        finally:
            kernels.enabled = was_enabled


def _proposals(result: dict[str, Tensor]) -> Proposals:
    return Proposals(*(result[key].cpu() for key in ("boxes", "scores", "labels")))


def _fold_batch_norms(model: Any) -> None:
    """In DETR's ResNet each follows its convolution, and costs a sixth of the time on a CPU."""
    for block in [*model.modules()]:
        for (_, conv), (name, norm) in pairwise([*block.named_children()]):
            if isinstance(conv, nn.Conv2d) and hasattr(norm, "running_var"):
                statistics = norm.running_mean, norm.running_var, 1e-5, norm.weight, norm.bias
                conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
                setattr(block, name, nn.Identity())


class ClosedNetwork(Network):
    auto_model, auto_processor = AutoModelForObjectDetection, AutoImageProcessor
    usual_threshold = 0.5
    least_proposed = 0.02  # it is unsure of a kind that it never learned

    def __init__(self, name: str, config: Any, classes: Sequence[str]) -> None:
        super().__init__(name, config, classes)
        self.labels = config.id2label
        if name == DETECTOR:  # a third of the work, and what it then misses is tiny
            self.processor = type(self.processor).from_dict(
                self.processor.to_dict(), size=_DETR_SIZE
            )
            _fold_batch_norms(self.model)

    def propose(self, image: Image.Image, least: float) -> Proposals:
        outputs = self._run(self.processor(images=[image], return_tensors="pt"))
        (result,) = self.processor.post_process_object_detection(
            outputs, threshold=least, target_sizes=[image.size[::-1]]
        )
        return _proposals(result)


class OpenNetwork(Network):
    """It scores each box against each class's words, as OWLv2 and OmDet-Turbo do."""

    auto_model, auto_processor = AutoModelForZeroShotObjectDetection, AutoProcessor
    usual_threshold, least_proposed = 0.3, 0.1

    def propose(self, image: Image.Image, least: float) -> Proposals:
        texts = [*self.labels.values()]
        if self.model.config.model_type.startswith("owl"):
            texts = [*map(photo_of, texts)]
        inputs = self.processor(images=[image], text=[texts], truncation=True, return_tensors="pt")
        (result,) = self.processor.post_process_grounded_object_detection(
            self._run(inputs), threshold=least, target_sizes=[image.size[::-1]]
        )
        return _proposals(result)


class GroundingNetwork(OpenNetwork):
    """Grounding DINO scores each box against each token of one caption. Its processor would join
    the tokens of several classes into one label, so a class gets the score of its best token.
    """

    def propose(self, image: Image.Image, least: float) -> Proposals:
        parts = [self._propose(image, least, caption) for caption in self._captions()]
        return Proposals(*map(torch.cat, zip(*parts, strict=True)))

    def _captions(self) -> Iterator[dict[int, list[int]]]:
        """By label, the tokens of as many classes as one pass takes."""
        caption: dict[int, list[int]] = {}
        room = self.model.config.max_text_len - 2
        for label, name in self.labels.items():
            ids = self.processor.tokenizer.encode(
                f"{name.lower()}.", add_special_tokens=False, split_special_tokens=True
            )[-room:]
            if sum(map(len, caption.values())) + len(ids) > room:
                yield caption
                caption = {}
            caption[label] = ids
        yield caption

    def _propose(
        self, image: Image.Image, least: float, caption: dict[int, list[int]]
    ) -> Proposals:
        tokenizer, tokens = self.processor.tokenizer, [*caption.values()]
        ids = [
            tokenizer.cls_token_id,
            *(n for name in tokens for n in name),
            tokenizer.sep_token_id,
        ]
        inputs = self.processor.image_processor(images=[image], return_tensors="pt")
        inputs["input_ids"] = torch.tensor([ids])
        outputs = self._run(inputs)
        names = outputs.logits[0, :, 1 : len(ids) - 1].cpu().split([*map(len, tokens)], dim=1)
        logits = torch.stack([name[:, :-1].amax(1) for name in names], dim=1)  # less the full stop
        scores, best = logits.sigmoid().max(1)
        corners = box_convert(outputs.pred_boxes[0].cpu(), "cxcywh", "xyxy")
        labels, kept = torch.tensor([*caption])[best], scores > least
        return Proposals(corners[kept] * torch.tensor(image.size * 2), scores[kept], labels[kept])


def load_network(name: str, classes: Sequence[str], device: torch.device) -> Network:
    """`classes` are what a detector for any words is to find."""
    repository, keywords = on_hub(name)
    with fetching(name), without_progress_bars(), without_warnings():
        config = AutoConfig.from_pretrained(repository, trust_remote_code=False, **keywords)
        kind: type[Network] = GroundingNetwork if "grounding" in config.model_type else OpenNetwork
        if type(config) in MODEL_FOR_OBJECT_DETECTION_MAPPING:
            kind = ClosedNetwork
        elif type(config) not in MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING:
            raise InputError(
                f"--detector {name} is a {config.model_type} model, not a detector. Choose one "
                f"such as {DETECTOR}."
            )
        elif not classes:
            raise InputError(f"--detector {name} finds what you name. Add --detect-class WORDS.")
        network = kind(name, config, classes)
    network.model.to(device)
    return network
