"""A file that lists images: by id or by COCO's file name, in lines, in a row, or in a column."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from dataset_scripts.coco_names import coco_id
from dataset_scripts.readers import cells
from dataset_scripts.readers.tables import MAX_LINE_CHARACTERS, column_key, table_kind
from dataset_scripts.readers.text import read_text
from dataset_scripts.records import Id
from modeling_reg.core.errors import InputError

_HEADINGS = (  # noqa: SIM905
    "imageid imageids imgid imgids cocoid filename filenames image images imagepath id ids"
).split()
_LONG_ID = re.compile(r"(?:[0-9a-f]-?){16,}", re.I)  # Open Images', a UUID, or a number past int64
_REMEDY = "Give an id or a COCO file name on each line, or a column `image_id`."

Lines = list[tuple[int, str]]


def read_image_ids(path: Path) -> frozenset[Id]:
    if table_kind(path) in ("parquet", "object", "lines", "xml"):
        raise InputError(f"{path} is no list of image ids. {_REMEDY}")
    text = read_text(path, MAX_LINE_CHARACTERS + 1)
    if len(text) > MAX_LINE_CHARACTERS:
        raise InputError(
            f"{path} has more than {MAX_LINE_CHARACTERS:,} characters, which is the limit for "
            "image ids. Check that it is the right file."
        )
    stripped = (line.strip(" \x1a\ufeff") for line in text.splitlines())
    lines = [
        (number, line)
        for number, line in enumerate(stripped, 1)
        if line.strip() and not re.match(r"#(?![,;\t|])|//|```|sep=", line)
    ]
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    ids = set()
    for number, cell in _cells(lines, path):
        if (found := _ids_in(cell)) is None:
            raise InputError(f"{path}, line {number}: {cell!r:.60} is no image id. {_REMEDY}")
        ids.update(found)
    if not ids:
        raise InputError(f"{path} lists no image. {_REMEDY}")
    return frozenset(ids)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _separator(line: str) -> str:
    return next((mark for mark in "\t;|," if mark in line), "")


def _cells(lines: Lines, path: Path) -> Iterable[tuple[int, str]]:
    """Those under a heading, if one stands above the first id; else all."""
    for start, (_, line) in enumerate(lines):
        separator = _separator(line) or ","
        header = _split(line, separator)
        keys = [column_key(title) for title in header]
        headings = ["0"] if header == ["", "0"] else _HEADINGS  # pandas: an index, and no name
        if places := [keys.index(name) for name in headings if name in keys]:
            rest = [(number, text) for number, text in lines[start + 1 :] if text != line]
            if len(header) == 1:
                return _all_cells(rest, path)
            return ((n, "".join(_split(text, separator)[places[0] :][:1])) for n, text in rest)
        if any(map(_ids_in, header)):
            break
    return _all_cells(lines, path)


def _all_cells(lines: Lines, path: Path) -> Iterator[tuple[int, str]]:
    grouped = [re.fullmatch(r"\d{1,3}(,\d{3})?", line) for _, line in lines]
    if len(lines) > 1 and all(grouped):
        for number, line in lines:
            if "," in line:
                raise InputError(
                    f"{path}, line {number}: {line} may be one id or two. Write one on each line, "
                    "without a comma."
                )
    for number, line in lines:
        row = line.strip("[]() ")
        yield from ((number, cell) for cell in _split(row, _separator(row) or ","))


def _ids_in(cell: str) -> list[Id] | None:
    """None if it holds anything else. Spaces part ids, but may also stand within a path."""
    ids = [_id(word) for word in cell.split()]
    if None not in ids:
        return [number for number in ids if number is not None]
    number = _id(cell) if re.search(r"[/\\]", cell) else None
    return None if number is None else [number]


def _id(word: str) -> Id | None:
    word = word.strip("\"' ")
    number = coco_id(word.replace("\\", "/"), anywhere=True)
    if number is None:
        number = cells.whole_number(word)
    return word if number is None and _LONG_ID.fullmatch(word) else number
