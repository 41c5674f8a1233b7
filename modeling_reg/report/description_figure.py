"""One figure for described boxes: the photograph, each word's heat maps and its shares."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from PIL import Image

from modeling_reg.attribution.focus import WHOLE, Focus
from modeling_reg.attribution.measures import shares_norm
from modeling_reg.attribution.methods import METHODS
from modeling_reg.attribution.result import Description
from modeling_reg.flags import flag_messages
from modeling_reg.report.maps import (
    boxed_photograph,
    heat_maps,
    partition_colours,
)
from modeling_reg.report.style import NotebookFigure, figure_style
from modeling_reg.speakers.portraits import Portrait

# All in inches. Everything of one box is drawn on one axes, which is several times quicker than
# an axes for each picture.
CELL, GAP, PHOTO, LABELS, BARS, TITLE, LEGEND, MARGIN = 1.0, 0.06, 2.6, 0.3, 0.8, 0.55, 0.3, 0.12
LINE, LETTERS_PER_INCH = 0.15, 15  # of the notes
CONDITIONS_NOTE = "Conditions: {}. The photograph on the left is as it was given."
OUTSIDE_NOTE = "Outside: the part of the weight that went to no partition. Shares divide the rest."
SIGNED_NOTE = (
    "Bars are {} in nats, on one scale for each row: a partition below the line speaks against the "
    "word."
)
SIGNED_MAPS_NOTE = "Red cells speak for the word, and blue ones against it."
REGIONS_NOTE = (
    "Under each word: how far its log-probability falls when a region is repainted, and in "
    "brackets when that shape is repainted elsewhere."
)


def foil_note(description: Description) -> str:
    assert description.foil
    word, other = description.words[description.foil.position].label, description.foil.word.label
    return (
        f"The values for “{word}” are set against the foil: they divide log p({word}) − "
        f"log p({other}). A positive one favours “{word}”, and a negative one “{other}”."
    )


def description_figure(
    descriptions: Sequence[Description],
    portraits: Sequence[Portrait],
    method: str = "attention",
    conditions: str = "",
    focus: Focus = WHOLE,
    remarks: Sequence[str] = (),
) -> NotebookFigure:
    """A row for each description. `conditions` says what was hidden or changed."""
    descriptions = [focus.of(description, method) for description in descriptions]
    layout = descriptions[0].layout
    has_maps = descriptions[0].attributions[method].decoder.maps is not None
    rows = has_maps * max(sum(bool(p.grids) for p in d.layout.partitions) for d in descriptions)
    is_signed = descriptions[0].attributions[method].signed is not None
    body = max(rows * (CELL + GAP) + BARS, 2.0)
    columns = 1 + max(len(description.words) for description in descriptions)
    width = max(PHOTO + LABELS + columns * (CELL + GAP), 6.0) + 2 * MARGIN
    flags = dict.fromkeys(flag for description in descriptions for flag in description.flags)
    notes = [CONDITIONS_NOTE.format(conditions)] * bool(conditions)
    notes += [
        SIGNED_NOTE.format(METHODS[method].signed),
        *[SIGNED_MAPS_NOTE] * has_maps,
    ] * is_signed
    if descriptions[0].attributions[method].decoder.outside is not None:
        notes, body = [*notes, OUTSIDE_NOTE], body + LINE
    notes += dict.fromkeys(foil_note(own) for own in descriptions if own.foil)
    regions = max(len(description.regions or ()) for description in descriptions)
    notes, pitch = notes + [REGIONS_NOTE] * bool(regions), TITLE + body + regions * LINE + MARGIN
    wrap = textwrap.TextWrapper(int(width * LETTERS_PER_INCH), break_on_hyphens=False).wrap
    lines = [line for note in (*notes, *flag_messages(flags), *remarks) for line in wrap(note)]
    notes_top = MARGIN + len(descriptions) * pitch
    height = notes_top + len(lines) * LINE + LEGEND
    with figure_style():
        figure = NotebookFigure(figsize=(width, height))
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        for row, description in enumerate(descriptions):
            top = MARGIN + row * pitch
            _draw_box(axes, portraits[row], description, method, top, body, focus.per_token)
            _draw_effects(axes, description, top + TITLE + body)
        for number, line in enumerate(lines):
            axes.text(MARGIN, notes_top + number * LINE, line, va="top")
        axes.set(xlim=(0, width), ylim=(height, 0))
        colours = partition_colours(layout.names)
        handles = [Patch(color=colour, label=name) for name, colour in colours.items()]
        axes.legend(handles=handles, loc="lower right", ncols=len(handles), borderaxespad=0.6)
        axes.text(
            MARGIN,
            height - MARGIN,
            f"Method: {method}" + f"; view: {focus}" * (focus != WHOLE),
            color="0.35",
        )
    return figure


def _draw_box(
    axes: Axes,
    portrait: Portrait,
    description: Description,
    method: str,
    top: float,
    body: float,
    per_token: bool,
) -> None:
    layout, result = description.layout, description.attributions[method]
    readout, maps, signed = result.decoder, result.maps, result.signed
    axes.text(MARGIN, top + 0.2, f"“{description.expression}”", size=12, weight="bold")
    top += TITLE
    photograph = boxed_photograph(
        portrait.photograph, np.multiply(description.box, portrait.scale).tolist()
    )
    scale = min(PHOTO / photograph.width, body / photograph.height)
    _place(axes, photograph, MARGIN, top, photograph.width * scale, photograph.height * scale)

    hidden = description.hidden
    views = {
        name: Image.new("RGB", view.size, "#dddddd") if name in hidden else view
        for name, view in portrait.views.items()
        if maps is not None
    }
    left, bars_top = MARGIN + PHOTO + LABELS, top + len(views) * (CELL + GAP)
    bars = BARS if signed is None else top + body - bars_top
    for row, name in enumerate([*views, "share" if signed is None else "nats"]):
        middle = top + row * (CELL + GAP) + (CELL if name in views else bars) / 2
        axes.text(left - GAP, middle, name, rotation=90, ha="right", va="center", color="0.35")

    colours = list(partition_colours(layout.names).values())
    labels = description.labels
    for column, label in enumerate([*labels, "chance"] if signed is None else labels):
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
        if maps is not None and not is_chance:
            shown = heat_maps(views, layout, maps[column], signed is not None)
        for row, (name, picture) in enumerate(shown.items()):
            y = top + row * (CELL + GAP)
            _place(axes, views[name] if name in hidden else picture, x, y, CELL, CELL)
            if name in hidden:
                axes.text(x + CELL / 2, y + CELL / 2, "hidden", ha="center", va="center")
        if signed is None:
            shares = description.chance if is_chance else readout.shares[column]
            shares = shares_norm(shares, layout.sizes) if per_token else shares
            texts = [f"{share:.0%}" for share in shares]
            _draw_bars(axes, shares * (BARS - LINE), texts, colours, x, bars_top + BARS)
            if readout.outside is not None and not is_chance:
                text = f"outside {readout.outside[column]:.0%}"
                axes.text(x + CELL / 2, bars_top + BARS + 0.03, text, ha="center", va="top", size=6)
        else:
            high, low = max(signed.max(), 0), min(signed.min(), 0)
            # At least one nat fills the row, so that noise near zero stays small.
            scale = (bars - 2 * LINE) / max(high - low, 1)
            texts = [f"{value:+z.2f}".replace("-", "−") for value in signed[column]]
            floor = bars_top + LINE + high * scale
            _draw_bars(axes, signed[column] * scale, texts, colours, x, floor)


def _draw_effects(axes: Axes, description: Description, top: float) -> None:
    left = MARGIN + PHOTO + LABELS
    for row, (name, own) in enumerate((description.regions or {}).items(), 1):
        axes.text(left - GAP, top + row * LINE, name[:40], ha="right", color="0.35")
        for column, text in enumerate(own.texts()):
            x = left + column * (CELL + GAP) + CELL / 2
            axes.text(x, top + row * LINE, text.replace("-", "−"), ha="center", size=7)


def _place(axes: Axes, picture: Image.Image, x: float, y: float, w: float, h: float) -> None:
    axes.imshow(picture, extent=(x, x + w, y + h, y), aspect="auto")


def _draw_bars(
    axes: Axes, heights: np.ndarray, texts: list[str], colours: list[str], x: float, floor: float
) -> None:
    step = CELL / (len(heights) + 0.4)
    middles = x + step * (np.arange(len(heights)) + 0.7)
    axes.bar(middles, -heights, width=step * 0.85, bottom=floor, color=colours)
    axes.plot([x, x + CELL], [floor, floor], color="0.5", linewidth=0.5)
    for middle, height, text in zip(middles, heights, texts, strict=True):
        gap, side = (0.03, "top") if height < 0 else (-0.03, "baseline")
        axes.text(middle, floor - height + gap, text, ha="center", va=side, size=6)
