"""A listener that reads the colours of painted boxes, and a very small random detector."""

import math
from types import SimpleNamespace

import torch
from PIL import Image, ImageColor, ImageDraw
from transformers import YolosConfig, YolosForObjectDetection, YolosImageProcessor

from modeling_reg.listeners.base import BoxScores

PAINTS = ("red", "green", "blue")


def painted(boxes, size=(200, 100)):
    """Of (box, colour) pairs."""
    image = Image.new("RGB", size, "white")
    for (x, y, w, h), colour in boxes:
        ImageDraw.Draw(image).rectangle((x, y, x + w - 1, y + h - 1), colour)
    return image


class ColourListener:
    """It takes every noun for true, and cannot tell boxes apart by place. Asked for the kind, it
    sees a cat in white, a tiger or else a zebra in orange, a duck in yellow, and otherwise a dog.
    """

    fingerprint = model_fingerprint = "colours"
    config = SimpleNamespace(fits_above=0)

    def share_with(self, speaker):
        pass

    def logits(self, group, things):
        def logit(subject, thing):
            x, y, w, h = subject.box
            paint = subject.picture.image.getpixel((x + w // 2, y + h // 2))
            named = [
                ImageColor.getrgb(word) for word in thing.split() if word in ImageColor.colormap
            ]
            return 0.0 if not named else 5.0 if paint in named else -5.0

        return torch.tensor([[logit(one, thing) for one in group] for thing in things])

    def kind_logits(self, subject, captions):
        x, y, w, h = subject.box
        paint = subject.picture.image.getpixel((x + w // 2, y + h // 2))
        seen = {
            ImageColor.getrgb("white"): {"cat": 20.0},
            ImageColor.getrgb("orange"): {"tiger": 20 + math.log(3), "zebra": 20.0},
            ImageColor.getrgb("yellow"): {"duck": 20.0},
        }.get(paint, {"dog": 20.0})
        return torch.tensor([seen.get(caption.split(maxsplit=4)[4], 0.0) for caption in captions])

    def score_boxes(self, group, texts):
        return BoxScores([[9.0] + [0.0] * (len(group) - 1) for _ in texts], [])


def save_detector(folder):
    """Its three queries always find a dog on the left, a dog on the right and a cat between."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = YolosConfig(
        **sizes, num_hidden_layers=1, image_size=[32, 32], num_detection_tokens=3,
        id2label={0: "dog", 1: "cat", 2: "traffic_light"},
    )  # fmt: skip
    model = YolosForObjectDetection(config)
    centres = torch.tensor([[0.15, 0.5, 0.2, 0.4], [0.85, 0.5, 0.2, 0.4], [0.5, 0.5, 0.2, 0.4]])
    classes = torch.tensor([[9.0, 0, 0, 0], [8, 0, 0, 0], [0, 3, 0, 0]])
    with torch.no_grad():
        for weight in model.parameters():
            weight.zero_()
        model.vit.embeddings.detection_tokens[0] = torch.eye(3, 8)
        model.vit.layernorm.weight.fill_(1)
        for head, wanted in (
            (model.bbox_predictor, centres.logit()),
            (model.class_labels_classifier, classes),
        ):
            for layer in head.layers[:-1]:
                layer.weight.copy_(torch.eye(8))
            head.layers[-1].weight[:, :3] = wanted.T / 7**0.5  # what the norm makes of a lone 1
    model.save_pretrained(folder)
    YolosImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder
