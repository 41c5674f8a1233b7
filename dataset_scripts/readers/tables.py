"""Files to rows, for CSV, TSV, JSON, JSON Lines and Parquet, told apart by their content."""

import csv
import functools
import json
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from dataset_scripts.readers.cells import is_picture_name
from dataset_scripts.readers.column_names import columns_of
from dataset_scripts.readers.json_stream import COMMENTS, json_items, read_json, with_repeats
from dataset_scripts.readers.text import EncodingError, errors_named, open_bytes, open_text
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import MAX_DEPTH, check_depth

MAX_LINE_CHARACTERS = 16 << 20
_PARQUET_BYTES = 16 << 20  # read at a time, or one row
_TITLE_ROWS = 50  # how far down a header is looked for
_NUMBER = re.compile(r"[\s\[(]*-?\d[\d.,\s\])-]*$")
_NOT_TABLES = {
    b"PK\x03\x04": "is a zip or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "is an Excel workbook. Save the sheet as CSV",
    b"version https://git-lfs": "is a Git LFS pointer. Run `git lfs pull`",
    b"<!doctype html": "is a web page, not a table. Download the file again",
    b"<html": "is a web page, not a table. Download the file again",
    b"\xff\xd8\xff": "is an image, not a table. For one image, use `refexp describe`",
    b"\x89PNG": "is an image, not a table. For one image, use `refexp describe`",
}


class InputRow(NamedTuple):
    where: str  # "boxes.csv, line 3"
    cells: dict[str, Any]  # by `column_key`; text from CSV, typed values from the others
    problem: str | None = None  # set, with no cells, if this row alone cannot be read
    titles: tuple[str, ...] = ()  # as they were written; several may share a key
    values: Sequence[Any] = ()  # one for each title


