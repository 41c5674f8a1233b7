"""One figure for described boxes: the photograph, each word's heat maps and its shares."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from modeling_reg.attribution.result import Description
from modeling_reg.report.maps import (
    END_LABEL,
    boxed_photograph,
    heat_maps,
    partition_colours,
    partition_views,
)
from modeling_reg.report.style import figure_style

# All in inches. Everything of one box is drawn on one axes, which is several times quicker than
# an axes for each picture.
CELL, GAP, PHOTO, LABELS, BARS, TITLE, LEGEND, MARGIN = 1.0, 0.06, 2.6, 0.3, 0.8, 0.55, 0.3, 0.12


def description_figure(
    image: Image.Image, descriptions: Sequence[Description], method: str = "attention"
) -> Figure:
    """A row for each box of one upright image. Save it with `style.save_figure`."""
    layout = descriptions[0].layout
    has_maps = descriptions[0].attributions[method].decoder.maps is not None
    rows = sum(bool(part.grid) for part in layout.partitions) if has_maps else 0
    body = max(rows * (CELL + GAP) + BARS, 2.0)
    columns = 1 + max(len(description.words) for description in descriptions)
    width = max(PHOTO + LABELS + columns * (CELL + GAP), 6.0) + 2 * MARGIN
    height = len(descriptions) * (TITLE + body + MARGIN) + LEGEND + MARGIN
    with figure_style():
        figure = Figure(figsize=(width, height))
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        for row, description in enumerate(descriptions):
            top = MARGIN + row * (TITLE + body + MARGIN)
            _draw_box(axes, image, description, method, top, body)
        axes.set(xlim=(0, width), ylim=(height, 0))
        colours = partition_colours(layout.names)
        handles = [Patch(color=colour, label=name) for name, colour in colours.items()]
        axes.legend(handles=handles, loc="lower right", ncols=len(handles), borderaxespad=0.6)
        axes.text(MARGIN, height - MARGIN, f"Method: {method}", color="0.35")
    return figure


def _draw_box(
    axes: Axes, image: Image.Image, description: Description, method: str, top: float, body: float
) -> None:
    layout, readout = description.layout, description.attributions[method].decoder
    axes.text(MARGIN, top + 0.2, f"“{description.expression}”", size=12, weight="bold")
    top += TITLE
    photograph = boxed_photograph(image, description.box)
    scale = min(PHOTO / photograph.width, body / photograph.height)
    _place(axes, photograph, MARGIN, top, photograph.width * scale, photograph.height * scale)

    views = {} if readout.maps is None else partition_views(image, description.box, layout)
    left, bars_top = MARGIN + PHOTO + LABELS, top + len(views) * (CELL + GAP)
    for row, name in enumerate([*views, "share"]):
        middle = top + row * (CELL + GAP) + (CELL if name in views else BARS) / 2
        axes.text(left - GAP, middle, name, rotation=90, ha="right", va="center", color="0.35")

    labels = [END_LABEL if word.is_end else word.text for word in description.words]
    for column, label in enumerate([*labels, "chance"]):
        x, is_chance = left + column * (CELL + GAP), column == len(labels)
        axes.text(
            x + CELL / 2,
            top - GAP,
            label,
            ha="center",
            size=min(9, 110 / max(1, len(label))),
            style="italic" if is_chance else "normal",
        )
        shown = views
        if readout.maps is not None and not is_chance:
            shown = heat_maps(views, layout, readout.maps[column])
        for row, picture in enumerate(shown.values()):
            _place(axes, picture, x, top + row * (CELL + GAP), CELL, CELL)
        shares = description.chance if is_chance else readout.shares[column]
        _draw_bars(axes, shares, list(partition_colours(layout.names).values()), x, bars_top)


def _place(axes: Axes, picture: Image.Image, x: float, y: float, w: float, h: float) -> None:
    axes.imshow(picture, extent=(x, x + w, y + h, y), aspect="auto")


def _draw_bars(axes: Axes, shares: np.ndarray, colours: list[str], x: float, top: float) -> None:
    step, floor = CELL / (len(shares) + 0.4), top + BARS
    middles, heights = x + step * (np.arange(len(shares)) + 0.7), shares * (BARS - 0.15)
    axes.bar(middles, -heights, width=step * 0.85, bottom=floor, color=colours)
    axes.plot([x, x + CELL], [floor, floor], color="0.5", linewidth=0.5)
    for middle, height, share in zip(middles, heights, shares, strict=True):
        axes.text(middle, floor - height - 0.03, f"{share:.0%}", ha="center", size=6.5)
