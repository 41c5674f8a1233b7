"""One word's map, drawn large, beside the pictures and the word's strongest partitions."""

from matplotlib.axes import Axes
from PIL import Image

from modeling_reg.attribution.measures import hardly_affected
from modeling_reg.attribution.result import Description
from modeling_reg.core.errors import InputError
from modeling_reg.core.thumbnails import Thumbnails
from modeling_reg.inference.flags import flag_messages
from modeling_reg.report import remarks
from modeling_reg.report.description_figure import DISTRACTORS_NOTE, draw_given
from modeling_reg.report.maps import heat_maps, signed_peak, value_maps, value_scale
from modeling_reg.report.remarks import printable
from modeling_reg.report.sheet import (
    CONDITIONS_NOTE,
    LINE,
    MARGIN,
    ROW,
    SIGNED_MAPS_NOTE,
    draw_list,
    draw_pictures,
    given_pictures,
    sheet,
    signed_limits,
    signed_texts,
    tiled,
    wrapped,
    write,
)
from modeling_reg.report.style import NotebookFigure, figure_style

PHOTO, MAP, GAP, TITLE, HEADING, SCALE = 2.6, 5.2, 0.25, 0.3, 0.3, 0.5  # inches
LISTED, ZOOM = 8, 1.4
LEFT = MARGIN + PHOTO + GAP  # of the map
WIDTH = LEFT + MAP + MARGIN


def word_figure(
    description: Description, thumbnails: Thumbnails, position: int, conditions: str = ""
) -> NotebookFigure:
    """Of signed values where they have a map, and else of where the model looked."""
    method, maps, peak = _maps(description, thumbnails, position)
    result, names = description.attributions[method], description.layout.names
    given = given_pictures(description, thumbnails)
    asked = [remarks.question_line(description, position)] if description.question else []
    above = wrapped([f"A word of “{printable(description.expression)}”", *asked], WIDTH)
    notes = [CONDITIONS_NOTE.format(conditions)] * bool(conditions)
    notes += [DISTRACTORS_NOTE] * bool(thumbnails.distractors)
    below = wrapped(notes + _notes(description, method, position), WIDTH)
    top = MARGIN + TITLE + len(above) * LINE + HEADING
    list_top, map_bottom = top + _height(given, PHOTO) + GAP / 2, top + _height(maps, MAP)
    list_bottom = list_top + min(len(names), LISTED) * ROW * ZOOM
    bottom = max(list_bottom, map_bottom + SCALE * bool(peak)) + MARGIN
    if result.signed is None:
        values = result.decoder.shares[position]
        pairs = zip(values, description.chance, strict=True)
        texts, limits = [f"{a:.0%} (chance {b:.0%})" for a, b in pairs], (0.0, 1.0)
    else:
        values = result.signed[position]
        texts, limits = signed_texts(result, position), signed_limits(values)
    with figure_style():
        figure, axes = sheet(WIDTH, bottom + len(below) * LINE + MARGIN)
        label = printable(description.labels(method)[position])
        axes.text(MARGIN, MARGIN + TITLE - 0.1, f"“{label}”", size=12, weight="bold")
        write(axes, above, MARGIN + TITLE)
        heading = remarks.heading(method).replace("each word", "the word")
        axes.text(LEFT, top - 0.08, heading, weight="bold")
        draw_given(axes, description, thumbnails, top, PHOTO, PHOTO)
        draw_pictures(axes, maps, LEFT, top, MAP, MAP)
        draw_list(axes, names, values, texts, limits, MARGIN, list_top, PHOTO, LISTED, ZOOM)
        if peak:
            _draw_scale(axes, peak, map_bottom + 0.12)
        write(axes, below, bottom)
    return figure


def _maps(
    description: Description, thumbnails: Thumbnails, position: int
) -> tuple[str, list[Image.Image], float | None]:
    """The method, its pictures, and the nats at which their colour is full if they are regions."""
    layout = description.layout
    for method, result in description.attributions.items():
        if result.maps is not None and thumbnails.views:
            views, is_signed = dict(thumbnails.views), result.signed is not None
            maps = heat_maps(views, layout, result.maps[position], is_signed)
            for name in maps.keys() & description.hidden:
                maps[name] = Image.new("RGB", maps[name].size, "#dddddd")
            return method, [*maps.values()], None
        if result.signed is not None and thumbnails.owners:
            values = dict(zip(layout.names, result.signed[position], strict=True))
            peak = signed_peak(result.signed[position])
            return method, value_maps(thumbnails, values, peak), peak
    raise InputError(
        f"The method {description.shares_method} has no map of this item. Use the method shapley "
        'with partitions, as in {"partitions": "grid:4x4"}, or leave `word` out.'
    )


def _height(pictures: list[Image.Image], side: float) -> float:
    return max(y + height for _, y, _, height in tiled(pictures, side, side))


def _notes(description: Description, method: str, position: int) -> list[str]:
    result, notes = description.attributions[method], []
    if result.signed is not None:
        if hardly_affected(result.signed[position]):
            notes.append(f"{remarks.hardly_affected_note(description).capitalize()}.")
        notes += [SIGNED_MAPS_NOTE] * (result.maps is not None)
        notes += remarks.interaction_notes(description, [position])
        if description.foil and description.foil.position == position:
            notes.append(remarks.foil_note(description))
    return [*notes, *remarks.measuring_notes(description), *flag_messages(description.flags)]


def _draw_scale(axes: Axes, peak: float, top: float) -> None:
    axes.imshow(value_scale(), extent=(LEFT, LEFT + MAP, top + 0.1, top), aspect="auto")
    ticks = f"−{peak:.2f}: against the word", "0", f"for the word: +{peak:.2f}"
    for step, (text, side) in enumerate(zip(ticks, ("left", "center", "right"), strict=True)):
        axes.text(LEFT + step * MAP / 2, top + 0.14, text, ha=side, va="top")