@functools.lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`File Name`, `file_name` and `fileName` are all `filename`. A unit in brackets is dropped."""
    plain = unicodedata.normalize("NFC", name).lower().replace("%", "percent")
    return re.sub(r"\((?:px|pixels?)\)|\[(?:px|pixels?)\]|[\W_]", "", plain)


def by_key(item: Mapping[Any, Any]) -> dict[str, Any]:
    return {column_key(str(title)): value for title, value in item.items()}


def read_rows(
    path: Path,
    known: Collection[str],
    example: str = "",
    entries: Callable[[dict[str, Any]], Iterable[Any] | None] = lambda content: None,
    further: Collection[str] = (),
    is_one_enough: bool = False,
) -> Iterator[InputRow]:
    """Stream a table's rows, less the empty ones. `known` holds the `column_key`s that the
    caller understands; they tell a header from title rows, and rows from what wraps them.
    `example` is a header to suggest where none is found. `entries` gives the rows of a JSON
    object whose layout the caller knows. The keys in `further` count as known where the others
    show no header or rows. With `is_one_enough` a header may have a single known column.
    """
    with errors_named(path):
        kind = table_kind(path)
        if kind == "parquet":
            yield from _parquet_rows(path)
        elif kind == "csv":
            yield from _csv_rows(path, known, example, further, is_one_enough)
        elif kind == "lines":
            yield from _json_lines(path)
        elif kind == "xml":
            raise InputError(f"{path} is XML, not a table. Give CSV or JSON.")
        else:
            content = items = json_items(path) if kind == "array" else read_json(path)
            if isinstance(content, dict) and (items := entries(content)) is None:
                items = _unwrap(content, known, further)
            is_whole = isinstance(items, list) and len(items) == 1 and items[0] is content
            for number, item in enumerate(items, 1):
                if item not in ({}, None):
                    yield object_row(path.name + f", row {number}" * (not is_whole), item)


def table_kind(path: Path) -> str:
    """One of parquet, csv, xml, lines (JSON Lines), array and object (JSON)."""
    with errors_named(path):
        with open_bytes(path) as file:
            head = file.read(64)
        if head.startswith(b"PAR1"):
            return "parquet"
        for start, cause in _NOT_TABLES.items():
            if head.lstrip().lower().startswith(start.lower()):
                raise InputError(f"{path} {cause}.")
        with open_text(path) as text:
            lines = iter(lambda: text.readline(MAX_LINE_CHARACTERS), "")
            filled = (line.strip() for line in lines if not _is_filler(line))
            first, second = next(filled, ""), next(filled, "")
    if not first:
        raise InputError(f"{path} is empty. Check that it was saved or downloaded in full.")
    if "\0" in first[:4]:
        raise EncodingError(
            f"{path} is damaged, or not text in the encoding that it was read in. Save it as "
            "UTF-8, or name its encoding, as in --encoding utf-16-le."
        )
    if re.match(r"\[\s*([{\[\]\"]|$)", first):
        return "array"
    if re.match(r"<(\?xml|!|annotations?\b)", first, re.I) or path.suffix.lower() == ".xml":
        return "xml"
    if not first.startswith("{"):
        return "csv"
    whole_lines = first.rstrip(",").endswith("}") or second.endswith("}")
    is_lines = whole_lines and second.startswith("{") and not first.endswith("[")
    return "lines" if is_lines and len(first) < MAX_LINE_CHARACTERS else "object"


def _lines(text: IO[str], path: Path) -> Iterator[str]:
    for line in iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path} has a line of more than {MAX_LINE_CHARACTERS:,} characters, which is the "
                "limit for a row. Check that it is the right file."
            )
        yield line


def _is_filler(line: str) -> bool:
    return not line.strip(" \t\r\n\x1a\ufeff") or line.lstrip().startswith(COMMENTS)


def object_row(where: str, item: Any) -> InputRow:
    if not isinstance(item, dict):
        return InputRow(where, {}, 'It is not an object. Write each row as {"column": value}.')
    return InputRow(where, by_key(item), None, tuple(map(str, item)), tuple(item.values()))


def _json_lines(path: Path) -> Iterator[InputRow]:
    name = path.name
    with open_text(path) as text:
        for number, line in enumerate(_lines(text, path), 1):
            if _is_filler(line):
                continue
            where = f"{name}, line {number}"
            if line.count("[") + line.count("{") > MAX_DEPTH:
                check_depth(where, [line.encode()])
            try:
                written = line.strip().lstrip("\ufeff").removesuffix(",")
                item = with_repeats(json.loads(written), written)
            except ValueError as error:
                cause = getattr(error, "msg", error)
                yield InputRow(
                    where, {}, f"It is not valid JSON ({cause}). Mend or remove the line."
                )
            else:
                if item != {}:
                    yield object_row(where, item)


def _unwrap(
    content: dict[str, Any], known: Collection[str], further: Collection[str] = ()
) -> Iterable[Any]:
    """The rows within a JSON object: under one key, in pandas' layouts, or the object itself."""
    if isinstance(content.get("columns"), list) and isinstance(content.get("data"), list):
        columns = [str(name) for name in content["columns"]]
        return (dict(zip(columns, values, strict=False)) for values in content["data"])

    def is_row(value: Any) -> bool:
        return isinstance(value, dict) and sum(column_key(name) in known for name in value) > 1

    values = list(content.values())
    lists = {k: v for k, v in content.items() if isinstance(v, list) and v and is_row(v[0])}
    outer = {k: v for k, v in content.items() if k not in lists}
    # A single row can hold a list of objects too, but under a column's name.
    if lists and not (is_row(outer) and all(column_key(name) in known for name in lists)):
        shared = {k: v for k, v in outer.items() if isinstance(v, str) and column_key(k) in known}
        return (
            shared | ({"split": name} if len(lists) > 1 else {}) | row if is_row(row) else row
            for name, rows in lists.items()
            for row in rows
        )
    if values and all(map(is_row, values)):
        return ({"id": key, **row} for key, row in content.items())
    if further and not any(column_key(name) in known for name in content):
        return _unwrap(content, {*known, *further})
    tables = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(tables) == 1 and not any(column_key(name) in known for name in content):
        return tables[0]  # of columns that are all unknown, which the refusal can then list
    if values and all(isinstance(value, dict) for value in values):
        return ({name: content[name].get(index) for name in content} for index in values[0])
    if all(isinstance(value, list) for value in values) and len(set(map(len, values))) == 1:
        return (dict(zip(content, row, strict=True)) for row in zip(*values, strict=True))
    return [content]


