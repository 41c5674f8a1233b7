import json

import numpy as np
import pytest
from pycocotools import mask as coco

from dataset_scripts import masks
from dataset_scripts.masks import mask_of
from modeling_reg.core.errors import InputError

SQUARE = [2, 1, 6, 1, 6, 4, 2, 4]


def slow_runs(mask):
    runs, inside = [0], False
    for x in range(mask.shape[1]):
        for y in range(mask.shape[0]):
            if mask[y, x] != inside:
                runs, inside = [*runs, 0], not inside
            runs[-1] += 1
    return runs


def slow_polygon(points, width, height):
    """Which pixel centres are inside, by the even-odd rule, and how far each is from the edge."""
    inside, distance = np.zeros((height, width), bool), np.full((height, width), np.inf)
    centres = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5
    x, y = centres[..., 0], centres[..., 1]
    for a, b in zip(points, np.roll(points, 1, 0), strict=True):
        inside ^= ((a[1] > y) != (b[1] > y)) & (x < a[0] + (y - a[1]) * np.divide(*(b - a)))
        along = np.clip((centres - a) @ (b - a) / ((b - a) @ (b - a)), 0, 1)[..., None]
        distance = np.minimum(distance, np.linalg.norm(centres - a - along * (b - a), axis=-1))
    return inside, distance


@pytest.mark.parametrize("form", [[SQUARE], SQUARE, json.dumps([SQUARE]), [np.float32(SQUARE)]])
def test_a_rectangle_covers_its_pixels(form):
    expected = np.zeros((5, 9), bool)
    expected[1:4, 2:6] = True
    mask = mask_of(form, 9, 5)
    assert mask.dtype == bool
    assert np.array_equal(mask, expected)


def test_polygons_are_joined_and_agree_with_the_even_odd_rule():
    random = np.random.default_rng(0)
    for _ in range(40):
        width, height = random.integers(15, 50, 2)
        shapes = [
            random.uniform(-0.2, 1.2, (random.integers(3, 8), 2)) * (width, height)
            for _ in range(random.integers(1, 4))
        ]
        inside, distance = zip(*(slow_polygon(s, width, height) for s in shapes), strict=True)
        clear = np.min(distance, 0) > 0.5
        mask = mask_of([shape.ravel().tolist() for shape in shapes], width, height)
        assert np.array_equal(mask[clear], np.any(inside, 0)[clear])


def test_every_form_of_run_lengths_gives_the_mask_back():
    random = np.random.default_rng(0)
    for share in (0, 1, *random.uniform(0, 1, 40) ** 4):
        height, width = random.integers(1, 60, 2).tolist()
        mask = random.random((height, width)) < share
        packed = coco.encode(np.asfortranarray(mask, np.uint8))["counts"]
        forms = [{"size": [height, width], "counts": c} for c in (slow_runs(mask), packed.decode())]
        others = [forms[0] | {"counts": c} for c in (packed, np.float64(slow_runs(mask)))]
        for form in (*forms, *map(json.dumps, forms), *others):
            assert np.array_equal(mask_of(form, width, height), mask)


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ({"size": [9, 5], "counts": [45]}, r"size is \[5, 9\]"),
        ({"size": [5, 9], "counts": [40, 6]}, "add up"),
        ({"size": [5, 9], "counts": [50, -5]}, "add up"),
        ({"size": [5, 9], "counts": [40.5, 4.5]}, "add up"),
        ({"size": [5, 9], "counts": "55"}, "add up"),
        ({"size": [5, 9], "counts": "]1o"}, "damaged"),
        ({"size": [5, 9], "counts": "o" * 99 + "0"}, "damaged"),
        ({"size": [5, 9], "counts": "]1é"}, "damaged"),
        ({"counts": [45]}, "lacks"),
        ([[1, 2, 3, 4]], "three points"),
        ([SQUARE, [*SQUARE, 1]], "three points"),
        ([[*SQUARE, 1, float("nan")]], "not finite"),
        ([[*SQUARE, 1, float("inf")]], "not finite"),
        ([[*SQUARE, 1, 10**400]], "far outside"),
        ([[*SQUARE, 1, -1e9]], "far outside"),
        ([[*SQUARE, "1", "2"]], "not a list of numbers"),
        ([SQUARE, 5], "not a list of numbers"),
        ([SQUARE] * 1001, "1,000 polygons"),
        ([[-9, -9, 18, 18] * 30_000], "longer than"),
        ([], "no polygon"),
        (None, "no polygon"),
        ("masks/1.png", "not JSON"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
    ],
)
def test_what_is_malformed_never_reaches_pycocotools(segmentation, cause, monkeypatch):
    monkeypatch.setattr(masks, "coco", None)
    with pytest.raises(InputError, match=cause):
        mask_of(segmentation, 9, 5)


@pytest.mark.parametrize("size", [(None, 5), (0, 5), (9.5, 5), (70_000, 70_000)])
def test_an_impossible_image_is_refused(size):
    with pytest.raises(InputError, match="whole numbers"):
        mask_of([SQUARE], *size)
