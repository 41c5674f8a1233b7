"""What the tools have in common: a picture, and shapes on it with a label and attributes."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from dataset_scripts.boxes import around_points
from dataset_scripts.readers import cells
from dataset_scripts.readers.column_names import columns_of
from dataset_scripts.readers.extra_columns import extra_cells
from dataset_scripts.readers.per_image_files import picture_folders, picture_of
from dataset_scripts.readers.tables import object_row
from dataset_scripts.records import NO_BOX, BoxRecord, DataSource
from modeling_reg.core.boxes import Corners
from modeling_reg.core.errors import InputError


@dataclass
class Shape:
    corners: Callable[[], Corners | None]  # None for a point or a line
    label: Any = None
    attributes: Mapping[str, Any] = field(default_factory=dict)  # sentences, ids and the rest
    group: Hashable = None  # the parts of one object share it
    is_derived: bool = True  # else a plain rectangle, which must lie within its picture


def numbers(values: Mapping[str, Any], names: str) -> list[float]:
    return [cells.number(values.get(name)) for name in names.split()]


def around_pairs(points: Sequence[Sequence[Any]]) -> Corners:
    xs, ys = ([cells.number(point[axis]) for point in points] for axis in (0, 1))
    return around_points(xs, ys)


def image_record(
    where: str, file: Path, image: Any, width: Any = None, height: Any = None
) -> BoxRecord:
    """What the shapes of one picture share."""
    record = BoxRecord(where, folder=str(file.parent), box_format="xyxy")
    record.image = cells.image_name(image) or None
    record.width, record.height = cells.image_side(width), cells.image_side(height)
    return record


def with_own_image(picture: BoxRecord, file: Path, source: DataSource) -> BoxRecord:
    """For a file about one picture. Tools go by the file's name, and leave the one within stale."""
    named = Path(picture.image or file.stem)
    for folder in picture_folders(file) if named.stem == file.stem else ():
        if (folder / named.name).is_file():
            return replace(picture, folder=str(folder), image=named.name)
    if (namesake := picture_of(file)) is None:
        return replace(picture, image=named.as_posix())
    if file.stem not in (named.stem, named.name):
        source.warn("Some files name another picture than their namesake, which was taken.")
    return replace(picture, folder=str(Path(namesake).parent), image=Path(namesake).name)


def shape_records(
    picture: BoxRecord, shapes: Iterable[Shape], source: DataSource
) -> Iterator[BoxRecord]:
    records: list[BoxRecord] = []
    groups: dict[Hashable, BoxRecord] = {}
    for number, shape in enumerate(shapes, 1):
        record = replace(picture, where=f"{picture.where}, shape {number}")
        try:
            _fill(record, shape, source)
        except InputError as error:
            record.problem = str(error)
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            record.problem = cells.misshapen(source.kind, error)
        first = record
        if shape.group is not None and not (record.problem or record.left_out):
            first = groups.setdefault((shape.group, record.category), record)
        if first is record:
            records.append(record)
        else:
            both = [*first.box, *record.box]
            first.box = around_points(both[::2], both[1::2])
            first.sentences = list(dict.fromkeys([*first.sentences, *record.sentences]))
    return iter(records)


def _fill(record: BoxRecord, shape: Shape, source: DataSource) -> None:
    if (corners := shape.corners()) is None:
        record.left_out = NO_BOX
        return
    record.box, record.is_derived = corners, shape.is_derived
    row = object_row(record.where, dict(shape.attributes))
    columns = columns_of(tuple(row.cells))
    roles = {role: columns.roles.get(role, "?") for role in ("ref_id", "ann_id", "crowd")}
    record.sentences = [line for key in columns.text for line in cells.sentences(row.cells[key])]
    record.category = cells.category(shape.label)
    record.ref_id = cells.identifier(row.cells.get(roles["ref_id"]))
    record.ann_id = cells.identifier(row.cells.get(roles["ann_id"]))
    record.crowd = cells.is_true(row.cells.get(roles["crowd"]))
    record.columns = extra_cells(row, frozenset((*columns.text, *roles.values())), source.warn)


def child_texts(element: Element | None) -> dict[str, str]:
    """Of the children that hold nothing but text, by tag."""
    children = () if element is None else element
    return {child.tag: (child.text or "").strip() for child in children if not len(child)}
