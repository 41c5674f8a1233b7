"""Random changes to one training example. Each draws from the generator that it is given."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageEnhance

from modeling_reg.core.layout import PartitionLayout

JITTER = (
    (ImageEnhance.Brightness, 0.5, 1.3),
    (ImageEnhance.Contrast, 0.8, 1.5),
    (ImageEnhance.Color, 0.2, 1.5),
)


def jitter_colours(view: Image.Image, random: np.random.Generator) -> Image.Image:
    for index in random.permutation(len(JITTER)):
        enhancer, low, high = JITTER[index]
        view = enhancer(view).enhance(random.uniform(low, high))
    return view


def dropped_partitions(
    names: Sequence[str], chance: float, random: np.random.Generator
) -> tuple[str, ...]:
    """With that chance any non-empty set of them, all equally likely."""
    bits = int(random.integers(1, 2 ** len(names))) if random.random() < chance else 0
    return tuple(name for i, name in enumerate(names) if bits >> i & 1)


def dropped_positions(
    layout: PartitionLayout,
    partition_dropout: float,
    token_dropout: float,
    random: np.random.Generator,
) -> np.ndarray:
    """Those of `dropped_partitions`, and each visual token with chance `token_dropout`."""
    visual = layout.positions(part.name for part in layout.partitions if part.grids)
    dropped = visual & (random.random(layout.length) < token_dropout)
    return dropped | layout.positions(dropped_partitions(layout.names, partition_dropout, random))
