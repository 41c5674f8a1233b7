"""Random changes to one training example. Each draws from the generator that it is given."""

import numpy as np
from PIL import Image, ImageEnhance

from modeling_reg.model.layout import PartitionLayout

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


def dropped_positions(
    layout: PartitionLayout,
    partition_dropout: float,
    token_dropout: float,
    random: np.random.Generator,
) -> np.ndarray:
    """With chance `partition_dropout` any non-empty set of partitions, all equally likely; and
    each visual token with chance `token_dropout`.
    """
    visual = layout.positions(part.name for part in layout.partitions if part.grids)
    dropped = visual & (random.random(layout.length) < token_dropout)
    if random.random() < partition_dropout:
        bits = int(random.integers(1, 2 ** len(layout.names)))
        dropped |= layout.positions(name for i, name in enumerate(layout.names) if bits >> i & 1)
    return dropped
