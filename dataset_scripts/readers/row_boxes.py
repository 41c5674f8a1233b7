"""The box of a table's row: four numbers, named parts, a polygon, or a box with an angle."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from dataset_scripts import shapes
from dataset_scripts.boxes import EITHER, SHAPES, agrees, parse_format, scale_of, shape_of
from dataset_scripts.readers import cells
from dataset_scripts.readers.column_names import Columns, columns_of
from dataset_scripts.readers.tables import by_key
from modeling_reg.core.errors import InputError

_DETECTRON_MODES = {"0": "xyxy", "1": "xywh"}


class RowBox(NamedTuple):
    values: list[float]
    box_format: str | None
    is_derived: bool = False
    size: tuple[int | None, int | None] = (None, None)  # of the image, if the box's cell says it


def named_format(value: Any, column: str) -> str | None:
    """What a column of box formats says, if that is known."""
    name = cells.text(value)
    try:
        name = _DETECTRON_MODES.get(name, name) if "mode" in column else name
        return EITHER.join(map(parse_format, name.split(EITHER, 1)))
    except InputError:
        return None


def row_box(
    values: Mapping[str, Any], columns: Columns, mark: str | None, named: str | None
) -> RowBox:
    """`named` is the format that the row gives in a column of its own."""
    if len(columns.box) > 1:
        given: Any = [values[key] for key in columns.box]
    else:
        given = values[columns.box[0]] if columns.box else None
        if isinstance(given, InputError):  # from `written_boxes`
            raise given
        if isinstance(given, str) and (":" in given or given.count("[") > 3):
            given = cells.nested(given)
        if isinstance(given, dict) and (inner := columns_of(tuple(by_key(given)))).box:
            return _named_parts(values, columns, by_key(given), inner, mark, named)
    stated = columns.box_format
    box_format = named if named and agrees(named, stated) else stated
    if points := _polygon(given, mark):
        corners = re.sub("|".join(SHAPES), "xyxy", box_format or "xyxy")
        return RowBox(list(shapes.around_points(*points)), corners)
    box = RowBox(cells.four_numbers(given, mark), box_format)
    return _upright(box, values, columns, mark) if columns.angle else box


def _named_parts(
    values: Mapping[str, Any],
    columns: Columns,
    parts: dict[str, Any],
    inner: Columns,
    mark: str | None,
    named: str | None,
) -> RowBox:
    if columns.box == ("coordinates",) and inner.box == ("x", "y", "width", "height"):
        named = named or f"xywh{EITHER}cxcywh"  # Create ML's are centres
    if columns.angle and not inner.angle:
        parts = parts | {columns.angle[0]: values[columns.angle[0]]}
    for side in ("width", "height"):
        if side in columns.roles and side not in inner.roles:
            key = columns.roles[side]
            parts = parts | {key if key != side else f"image{side}": values[key]}
    inner = columns_of(tuple(parts))
    return row_box(parts, inner, mark, named)._replace(size=_size(parts, inner))


def _size(values: Mapping[str, Any], columns: Columns) -> tuple[int | None, int | None]:
    width, height = (values.get(columns.roles.get(side, "?")) for side in ("width", "height"))
    return cells.image_side(width), cells.image_side(height)


def _polygon(given: Any, mark: str | None) -> tuple[list[float], list[float]] | None:
    """Four corners as eight numbers, or three or more points."""
    if not isinstance(given, list) or len(given) < 3:
        return None
    if all(isinstance(point, list) and len(point) == 2 for point in given):
        given = [value for point in given for value in point]
    elif len(given) != 8:
        return None
    numbers = [cells.number(value, mark) for value in given]
    return numbers[::2], numbers[1::2]


def _upright(box: RowBox, values: Mapping[str, Any], columns: Columns, mark: str | None) -> RowBox:
    assert columns.angle
    column, unit = columns.angle
    try:
        angle = cells.number(values[column], mark)
    except InputError:  # empty, or a word such as `frontal`
        return box
    if not angle or math.isnan(angle):
        return box
    box_format = box.box_format or EITHER
    is_label_studio = box_format == "xywh-percent" and column == "rotation"
    if not is_label_studio and (EITHER in box_format or shape_of(box_format) in ("xywh", "yxyx")):
        raise InputError(
            f"Its {column} is {angle:g}, but tools turn a box about different points. Give cx, cy, "
            "w, h and angle_degrees; or rename the column if it is no turn of the box."
        )
    if not (unit or is_label_studio or "xtl" in columns.box or abs(angle) > 2 * math.pi):
        raise InputError(
            f"Its {column}, {angle:g}, may be degrees or radians. Name the column angle_degrees or "
            "angle_radians."
        )
    # A turn keeps lengths in pixels, not in fractions of two unequal sides.
    across = down = 1.0
    if scale := scale_of(box_format) or int(max(box.values) <= 1.05):
        width, height = _size(values, columns)
        if not (width and height):
            raise InputError("It is turned, so it needs the columns image_width and image_height.")
        across, down = width / scale, height / scale
    a, b, c, d = (v * side for v, side in zip(box.values, (across, down) * 2, strict=True))
    radians, shape = angle if unit == "rad" else math.radians(angle), shape_of(box_format)
    if shape == "xyxy":
        a, b, c, d = (a + c) / 2, (b + d) / 2, c - a, d - b
    around = shapes.around_hinged if shape == "xywh" else shapes.around_turned
    a, b, c, d = around(a, b, c, d, radians)
    pixels = {
        "xyxy": (a, b, c, d),
        "xywh": (a, b, c - a, d - b),
        "cxcywh": ((a + c) / 2, (b + d) / 2, c - a, d - b),
    }[shape]
    upright = [v / side for v, side in zip(pixels, (across, down) * 2, strict=True)]
    return RowBox(upright, box_format, is_derived=True)
