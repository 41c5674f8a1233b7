"""A table's rows to records, whether a row is a box, a picture's boxes or a tool's entry.

Categories that it gives by number or by code get their names.
"""

import csv
import functools
import json
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

from dataset_scripts.readers import cells, chats, nested_rows, questions
from dataset_scripts.readers.column_names import (
    KNOWN_COLUMNS,
    ROLES,
    SCORES,
    SEGMENTATION_COLUMNS,
    TEXT,
    columns_of,
)
from dataset_scripts.readers.flat_rows import fill_record, is_empty, with_attributes
from dataset_scripts.readers.named_columns import REMEDY, named_columns, renamed
from dataset_scripts.readers.per_image_files import picture_of
from dataset_scripts.readers.tables import (
    InputRow,
    by_key,
    column_key,
    object_row,
    read_rows,
    table_kind,
)
from dataset_scripts.readers.text import errors_named, open_text
from dataset_scripts.readers.tools import label_studio, labelme, via
from dataset_scripts.readers.unread import refuse_unread_json
from dataset_scripts.records import NO_TARGET, BoxRecord, DataSource
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import card_header

_TOOLS = (label_studio, labelme, via)
_HEADER = f"image,x,y,w,h,sentence. Or say which is which with {REMEDY}"
_HEAD = 500  # rows by which a file is judged
_TOTALS = ("total", "totals", "grand total", "sum")
_SAY_THE_UNIT = frozenset((*ROLES["box_format"].split(), "modelfingerprint"))
_KNOWN = KNOWN_COLUMNS | via.COLUMNS

_CLASS_FILES = (
    "*class-descriptions*.csv",
    "../*class-descriptions*.csv",
    "../metadata/classes.csv",
)
_CLASS_LISTS = ("categories", "classes", "classnames", "labels", "labelnames", "names", "id2label")


def table_records(path: Path, source: DataSource) -> Generator[BoxRecord, None, None]:
    """Also tells `source` what the rows show of it."""
    classes: dict[str, str] = {}

    def entries(content: dict[str, Any]) -> Iterable[Any] | None:
        refuse_unread_json(path, content)
        if (items := _entries(content)) is None or _is_fiftyone(content):
            classes.update(_listed_classes(content))
        return items

    def opened(row: InputRow) -> InputRow:
        refuse_unread_json(path, dict(zip(row.titles, row.values, strict=False)))
        if (chat := chats.with_boxes_of_turns(row)) is not row and chats.has_bare_numbers(chat):
            source.format_doubt = chats.BARE_NUMBERS
        titles.extend(() if titles else chat.titles)
        return renamed(chat, found)

    named, found, titles = named_columns(), set[str](), list[str]()  # the first row's, as written
    known = _KNOWN.union(*named.values())
    is_one_enough = bool(source.asked or named)
    rows = map(opened, read_rows(path, known, _HEADER, entries, questions.COLUMNS, is_one_enough))
    # Embedded photographs are large, and Parquet's numbers need no decimal mark.
    head = list(islice(rows, 1))
    if head and not _embeds_pictures(head[0]):
        head += islice(rows, _HEAD)
    if not head:
        raise NoBoxes(f"{path} has no rows. Check that it was saved in full.")
    sound = [row for row in head if not row.problem]
    if sound and (lacking := [role for role in named if role not in found]):
        raise InputError(
            f"--column {lacking[0]}: {path} has no column {', '.join(named[lacking[0]])}. It has: "
            f"{_listed(titles)}."
        )
    if tool := next((tool for tool in _TOOLS if any(map(tool.is_entry, sound))), None):
        source.kind, source.fixed_format, source.lists_all_objects = tool.NAME, True, True
        for row in chain(head, rows):
            try:
                if row.problem:
                    raise InputError(row.problem)
                yield from tool.records(row, path, source)
            except InputError as error:
                yield BoxRecord(row.where, problem=str(error))
            except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
                yield BoxRecord(row.where, problem=cells.misshapen(tool.NAME, error))
    else:
        yield from _Table(path, source, sound, classes).records(chain(head, rows))


def _embeds_pictures(row: InputRow) -> bool:
    listed = row.cells.get("images")
    pictures = [row.cells.get("image"), *(listed if isinstance(listed, list) else ())]
    return any(isinstance(picture, dict | bytes) for picture in pictures)


def _listed(titles: Iterable[str]) -> str:
    return ", ".join(titles)[:300]


class NoBoxes(InputError):
    """The file has no row at all, as that of a picture in which nothing was found."""


def _is_fiftyone(content: dict[str, Any]) -> bool:
    """Its `labels` are keyed by the pictures' names, without their suffixes."""
    labels = content.get("labels")
    lists = labels.values() if isinstance(labels, dict) else ()
    first = next((held[0] for held in lists if isinstance(held, list) and held), None)
    return isinstance(first, dict) and "bounding_box" in first


def _entries(content: dict[str, Any]) -> Iterable[Any] | None:
    """The rows of a JSON object that is a tool's, one picture's, or keyed by its pictures."""
    if (entries := via.entries(content)) is not None:
        return entries
    if _is_fiftyone(content):
        return (
            {"image": name, "box_format": "xywh-norm", "objects": held or []}
            for name, held in content["labels"].items()
        )
    if content and all(map(cells.is_picture_name, content)):
        return (
            {"image": name} | (held if isinstance(held, dict) else {"boxes": held})
            for name, held in content.items()
        )
    row = object_row("", content)
    is_one = any(tool.is_entry(row) for tool in _TOOLS) or nested_rows.is_one_picture(content)
    return [content] if is_one else None


class _Table:
    def __init__(
        self, path: Path, source: DataSource, head: list[InputRow], classes: dict[str, str]
    ) -> None:
        self._path, self._source, self._folder = path, source, str(path.parent)
        self._class_name = _class_namer(path, classes, source.warn)
        layouts = [(row, columns_of(tuple(with_attributes(row).cells))) for row in head]
        flat = [
            (row, columns) for row, columns in layouts if nested_rows.is_flat(row.cells, columns)
        ]
        keys = {key for row in head for key in row.cells}
        self._has_queries = "partitions" in keys
        unboxed = [row for row, columns in layouts if not (columns.box or self._has_queries)]
        self._holders = set(map(_holder, unboxed)) - {None}
        if layouts and not (self._holders or any(columns.box for _, columns in layouts)):
            if not (self._has_queries or "question" in keys or source.asked):
                raise InputError(
                    f"{path} has no box among its columns ({_listed(head[0].titles)}). Name them "
                    "x, y, w, h or xmin, ymin, xmax, ymax, or bbox; or say which is which with "
                    f"{REMEDY}. "
                    "Without boxes, give a column `question`, or --question."
                )
            self._has_queries = source.lacks_boxes = True
        if not self._has_queries and "question" in keys and not source.notes:
            source.notes.append(
                f"The column `question` of {path.name} is not asked. {questions.UNUSED}"
            )
        self._mark = cells.decimal_mark(
            row.cells[key] for row, columns in flat if len(columns.box) > 1 for key in columns.box
        )
        self._picture = picture_of(path)
        if flat and not self._has_queries and not any(columns.text for _, columns in layouts):
            self._without_sentences(*flat[0][0].cells)

    def _without_sentences(self, *keys: str) -> None:
        is_detected = not SCORES.isdisjoint(keys) or self._path.name.startswith("_annotations.")
        unknown = [
            key for key in keys if key and key not in {*KNOWN_COLUMNS, *SEGMENTATION_COLUMNS}
        ]
        if is_detected or not {"box2d", "bbox2d"}.isdisjoint(keys):
            self._source.lists_all_objects |= "objects" not in keys
        elif unknown:
            self._source.warn(
                f"{self._path.name} has no column of sentences. If one of "
                f"{', '.join(unknown)[:200]} holds them, name it `sentence`, or pass "
                "--column sentence=NAME."
            )

    def records(self, rows: Iterable[InputRow]) -> Iterator[BoxRecord]:
        for row in rows:
            if _is_total(row):
                self._source.warn(f"{row.where} is a row of totals, and was left out.")
            elif row.problem or self._has_queries:
                yield self._record(row)
            elif not is_empty(row.cells.get("partitions")):
                problem = 'The first rows have no `partitions`. Give the first "partitions": null.'
                yield BoxRecord(row.where, problem=problem)
            elif cells.is_true(row.cells.get("notarget")):
                yield BoxRecord(row.where, left_out=NO_TARGET)
            elif nested_rows.is_flat(row.cells, columns_of(tuple(row.cells))):
                yield self._record(row)
            else:
                try:
                    yield from self._nested(row)
                except InputError as error:
                    yield BoxRecord(row.where, problem=str(error))

    def _nested(self, row: InputRow) -> Iterator[BoxRecord]:
        nest = nested_rows.nested_boxes(dict(zip(row.titles, row.values, strict=False)))
        if nest is None:
            held = (row.cells.get(holder or "") for holder in self._holders)
            if not (self._holders and all(map(is_empty, held))):  # else a picture without boxes
                yield self._record(row)
            return
        for what, count in nest.left_out:
            yield from [BoxRecord(row.where, left_out=what)] * count
        self._source.lists_all_objects |= nest.lists_objects
        for number, item in enumerate(nest.items, 1):
            where = f"{row.where}, box {number}" if len(nest.items) > 1 else row.where
            if isinstance(item, dict) and "ref_id" not in item and not _names_image(item):
                item = {"image": self._picture or self._path.stem} | item
            yield self._record(object_row(where, item))

    def _record(self, row: InputRow) -> BoxRecord:
        record = BoxRecord(row.where, problem=row.problem, folder=self._folder)
        if not row.problem:
            try:
                needs_box = not (self._has_queries or self._source.asked)
                reading = self._mark, self._class_name, self._source.warn
                fill_record(record, row, *reading, self._has_queries, needs_box)
                self._source.unit_unsaid = _SAY_THE_UNIT.isdisjoint(row.cells)
            except InputError as error:
                record.problem = str(error)
                if needs_box and "question" in row.cells and "box is missing" in record.problem:
                    record.problem += f" {questions.UNUSED}"
            if record.image is None and record.image_bytes is None:
                record.image = self._picture
        return record