def _parquet_rows(path: Path) -> Iterator[InputRow]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = 0
    try:
        # Small reads, since a row group of photographs can take gigabytes.
        options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
        with pq.ParquetFile(path, **options) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            widest = max((g.total_byte_size // max(g.num_rows, 1) for g in groups), default=0)
            size = min(32, max(1, _PARQUET_BYTES // max(widest, 1)))
            for batch in file.iter_batches(batch_size=size, use_threads=False):
                for item in batch.to_pylist():
                    number += 1
                    if any(value is not None for value in item.values()):
                        yield object_row(f"{path.name}, row {number}", item)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Get it again.") from None


def _find_header(lines: list[str], known: Collection[str], fewest: int) -> tuple[str, int] | None:
    """The separator, and the number of lines above the header."""
    best, header = fewest - 1, None
    for number, line in enumerate(lines):
        for separator in ",;\t| ":
            if separator == " " and re.search(r"[,;\t|:]", line):
                continue
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            count = len({column_key(cell) for cell in cells}.intersection(known))
            if header and any(is_picture_name(cell) or _NUMBER.match(cell) for cell in cells):
                continue  # a row, in which `left` and `top` are sentences
            # Prose can hold column names, so spaces count only if most words are such.
            if count > best and (separator != " " or count > 0.7 * len(cells)):
                best, header = count, (separator, number)
    return header


def _header(
    path: Path, known: Collection[str], example: str, further: Collection[str], is_one_enough: bool
) -> tuple[str, int]:
    with open_text(path) as text:
        lines = [line[:20_000].rstrip("\r\n") for line in islice(_lines(text, path), _TITLE_ROWS)]
    wider = {*known, *further}
    header = _find_header(lines, known, 2) or _find_header(lines, wider, 2)
    header = header or _find_header(lines[:is_one_enough], wider, 1)
    if header is None:
        first = next((line for line in lines if line.strip()), "")
        raise InputError(
            f"{path} has no header row with known column names; it starts with {first[:100]!r}. "
            f"Add a header, or rename the columns{f', as in: {example}' if example else '.'}"
        )
    return header


def _parses(path: Path, skipped: int, dialect: dict[str, Any]) -> bool:
    with open_text(path) as text:
        try:
            deque(csv.reader(islice(_lines(text, path), skipped, None), **dialect), maxlen=0)
        except csv.Error:
            return False
    return True


def _csv_rows(
    path: Path, known: Collection[str], example: str, further: Collection[str], is_one_enough: bool
) -> Iterator[InputRow]:
    separator, skipped = _header(path, known, example, further, is_one_enough)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True, "strict": True}
    if separator == "\t" and not _parses(path, skipped, dialect):
        dialect["quoting"] = csv.QUOTE_NONE  # many programs write tabs with no quoting at all
    name, header = path.name, None
    with open_text(path) as text:
        last_line = ""
        lines = ((last_line := line) for line in islice(_lines(text, path), skipped, None))
        reader = csv.reader(lines, **dialect)
        while True:
            where = f"{name}, line {skipped + reader.line_num + 1}"
            try:
                cells = [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                raise InputError(
                    f"{where}: A quotation mark is not closed, or not doubled ({error}). "
                    'Write a cell that holds one as "a ""stop"" sign".'
                ) from None
            if header is None:
                titles, header = cells, [column_key(cell) for cell in cells]
                while not header[-1]:
                    header.pop()
                named = tuple(titles[: len(header)])
                is_asking = "partitions" in header or not columns_of(tuple(header)).box
                for key in set(header).intersection({*known, *(further if is_asking else ())}):
                    if header.count(key) > 1:
                        raise InputError(f"{where}: Two columns are called {key}. Rename one.")
            elif any(cells[len(header) :]):
                remedy = f"Put quotation marks around a cell that holds {separator!r}."
                yield InputRow(where, {}, f"It has more cells than the header. {remedy}")
            elif any(cell.strip("\x1a`") for cell in cells) and (
                [cells[0].lstrip("\ufeff"), *cells[1:]] != titles  # files joined end to end
            ):
                lacking = len(header) - len(cells)
                if lacking > 0 and not last_line.endswith(("\n", "\r")):
                    yield InputRow(
                        where, {}, "The file ends in the middle of it. Get the file again."
                    )
                else:
                    cells += [""] * lacking
                    yield InputRow(
                        where, dict(zip(header, cells, strict=False)), None, named, cells
                    )
