"""One figure for described items: the pictures, and each method's account of each word."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle
from PIL import Image

from modeling_reg.attribution.focus import WHOLE, Focus
from modeling_reg.attribution.measures import hardly_affected, shares_norm
from modeling_reg.attribution.result import Attribution, Description
from modeling_reg.core.thumbnails import Thumbnails, reduced
from modeling_reg.inference.flags import flag_messages
from modeling_reg.partitions.entries import picture_name
from modeling_reg.report import remarks
from modeling_reg.report.maps import heat_maps, partition_colours, signed_peak, value_maps
from modeling_reg.report.remarks import printable
from modeling_reg.report.sheet import (
    CONDITIONS_NOTE,
    LINE,
    LISTED,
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

CELL, GAP, PHOTO, LABELS, BARS, TITLE, LEGEND = 1.0, 0.06, 2.6, 0.3, 0.8, 0.3, 0.3  # inches
HEADING, SIGNED_BARS, LEAST_BODY = 0.42, 1.1, 2.0
LEFT = MARGIN + PHOTO + LABELS  # of the first word
SIGNED_NOTE = "A partition below the line speaks against the word. " + remarks.BASELINE
DISTRACTORS_NOTE = "A dashed box is a distractor: another object that the words might be taken for."
VALUE_MAPS_NOTE = (
    "Red regions speak for the word, and blue ones against it. The colour is full at {:.1f} nats."
)


def description_figure(
    descriptions: Sequence[Description],
    thumbnails: Sequence[Thumbnails],
    conditions: str = "",
    focus: Focus = WHOLE,
    further: Sequence[str] = (),
) -> NotebookFigure:
    """A row for each description. `conditions` says what was hidden or changed."""
    descriptions = [focus.of(description) for description in descriptions]
    rows, first = [*zip(descriptions, thumbnails, strict=True)], descriptions[0]
    heights = [max(_height(*row, method) for row in rows) for method in first.attributions]
    regions = max(len(description.regions or ()) for description in descriptions)
    body = max(sum(heights), LEAST_BODY)
    columns = 1 + max(len(description.words) for description in descriptions)
    width = max(PHOTO + LABELS + columns * (CELL + GAP), 6.9) + 2 * MARGIN
    questions = [
        wrapped([remarks.question_line(description)] * bool(description.question), width)
        for description in descriptions
    ]
    title = TITLE + LINE * max(map(len, questions))
    pitch = title + body + regions * LINE + MARGIN
    painted = [description.leading.signed for description, t in rows if _has_map(description, t)]
    peak = max((signed_peak(signed) for signed in painted if signed is not None), default=0)
    notes = [CONDITIONS_NOTE.format(conditions)] * bool(conditions) + _notes(descriptions)
    notes += [DISTRACTORS_NOTE] * any(pictures.distractors for pictures in thumbnails)
    lines = wrapped([*notes, *[VALUE_MAPS_NOTE.format(peak)] * bool(painted), *further], width)
    notes_top = MARGIN + len(descriptions) * pitch
    height = notes_top + len(lines) * LINE + LEGEND
    with figure_style():
        figure, axes = sheet(width, height)
        for row, (description, pictures) in enumerate(rows):
            top, expression = MARGIN + row * pitch + TITLE, printable(description.expression)
            axes.text(MARGIN, top - 0.1, f"“{expression}”", size=12, weight="bold")
            write(axes, questions[row], top - 0.03)
            top += title - TITLE
            draw_given(axes, description, pictures, top, PHOTO, body)
            for number, method in enumerate(description.attributions):
                below = top + sum(heights[:number])
                _draw_method(axes, pictures, description, method, below, focus, peak)
            _draw_effects(axes, description, top + body)
        write(axes, lines, notes_top)
        if not first.is_divided:  # else each bar has its name
            colours = partition_colours(first.layout.names)
            handles = [Patch(color=colour, label=name) for name, colour in colours.items()]
            axes.legend(handles=handles, loc="lower right", ncols=len(handles), borderaxespad=0.6)
        methods = f"Method: {' and '.join(first.attributions)}"
        axes.text(
            MARGIN, height - MARGIN, methods + f"; view: {focus}" * (focus != WHOLE), color="0.35"
        )
    return figure


def draw_given(
    axes: Axes,
    description: Description,
    thumbnails: Thumbnails,
    top: float,
    width: float,
    height: float,
) -> None:
    """The item's pictures at the left margin, with the box, the partitions and the distractors."""
    pictures = given_pictures(description, thumbnails)
    draw_pictures(axes, pictures, MARGIN, top, width, height)
    inches = thumbnails.scale * tiled(pictures, width, height)[0][2] / pictures[0].width
    for x, y, w, h in np.multiply(thumbnails.distractors, inches):
        for colour, dashes in (("black", "solid"), ("white", (0, (3, 2)))):
            corner = MARGIN + x, top + y
            axes.add_patch(Rectangle(corner, w, h, fill=False, color=colour, ls=dashes, lw=1.2))


