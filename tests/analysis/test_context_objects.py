from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from pytest import approx

from modeling_reg.analysis.context_objects import context_regions, relative_position
from modeling_reg.analysis.folder import ReportView
from modeling_reg.analysis.summary import summarise
from modeling_reg.core.layout import Grid
from modeling_reg.model.image_processing_reg import square_view, view_grids
from tests.analysis.handmade import Said, described, matching, save_run


@st.composite
def boxes(draw, width, height):
    x, y = draw(st.integers(0, width - 1)), draw(st.integers(0, height - 1))
    return [x, y, draw(st.integers(1, width - x)), draw(st.integers(1, height - y))]


@given(st.data(), st.sampled_from([(24, 24), (24, 13), (9, 24)]))
def test_cells_divide_as_a_painted_context_view_does(data, size):
    target = data.draw(boxes(*size))
    drawn = data.draw(
        st.lists(st.tuples(boxes(*size), st.sampled_from(["dog", "cat"])), max_size=4)
    )
    objects = [{"bbox": box, "category": category} for box, category in drawn]

    # Paint region n in the grey n + 1, winners last; the view leaves padding and hole at 0.
    picture = Image.new("L", size, 1)
    order = sorted(enumerate(drawn), key=lambda o: (o[1][1] == "dog", -o[1][0][2] * o[1][0][3]))
    for number, ((x, y, w, h), _) in order:
        ImageDraw.Draw(picture).rectangle((x, y, x + w - 1, y + h - 1), fill=number + 2)
    hole = (*target[:2], target[0] + target[2], target[1] + target[3])
    view = np.asarray(square_view(picture.convert("RGB"), 24, hole))[..., 0]
    cells = view.reshape(4, 6, 4, 6).swapaxes(1, 2).reshape(16, 36)

    regions, cover = context_regions(
        target, "dog", objects, size, view_grids(target, *size, 4)["context"]
    )
    assert [r.kind for r in regions[1:]] == [
        "distractor" if c == "dog" else "other" for _, c in drawn
    ]
    assert cover.sum(1) == approx(1)
    for cell, parts in zip(cells, cover, strict=True):
        if cell.any():
            counts = np.bincount(cell, minlength=len(regions) + 1)[1:]
            assert parts == approx(counts / counts.sum())


def test_a_stretched_tile_divides_by_its_own_extent():
    objects = [{"bbox": [50, 0, 15, 10], "category": "cat"}]
    _, cover = context_regions(
        (0, 0, 2, 2), "dog", objects, (100, 20), Grid(1, 3, (40, 0, 100, 20))
    )
    assert cover[:, 1] == approx([1 / 4, 1 / 8, 0])


@pytest.mark.parametrize(
    ("box", "position"),
    [
        ([0, 40, 10, 10], "left"),
        ([90, 30, 10, 10], "right"),
        ([45, 0, 10, 10], "above"),
        ([35, 90, 10, 10], "below"),
        ([0, 0, 100, 100], "overlapping"),
    ],
)
def test_position_is_that_of_the_centre(box, position):
    assert relative_position(box, [40, 40, 20, 20]) == position


def context_values(run, by, group="decoder", **view):
    summary = summarise({"run": [replace(run, view=ReportView(**view))]})
    records = matching(summary["tables"]["context_objects"], by=by, group=group)
    return {r["region"]: approx((r["value"], r["chance"])) for r in records}


@pytest.fixture
def run(tmp_path):
    """The target fills the top left cell. A dog fills the next, and a sofa half of the third."""
    objects = [
        {"ann_id": 7, "bbox": [50, 0, 50, 50], "category": "dog"},
        {"ann_id": 8, "bbox": [0, 50, 25, 50], "category": "sofa"},
    ]
    half = [[[0.5, 0, 0.5]]] * 2
    words = [Said("dog", half, "head"), Said("sofa", half, "subordinate")]
    items = [
        described(i, words, hidden=[6], bbox=[0, 0, 50, 50], objects=own)
        for i, own in enumerate([objects[:1], objects])
    ]
    for item in items:
        decoder = item.descriptions[0].attributions["attention"].decoder
        decoder.layer_maps[:, :, 6:] = [
            [[0, 0.5, 0, 0], [0, 0.5, 0, 0]],  # "dog" looks at the other dog in both layers
            [[0, 0, 0.5, 0], [0, 0, 0, 0.5]],  # "sofa" at the sofa's cell, then at the background
        ]
        decoder.maps = decoder.layer_maps.mean(1)
    return save_run(tmp_path, items)


def test_the_context_share_is_split_among_kinds_beside_their_areas(run):
    assert context_values(run, "kind") == {
        "distractor": (1 / 2, 1 / 3),
        "other": (1 / 16, 1 / 12),
        "background": (7 / 16, 7 / 12),
    }
    assert context_values(run, "kind", "head_nouns")["distractor"] == (1, 1 / 3)
    assert context_values(run, "position")["below"] == (1 / 16, 1 / 12)


def test_a_category_counts_only_where_it_is_in_view(run):
    assert context_values(run, "category", "subordinate_nouns")["sofa"] == (1 / 4, 1 / 6)


def test_chosen_layers_and_referents_restrict_the_context_objects(run):
    assert context_values(run, "category", "subordinate_nouns", layers=(0,))["sofa"] == (0.5, 1 / 6)
    assert context_values(run.where([False, True]), "kind")["other"] == (1 / 8, 1 / 6)


def test_data_without_objects_gets_no_table_rather_than_all_background(tmp_path):
    assert context_values(save_run(tmp_path, [described(0, objects=None)]), "kind") == {}


def test_a_cell_that_shows_only_the_hole_is_no_background_for_a_model_that_sees_it():
    scene = (0, 0, 50, 75), "dog", [], (100, 100), Grid(2, 2, (0, 0, 100, 100))
    assert context_regions(*scene, sees_blanks=True)[1].ravel().tolist() == [0, 1, 1, 1]
