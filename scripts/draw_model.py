"""Redraw docs/images/model.png: how a photograph and a box become three partitions, and words."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Rectangle
from PIL import Image
from skimage.data import astronaut

from modeling_reg.report.maps import partition_colours

PICTURE = Path(__file__).parents[1] / "docs/images/model.png"
COLOURS = partition_colours(["target", "location", "context"])
X, Y, WIDTH, HEIGHT = 355, 0, 105, 270
Point = tuple[float, float]


def _image(axes: Axes, pixels: np.ndarray, centre: Point, side: float) -> None:
    (x, y), half = centre, side / 2
    half_width = half * pixels.shape[1] / pixels.shape[0]
    axes.imshow(pixels, extent=(x - half_width, x + half_width, y - half, y + half))


def _block(axes: Axes, text: str, centre: Point, size: Point, colour: str = "0.35") -> None:
    corner = (centre[0] - size[0] / 2, centre[1] - size[1] / 2)
    axes.add_patch(FancyBboxPatch(corner, *size, "round,pad=0.06", fill=False, ec=colour, lw=2))
    axes.text(*centre, text, ha="center", va="center")


def _arrow(axes: Axes, start: Point, end: Point) -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": "0.35", "lw": 1.5})


def draw() -> Figure:
    figure = Figure(figsize=(9, 4.4), dpi=130)
    axes = figure.add_axes((0, 0, 1, 1))
    photograph = astronaut()
    context = photograph.copy()
    context[Y : Y + HEIGHT, X : X + WIDTH] = 0
    corners = np.array([X, Y, X + WIDTH, Y + HEIGHT]) / 512
    location = "\n".join(f"{value:.2f}" for value in (*corners, WIDTH * HEIGHT / 512**2))

    _image(axes, photograph, (1.3, 2.9), 2.4)
    scale = 2.4 / 512
    box = Rectangle((0.1 + X * scale, 4.1 - Y * scale), WIDTH * scale, -HEIGHT * scale, fill=False)
    box.set(edgecolor=COLOURS["target"], linewidth=3)
    axes.add_patch(box)
    axes.text(1.3, 1.4, "A photograph and a box", ha="center")

    _image(axes, photograph[Y : Y + HEIGHT, X : X + WIDTH], (4.3, 4.8), 1.3)
    _image(axes, context, (4.3, 1.0), 1.3)
    for name, y, text in (("target", 4.8, ""), ("location", 2.9, location), ("context", 1.0, "")):
        _block(axes, text, (4.3, y), (1.3, 1.3), COLOURS[name])
        axes.text(4.3, y + 0.8, name.capitalize(), ha="center", weight="bold")
        _arrow(axes, (2.6, 2.9 + (y - 2.9) / 3), (3.5, y))
        _arrow(axes, (5.1, y), (5.9, y))
    _block(axes, "Encoder\n\nreads the\ntokens of\nall three", (6.65, 2.9), (1.3, 5.1))
    _block(axes, "Decoder\n\nwrites one\nword at a time", (9.6, 2.9), (1.6, 1.3))
    for y in (4.8, 2.9, 1.0):
        _arrow(axes, (7.45, y), (8.65, 2.9 + (y - 2.9) / 4))
    axes.text(8.05, 3.0, "attention", ha="center", style="italic")
    _arrow(axes, (9.6, 2.1), (9.6, 1.4))
    axes.text(9.6, 1.05, "“space shuttle on right”", ha="center", weight="bold")
    axes.set(xlim=(-0.2, 11.5), ylim=(0.1, 5.9), aspect="equal")
    axes.axis("off")
    return figure


if __name__ == "__main__":
    draw().savefig(PICTURE)
    Image.open(PICTURE).convert("RGB").quantize(256).save(PICTURE, optimize=True)
