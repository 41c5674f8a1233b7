"""What the demo does with a visitor's request, apart from any page."""

import base64
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dataset_scripts.records import Referent
from modeling_reg.attribution.result import Description
from modeling_reg.demo.photographs import Photographs, uploaded_referent
from modeling_reg.demo.readout import readout_data
from modeling_reg.describer import Describer, Settings
from modeling_reg.items import referents_of
from modeling_reg.model.boxes import check_box
from modeling_reg.model.errors import InputError
from modeling_reg.pipeline import OPTIONS, build_settings
from modeling_reg.report.description_figure import description_figure
from modeling_reg.report.maps import partition_views
from modeling_reg.report.style import save_figure

# One visitor's request holds up everyone else's.
MAX_BOXES, MAX_BEAMS, MAX_CHARACTERS = 32, 10, 200
VIEW_SIDE = 320

Request = Mapping[str, Any]
"""A photograph's `key`, a `box`, `distractors`, a typed `expression`, and pipeline `options`."""


class Service:
    """Keeps nothing between requests. The app's queue calls it from one thread at a time."""

    def __init__(self, describer: Describer, photographs: Photographs) -> None:
        self.describer, self.photographs = describer, photographs

    def readout(self, request: Request) -> dict[str, Any]:
        referent, settings, descriptions = self._run(request)
        views = self._views(referent, settings, descriptions[0])
        data = readout_data(descriptions, settings.methods[0], views, referent["image"].size)
        return data | {"request": request}

    def figure(self, request: Request) -> str:
        """The figure of `refexp describe --figure`, as a data URL."""
        referent, settings, descriptions = self._run(request)
        noisy = [self.describer.noisy_views(referent, settings)] * len(descriptions)
        figure = description_figure(
            referent["image"], descriptions, settings.methods[0], settings.caption(), noisy
        )
        with tempfile.TemporaryDirectory() as folder:
            save_figure(figure, path := Path(folder) / "figure.png")
            return "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()

    def describe(
        self, content: bytes | None, boxes: Any, expression: str | None, options: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """What `refexp describe --json` prints."""
        if content is None or not isinstance(boxes, list) or not boxes:
            raise InputError("Send an image, and boxes as [[x, y, width, height], ...].")
        boxes = boxes if isinstance(boxes[0], list) else [boxes]
        settings = _settings(options, boxes, expression)
        photograph = uploaded_referent(content, "that was sent")
        del photograph["bbox"]
        referents = list(referents_of(photograph | {"boxes": boxes}))
        if expression:
            groups = self.describer.explain(referents, [[expression]] * len(referents), settings)
            descriptions = [group[0] for group in groups]
        else:
            descriptions = self.describer.describe(referents, settings)
        return [description.to_dict(settings.methods[0]) for description in descriptions]

    def _run(self, request: Request) -> tuple[Referent, Settings, list[Description]]:
        """The model's own expression, then the typed one if there is one."""
        typed, distractors = (request["expression"] or "").strip(), request["distractors"]
        settings = _settings(request["options"], [request["box"], *distractors], typed)
        settings = replace(settings, head_maps=True)
        referent = self.photographs.referent(request["key"])
        box = check_box(request["box"], *referent["image"].size)
        if referent["bbox"] is None or not np.allclose(box, referent["bbox"]):
            referent |= {"category": None, "sentences": []}  # those were another object's
        referent |= {"bbox": box, "distractors": distractors}
        descriptions = self.describer.describe([referent], settings)
        if typed:
            descriptions += self.describer.explain([referent], [[typed]], settings)[0]
        return referent, settings, descriptions

    def _views(
        self, referent: Referent, settings: Settings, description: Description
    ) -> dict[str, Image.Image]:
        """A view with noise is shown as the model received it."""
        image, (x, y, w, h) = referent["image"], description.box
        step = max(1, int(min(w, h) // VIEW_SIDE))  # padding a large photograph is slow
        box = (x / step, y / step, w / step, h / step)
        views = partition_views(image.reduce(step), box, description.layout, VIEW_SIDE)
        return views | self.describer.noisy_views(referent, settings)


def _settings(options: Mapping[str, Any], boxes: Sequence[Any], typed: str | None) -> Settings:
    if unknown := sorted(set(options) - set(OPTIONS)):
        raise InputError(f"Unknown option {unknown[0]}. Choose from: {', '.join(OPTIONS)}.")
    for what, count, limit in (
        ("boxes", len(boxes), MAX_BOXES),
        ("beams", options.get("num_beams") or 1, MAX_BEAMS),
        ("characters of an expression", len(typed or ""), MAX_CHARACTERS),
    ):
        if count > limit:
            raise InputError(f"The demo takes up to {limit} {what}, not {count}. Give fewer.")
    return build_settings(**options)
