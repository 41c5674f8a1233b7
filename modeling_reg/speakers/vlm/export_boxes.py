"""A box as a chosen model writes it, for data to train that model on. No weights are loaded."""

from functools import cache
from pathlib import Path

from PIL import Image
from transformers import AutoImageProcessor

from dataset_scripts.exports.annotations import BoxText
from modeling_reg.checkpoints.loading import saved_config
from modeling_reg.core.boxes import location_values
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import fetching, on_hub
from modeling_reg.speakers.vlm import locations
from modeling_reg.speakers.vlm.families import KNOWN

_Y_FIRST = "[{y1}, {x1}, {y2}, {x2}]"
_PLAIN = {
    "xyxy-1000": lambda corners, _: locations.in_steps(corners, locations.THOUSANDTHS, 1000, 1000),
    "yxyx-1000": lambda corners, _: locations.in_steps(corners, _Y_FIRST, 1000, 1000),
    "xyxy": lambda corners, size: locations.in_steps(corners, locations.THOUSANDTHS, *size),
    "xyxy-norm": lambda corners, _: locations.in_fractions(corners),
}


def box_text(name: str) -> BoxText:
    """`name` is a plain format, a family's `model_type`, or a model's folder or Hub id."""
    if name in _PLAIN:
        return lambda box, size: _PLAIN[name](location_values(box, *size)[:4], size)
    is_model = name not in KNOWN and ("/" in name or Path(name).is_dir())
    family = KNOWN.get(str(saved_config(name).get("model_type")) if is_model else name)
    if not (family and family.box):
        choices = [*_PLAIN, *(kind for kind, known in KNOWN.items() if known.box)]
        raise InputError(
            f"--coordinates {name}: it is not known how that writes boxes. Choose from "
            f"{', '.join(choices)}, or a model of those families."
        )
    if family.scale == "resized":
        if not is_model:
            raise InputError(
                f"--coordinates {name}: its pixels depend on the model's processor. Give the "
                "model's Hub id or folder."
            )
        repository, how = on_hub(name)
        with fetching(name):
            processor = AutoImageProcessor.from_pretrained(
                repository, trust_remote_code=False, **how
            )

    @cache
    def resized(size: tuple[int, int]) -> tuple[int, int]:
        _, down, across = processor(Image.new("RGB", size))["image_grid_thw"][0].tolist()
        return across * processor.patch_size, down * processor.patch_size

    form, scale = family.box, family.scale
    return lambda box, size: locations.in_scale(
        location_values(box, *size)[:4], form, scale, lambda: resized(size)
    )