def _has_map(description: Description, thumbnails: Thumbnails) -> bool:
    """Of Shapley values over regions. A lone picture that is one partition has none."""
    result, owners = description.leading, thumbnails.owners
    has_regions = len(owners) > 1 or any(np.ptp(np.asarray(image)) for image in owners)
    return has_regions and result.signed is not None and result.maps is None


def _fitted_height(picture: Image.Image) -> float:
    return CELL * min(picture.height / picture.width, 1)


def _height(description: Description, thumbnails: Thumbnails, method: str) -> float:
    result, layout = description.attributions[method], description.layout
    maps = 0 if result.maps is None else len(layout.views) * (CELL + GAP)
    if result is description.leading and _has_map(description, thumbnails):
        maps = sum(_fitted_height(picture) + GAP for picture in thumbnails.pictures)
    bars = BARS if result.signed is None else SIGNED_BARS
    if description.is_divided:
        bars = min(len(layout.names), LISTED) * ROW + GAP
    return HEADING + maps + bars + LINE * (1 + description.is_divided)


def _notes(descriptions: Sequence[Description]) -> list[str]:
    notes = [note for description in descriptions for note in remarks.notes_on(description)]
    signed_note = remarks.BASELINE if descriptions[0].is_divided else SIGNED_NOTE
    if any(len(description.layout.names) > LISTED for description in descriptions):
        notes.append(f"Each word lists its {LISTED} strongest partitions.")
    for result in descriptions[0].attributions.values():
        notes += [signed_note] * (result.signed is not None)
        notes += [SIGNED_MAPS_NOTE] * (result.signed_maps is not None)
        notes += [remarks.OUTSIDE] * (result.decoder.outside is not None)
    notes += [remarks.REGIONS] * any(description.regions for description in descriptions)
    notes += flag_messages(flag for description in descriptions for flag in description.flags)
    return list(dict.fromkeys(notes))


def _draw_method(
    axes: Axes,
    thumbnails: Thumbnails,
    description: Description,
    method: str,
    top: float,
    focus: Focus,
    peak: float,
) -> None:
    layout, result = description.layout, description.attributions[method]
    is_signed, labels = result.signed is not None, [*map(printable, description.labels(method))]
    axes.text(LEFT, top + LINE, remarks.heading(method), weight="bold")
    top += HEADING
    for column, label in enumerate(labels if is_signed else [*labels, "chance"]):
        x, is_chance = LEFT + column * (CELL + GAP), column == len(labels)
        size, style = min(9, 110 / max(1, len(label))), "italic" if is_chance else "normal"
        axes.text(x + CELL / 2, top - GAP, label, ha="center", size=size, style=style)
    if result is description.leading and _has_map(description, thumbnails):
        top = _draw_value_maps(axes, thumbnails, description, top, peak)
    elif result.maps is not None:
        top = _draw_heat_maps(axes, thumbnails, description, result, top)
    listed = min(len(layout.names), LISTED) * ROW
    _row_name(
        axes, "nats" if is_signed else "share", top, listed if description.is_divided else CELL
    )
    colours = [*partition_colours(layout.names).values()]
    if result.signed is not None and description.is_divided:
        _list_signed(axes, description, result, top)
        return
    if is_signed:
        _draw_signed(axes, result, colours, top)
        return
    shares = np.array([*result.decoder.shares, description.chance])
    shares = shares_norm(shares, layout.sizes) if focus.per_token else shares
    floor = top + (listed if description.is_divided else BARS)
    for column, values in enumerate(shares):
        texts, x = [f"{share:.0%}" for share in values], LEFT + column * (CELL + GAP)
        if description.is_divided:
            draw_list(axes, layout.names, values, texts, (0, shares.max()), x, top, CELL)
        else:
            _draw_bars(axes, values * (BARS - LINE), texts, colours, column, floor)
    for column, outside in enumerate(
        () if result.decoder.outside is None else result.decoder.outside
    ):
        _caption(axes, f"outside {outside:.0%}", column, floor)


def _row_name(axes: Axes, name: str, top: float, height: float = CELL) -> None:
    axes.text(
        LEFT - GAP, top + height / 2, name, rotation=90, ha="right", va="center", color="0.35"
    )


