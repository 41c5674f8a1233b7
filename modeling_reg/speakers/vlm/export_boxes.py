"""How a chosen model asks and answers, for data to train it on. No weights are loaded."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from PIL import Image
from transformers import AutoImageProcessor
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from dataset_scripts.exports.annotations import ChatStyle, Size
from modeling_reg.checkpoints.loading import saved_config
from modeling_reg.core.boxes import Box, location_values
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


def chat_style(name: str, pixels: tuple[int, int]) -> ChatStyle:
    """`name` is a plain format, a family's `model_type`, or a model's folder or Hub id. `pixels`
    are the fewest and the most that the trainer lets a picture have.
    """
    if name in _PLAIN:
        return ChatStyle(lambda box, size: _PLAIN[name](location_values(box, *size)[:4], size))
    is_model = name not in KNOWN and ("/" in name or Path(name).is_dir())
    family = KNOWN.get(str(saved_config(name).get("model_type")) if is_model else name)
    if not (family and family.box):
        choices = [*_PLAIN, *(kind for kind, known in KNOWN.items() if known.box)]
        raise InputError(
            f"--coordinates {name}: it is not known how that writes boxes. Choose from "
            f"{', '.join(choices)}, or a model of those families."
        )
    form, scale = family.box, family.scale

    def written(box: Box, size: Size) -> str:
        return locations.in_scale(location_values(box, *size)[:4], form, scale, lambda: size)

    if scale == "resized" and not is_model:
        raise InputError(
            f"--coordinates {name}: its pixels depend on the model's processor. Give the model's "
            "Hub id or folder."
        )
    resized = _resizing(name, pixels) if scale == "resized" else None
    return ChatStyle(written, resized=resized, **family.grounding)


def _resizing(name: str, pixels: tuple[int, int]) -> Callable[[Size], Size]:
    """To a size that neither the trainer nor the model's processor changes."""
    repository, how = on_hub(name)
    with fetching(name):
        processor = AutoImageProcessor.from_pretrained(repository, trust_remote_code=False, **how)
    step = processor.patch_size * processor.merge_size

    @cache
    def resized(size: Size) -> Size:
        try:
            height, width = smart_resize(size[1], size[0], step, *pixels)
        except ValueError as error:
            raise InputError(f"{name} takes no picture of {size[0]}x{size[1]}: {error}") from None
        _, down, across = processor(Image.new("RGB", (width, height)))["image_grid_thw"][0].tolist()
        return across * processor.patch_size, down * processor.patch_size

    return resized
