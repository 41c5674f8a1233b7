"""Noise on a view, for asking what the model does without it."""

import zlib

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from modeling_reg.model.image_processing_reg import normalise_pixels

VIEW_INPUTS = {"target": "pixel_values", "context": "context_pixel_values"}


def add_noise(pixels: Tensor, level: float, key: str) -> Tensor:
    """Replace a share `level` of one view's pixels [3, size, size] with random colours.

    `key` seeds the draw, so a referent gets the same noise in any batch, and a higher level
    covers the pixels of a lower one.
    """
    random = np.random.default_rng(zlib.crc32(key.encode()))
    colours = normalise_pixels(random.integers(0, 256, (*pixels.shape[1:], 3)))
    covered = random.random(tuple(pixels.shape[1:])) < level
    return torch.where(torch.from_numpy(covered), torch.from_numpy(colours), pixels)


def as_picture(pixels: Tensor) -> Image.Image:
    """One view's normalised pixels [3, size, size], as they look."""
    values = pixels.permute(1, 2, 0).float().cpu().numpy()
    rgb = np.clip(values * IMAGENET_DEFAULT_STD + IMAGENET_DEFAULT_MEAN, 0, 1)
    return Image.fromarray(np.rint(rgb * 255).astype(np.uint8))