def _draw_heat_maps(
    axes: Axes, thumbnails: Thumbnails, description: Description, result: Attribution, top: float
) -> float:
    """A row for each view, which ends with the bare view above chance. Gives the next top."""
    assert result.maps is not None
    hidden, is_signed, views = description.hidden, result.signed is not None, {**thumbnails.views}
    for row, name in enumerate(views):
        _row_name(axes, name, top + row * (CELL + GAP))
    columns = [heat_maps(views, description.layout, word, is_signed) for word in result.maps]
    for column, shown in enumerate(columns if is_signed else [*columns, views]):
        for row, (name, picture) in enumerate(shown.items()):
            x, y = LEFT + column * (CELL + GAP), top + row * (CELL + GAP)
            if name in hidden:
                picture = Image.new("RGB", picture.size, "#dddddd")
                axes.text(x + CELL / 2, y + CELL / 2, "hidden", ha="center", va="center")
            draw_pictures(axes, [picture], x, y, CELL, CELL)
    return top + len(views) * (CELL + GAP)


def _draw_value_maps(
    axes: Axes, thumbnails: Thumbnails, description: Description, top: float, peak: float
) -> float:
    """A row for each picture. Gives the next top."""
    signed, count = description.leading.signed, len(thumbnails.owners)
    assert signed is not None
    words = (dict(zip(description.layout.names, values, strict=True)) for values in signed)
    rows = zip(*(value_maps(thumbnails, word, peak) for word in words), strict=True)
    for row, pictures in enumerate(rows):
        height = _fitted_height(pictures[0])
        _row_name(axes, picture_name(row, count), top, height)
        for column, picture in enumerate(pictures):
            x = LEFT + column * (CELL + GAP)
            draw_pictures(axes, [reduced(picture, 240)], x, top, CELL, CELL)
        top += height + GAP
    return top


def _list_signed(axes: Axes, description: Description, result: Attribution, top: float) -> None:
    assert result.signed is not None and result.baseline is not None
    names, limits = description.layout.names, signed_limits(result.signed)
    floor = top + min(len(names), LISTED) * ROW
    for column, (values, baseline) in enumerate(zip(result.signed, result.baseline, strict=True)):
        x, texts = LEFT + column * (CELL + GAP), signed_texts(result, column)
        draw_list(axes, names, values, texts, limits, x, top, CELL)
        slight = f"\n{textwrap.fill(remarks.hardly_affected_note(description), 21)}"
        caption = f"baseline {_nats(baseline)}" + slight * bool(hardly_affected(values))
        _caption(axes, caption, column, floor)


def _draw_signed(axes: Axes, result: Attribution, colours: list[str], top: float) -> None:
    """On one scale, which at least one nat fills, so that noise near zero stays small."""
    assert result.signed is not None and result.baseline is not None
    high, low = max(result.signed.max(), 0), min(result.signed.min(), 0)
    scale = (SIGNED_BARS - 2 * LINE) / max(high - low, 1)
    floor = top + SIGNED_BARS - LINE + low * scale
    for column, (values, baseline) in enumerate(zip(result.signed, result.baseline, strict=True)):
        _draw_bars(axes, values * scale, [*map(_nats, values)], colours, column, floor)
        _caption(axes, f"baseline {_nats(baseline)}", column, top + SIGNED_BARS)
        if hardly_affected(values):
            _caption(axes, textwrap.fill(remarks.HARDLY_AFFECTED, 18), column, top)


def _nats(value: float) -> str:
    return remarks.nats(value).replace("-", "−")


def _caption(axes: Axes, text: str, column: int, top: float) -> None:
    x = LEFT + column * (CELL + GAP) + CELL / 2
    axes.text(x, top + 0.03, text, ha="center", va="top", size=6)


def _draw_effects(axes: Axes, description: Description, top: float) -> None:
    for row, (name, effects) in enumerate((description.regions or {}).items(), 1):
        axes.text(LEFT - GAP, top + row * LINE, printable(name, 40), ha="right", color="0.35")
        for column, text in enumerate(effects.texts()):
            x = LEFT + column * (CELL + GAP) + CELL / 2
            axes.text(x, top + row * LINE, text.replace("-", "−"), ha="center", size=7)


def _draw_bars(
    axes: Axes, heights: np.ndarray, texts: list[str], colours: list[str], column: int, floor: float
) -> None:
    x, step = LEFT + column * (CELL + GAP), CELL / (len(heights) + 0.4)
    middles = x + step * (np.arange(len(heights)) + 0.7)
    axes.bar(middles, -heights, width=step * 0.85, bottom=floor, color=colours)
    axes.plot([x, x + CELL], [floor, floor], color="0.5", linewidth=0.5)
    for middle, height, text in zip(middles, heights, texts, strict=True):
        gap, side = (0.03, "top") if height < 0 else (-0.03, "baseline")
        axes.text(middle, floor - height + gap, text, ha="center", va=side, size=6)
