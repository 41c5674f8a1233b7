import json

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from modeling_reg.core.boxes import check_box, pixel_corners
from modeling_reg.model.image_processing_reg import (
    context_cells,
    context_view,
    target_cells,
    target_view,
)


@st.composite
def boxes(draw):
    width, height = draw(st.integers(8, 700)), draw(st.integers(8, 700))
    x, y = draw(st.floats(0, width - 2)), draw(st.floats(0, height - 2))
    box = (x, y, draw(st.floats(0.1, width - x)), draw(st.floats(0.1, height - y)))
    return box, width, height


def resized_mask(hidden, size, grid, stretch):
    """The slow way: pad the whole mask, resize it, and sample it."""
    height, width = hidden.shape
    side = max(width, height)
    square = torch.ones(side, side)
    top, left = (side - height) // 2, (side - width) // 2
    square[top : top + height, left : left + width] = hidden
    resized = (
        F.interpolate((hidden if stretch else square)[None, None], size=size, mode="bilinear") != 0
    )
    return ~F.interpolate(resized.float(), size=grid).bool()[0, 0].numpy()


@given(boxes(), st.sampled_from([(224, 14), (224, 8), (48, 6)]), st.booleans())
def test_visible_cells_equal_the_resized_mask(case, sizes, stretch):
    (box, width, height), sizes = case, (*sizes, stretch)
    x1, y1, x2, y2 = pixel_corners(box, width, height)
    hole = torch.zeros(height, width)
    hole[y1:y2, x1:x2] = 1
    target = resized_mask(torch.zeros(y2 - y1, x2 - x1), *sizes)
    assert (target_cells(box, width, height, *sizes) == target).all()
    assert (context_cells(box, width, height, *sizes) == resized_mask(hole, *sizes)).all()


@given(boxes())
def test_views_equal_pillows_padding(case):
    box, width, height = case
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    image = Image.fromarray(pixels)
    x1, y1, x2, y2 = pixel_corners(box, width, height)
    holed = pixels.copy()
    holed[y1:y2, x1:x2] = 0
    for view, part in ((target_view, pixels[y1:y2, x1:x2]), (context_view, holed)):
        padded = ImageOps.pad(Image.fromarray(part), (max(part.shape[:2]),) * 2)
        assert view(image, box, 32) == padded.resize((32, 32), Image.Resampling.BILINEAR)
        stretched = Image.fromarray(part)
        for size in ((32, len(part)), (32, 32)):  # in one call, a tall picture's columns come first
            stretched = stretched.resize(size, Image.Resampling.BILINEAR)
        assert view(image, box, 32, True) == stretched


def test_visibility_matches_the_authors_masks(shared):
    lines = (shared / "golden/original_model/visibility.jsonl").read_text().splitlines()
    assert len(lines) == 300
    for row in map(json.loads, lines):
        size = row["width"], row["height"]
        for name, cells in (("target", target_cells), ("context", context_cells)):
            visible = cells(check_box(row["box"], *size), *size, 224, 14).ravel()
            assert "".join(".#"[int(cell)] for cell in visible) == row[f"{name}_visible"]
