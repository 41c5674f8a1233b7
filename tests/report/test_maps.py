import numpy as np
import pytest
from PIL import Image, ImageColor

from modeling_reg.core.errors import InputError
from modeling_reg.core.layout import Grid, Partition, PartitionLayout
from modeling_reg.core.thumbnails import Thumbnails, partition_views
from modeling_reg.model.image_processing_reg import context_view, target_view, view_grids
from modeling_reg.report.description_figure import description_figure
from modeling_reg.report.maps import (
    boxed_photograph,
    heat_layers,
    heat_maps,
    outlined,
    partition_colours,
    signed_peak,
    value_layers,
    value_maps,
)
from modeling_reg.report.style import save_figure
from modeling_reg.speakers.stimuli import open_stimuli
from tests.analysis.handmade import Said, described, layout_of

LAYOUT = layout_of((0, 0, 10, 10))
GREY = Image.new("RGB", (100, 100), "grey")


def test_heat_lies_over_its_own_cell_on_one_scale_for_both_views():
    views = partition_views(GREY, LAYOUT, size=40)
    weights = np.zeros(LAYOUT.length)
    weights[[1, 4, 8]] = 0.3, 0.6, 0.1  # target's top right, location, context's bottom left
    drawn = heat_maps(views, LAYOUT, weights)
    light = {name: np.asarray(image.convert("L"))[10::20, 10::20] for name, image in drawn.items()}
    assert light["target"].argmax() == 1
    assert light["target"][0, 0] == light["context"][1, 1] != light["context"][1, 0]
    assert light["context"][1, 0] < light["target"][0, 1]


def test_a_word_without_any_weight_is_drawn():
    views = partition_views(GREY, LAYOUT, size=8)
    assert len(heat_maps(views, LAYOUT, np.zeros(LAYOUT.length))["target"].getcolors()) == 1


@pytest.mark.parametrize(
    ("size", "box", "stretch"),
    [
        ((120, 70), (20, 10, 60, 30), False),
        ((120, 70), (20, 10, 60, 30), True),
        ((50, 90), (5, 8, 21, 70), False),
        ((50, 90), (5, 8, 22, 70), True),  # whole pixels of padding, as in the view compared
    ],
)
def test_views_drawn_from_the_grids_are_the_models_without_distortion(size, box, stretch):
    cells = np.random.default_rng(0).integers(60, 256, (3, 3, 3), dtype=np.uint8)
    image = Image.fromarray(cells).resize(size)
    grids = {name: [grid] for name, grid in view_grids(box, *size, 2, stretch).items()}
    drawn = partition_views(image, PartitionLayout.contiguous(dict.fromkeys(grids, 4), grids), 224)
    for name, view in (("target", target_view), ("context", context_view)):
        differences = np.abs(np.subtract(drawn[name], view(image, box, 224), dtype=float))
        assert np.quantile(differences, 0.93) <= 2  # edges are sharper


def test_heat_lies_on_the_pixels_of_its_cell_in_stretched_and_overlapping_tiles():
    image = Image.new("RGB", (400, 100), "white")
    image.paste("red", (300, 50, 400, 100))
    whole, right = Grid(1, 1, (0, 0, 400, 100)), Grid(2, 2, (200, 0, 400, 100))
    layout = PartitionLayout((Partition("context", [5, 4, 3, 2, 1], (whole, right)),), 6)
    heat = np.asarray(heat_layers(layout, np.array([9, 0.6, 0, 0, 0, 0.4]))["context"])
    view = np.asarray(partition_views(image, layout, len(heat))["context"])
    red = (view[..., 0] > 128) & (view[..., 1] < 128)
    assert np.array_equal(heat[..., 3] == heat[..., 3].max(), red)
    assert np.array_equal(heat[..., 3] == 0, view.sum(-1) == 0)  # nothing on the padding


def test_the_box_is_scaled_with_the_photograph():
    drawn = boxed_photograph(GREY, (50, 25, 25, 50), size=200)
    assert drawn.getpixel((100, 100)) == drawn.getpixel((125, 50)) == (0xD5, 0x5E, 0)
    assert drawn.getpixel((125, 100)) == drawn.getpixel((50, 100)) == (128, 128, 128)