def _holder(row: InputRow) -> str | None:
    try:
        nest = nested_rows.nested_boxes(dict(zip(row.titles, row.values, strict=False)))
    except InputError:
        return "?"  # its boxes are there, and the row will say what is wrong with them
    return nest.holder if nest else None


def _names_image(item: dict[str, Any]) -> bool:
    roles = columns_of(tuple(by_key(item))).roles
    return "image" in roles or "image_id" in roles


def _is_total(row: InputRow) -> bool:
    key, value = next(iter(row.cells.items()), ("", None))
    return isinstance(value, str) and value.lower() in _TOTALS and key not in TEXT


def class_lists(table: Path) -> list[Path]:
    """Open Images keeps the names of its codes, such as /m/01g317, in a file of their own."""
    if ".csv" not in table.name.lower():
        return []
    return [file for pattern in _CLASS_FILES for file in sorted(table.parent.glob(pattern))]


def _listed_classes(content: dict[str, Any]) -> dict[str, str]:
    """By number, from the top of a JSON file whose rows lie under another key."""
    for key, listed in by_key(content).items():
        if key in _CLASS_LISTS and isinstance(listed, list | dict):
            names = {}
            for number, entry in enumerate(listed) if isinstance(listed, list) else listed.items():
                if isinstance(entry, dict):
                    names[str(entry.get("id", number))] = entry.get("name")
                else:
                    names[str(number)] = entry
            if names and all(n.isdecimal() and isinstance(v, str) for n, v in names.items()):
                return cast(dict[str, str], names)
    return {}


def _class_namer(
    table: Path, listed: dict[str, str], warn: Callable[[str], None]
) -> Callable[[str], str]:
    """No file is opened until a category needs it."""
    numbered = functools.cache(lambda: _hub_labels(table))
    coded = functools.cache(lambda: dict(_descriptions(table)))

    def name(category: str) -> str:
        if category.isdecimal() and listed:
            if category not in listed:
                raise InputError(
                    f"Its class {category} is not among the file's {len(listed)}, whose list "
                    "counts from 0. Give each box the name of its class."
                )
            return listed[category]
        if category.isdecimal():
            return numbered().get(category, category)
        if category.startswith(("/m/", "/g/")):
            if category not in coded():
                warn(
                    "Some categories are codes of Open Images, and stay so. For their names, put "
                    f"its class-descriptions file beside {table.name}."
                )
            return coded().get(category, category)
        return category

    return name


def _descriptions(table: Path) -> Iterator[tuple[str, str]]:
    for file in class_lists(table):
        with errors_named(file), open_text(file) as text:
            yield from ((row[0], row[1]) for row in csv.reader(text) if len(row) > 1)


def _hub_labels(table: Path) -> dict[str, str]:
    """A `ClassLabel` of `datasets` lies in a Parquet file's schema, or else in the card."""
    label_lists = []
    if table_kind(table) == "parquet":
        import pyarrow.parquet as pq

        described = (pq.read_schema(table).metadata or {}).get(b"huggingface", b"{}")
        label_lists = list(_class_labels(json.loads(described)))
    for folder in table.parents[:2]:
        label_lists = label_lists or list(_class_labels(card_header(folder / "README.md")))
    if not label_lists or any(names != label_lists[0] for names in label_lists):
        return {}
    return label_lists[0]


def _class_labels(features: Any, name: str = "") -> Iterator[dict[str, str]]:
    if isinstance(features, list):
        for feature in features:
            yield from _class_labels(feature, name)
    elif isinstance(features, dict):
        name = column_key(str(features.get("name", name)))
        names = features.get("names")
        if isinstance(names, list | dict) and name in ROLES["category"].split():
            pairs = enumerate(names) if isinstance(names, list) else names.items()
            yield {str(number): str(label) for number, label in pairs}
        for key, inner in features.items():
            is_wrapper = key in ("feature", "dtype", "list", "sequence", "class_label")
            yield from _class_labels(inner, name if is_wrapper else str(key))