def test_partitions_keep_their_colours_in_any_layout():
    colours = partition_colours(["scene", "context", "depth", "target"])
    assert colours["target"] == partition_colours(["target"])["target"]
    assert len(set(colours.values())) == 4


def test_eighty_partitions_have_eighty_colours():
    names = [*map(str, range(79)), "target", "rest"]
    assert len(set(partition_colours(names).values())) == len(names)


def thumbnails_of(partitions, *pictures):
    item = {"image": pictures[0], "images": pictures, "question": "Why?", "partitions": partitions}
    (stimulus,) = open_stimuli([item])
    thumbnails = Thumbnails.of(pictures[0], {}, None, pictures[1:], stimulus.partitions)
    return thumbnails.packed().unpacked()


def test_each_partition_is_outlined_in_its_own_picture_and_the_rest_is_bare():
    partitions = {"a\n$x$": [25, 25, 50, 50], "b": {"image": 1, "region": [0, 50, 50, 50]}}
    colours = partition_colours(["location", *partitions, "rest"])
    first, second = outlined(thumbnails_of(partitions, GREY, GREY), colours)
    a, b = (ImageColor.getrgb(colours[name]) for name in partitions)
    assert first.getpixel((359, 240)) == first.getpixel((240, 359)) == a
    assert second.getpixel((239, 400)) == b
    bare = [first.getpixel(xy) for xy in ((240, 240), (360, 240), (0, 0))]
    assert {*bare, second.getpixel((359, 240))} == {(128, 128, 128)}
    assert (np.asarray(first)[124:138, 124:160] != 128).any(-1).mean() > 0.9  # its name


def test_values_are_painted_over_their_regions_on_the_given_scale():
    thumbnails = thumbnails_of(["grid:2x2", "words"], GREY)
    values = {"r0c1": 4.0, "r1c0": -2.0, "r1c1": 1.0, "word:Why": 3.0}
    (layer,), (drawn,) = value_layers(thumbnails, values, 4), value_maps(thumbnails, values, 4)
    alpha = np.asarray(layer)[120::240, 120::240, 3]
    np.testing.assert_allclose(alpha / alpha.max(), [[0, 1], [0.5, 0.25]], atol=0.01)
    red, _, blue = np.asarray(drawn, int)[120::240, 120::240].transpose(2, 0, 1)
    assert np.sign(red - blue).tolist() == [[0, 1], [-1, 1]]
    assert (signed_peak(np.array([[0.01, -0.02]])), signed_peak(np.array([[2, -3]]))) == (1, 3)


def test_a_region_thinner_than_a_thumbnails_pixel_is_kept():
    thumbnails = thumbnails_of({"wire": [1000, 0, 1, 50]}, Image.new("RGB", (4800, 100)))
    assert {*np.nonzero(np.asarray(thumbnails.owners[0]) == 0)[1]} == {100}


@pytest.mark.parametrize(("has_maps", "pictures"), [(True, 1 + 2 * 3), (False, 1)])
def test_the_figure_shows_each_word_and_chance(tmp_path, has_maps, pictures):
    words = [Said(r"$\nothing$", [0.1, 0.2, 0.7]), Said("", [1, 0, 0])]
    (description,) = described(0, words).descriptions
    if not has_maps:
        description.attributions["attention"].decoder.maps = None
    figure = description_figure(
        [description], [Thumbnails.of(GREY, partition_views(GREY, description.layout))]
    )
    (axes,) = figure.axes
    assert {r"$\nothing$", "70%", "[end]", "chance", "40%"} <= {t.get_text() for t in axes.texts}
    assert len(axes.images) == pictures
    save_figure(figure, tmp_path / "figure.pdf")
    assert b"/Type3" not in (tmp_path / "figure.pdf").read_bytes()
    with pytest.raises(InputError, match=r"must end in \.png"):
        save_figure(figure, tmp_path / "figure.doc")
