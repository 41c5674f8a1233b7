"""Rows that lie in no file here, written to the cache so that they are read as any table is."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from datasets.table import embed_table_storage

from dataset_scripts.readers.cards import CARD
from dataset_scripts.readers.column_names import ROLES, columns_of
from dataset_scripts.readers.tables import by_key, column_key
from dataset_scripts.schema import split_name
from modeling_reg.core.cache import cache_folder, cached_folder, digest
from modeling_reg.core.errors import InputError

ROWS_AT_ONCE = 32  # they may hold photographs
DATASETS = (datasets.Dataset, datasets.IterableDataset)


def first_referents(rows: Iterable[pa.Table], count: int) -> Iterator[pa.Table]:
    """Of single rows, those of the first `count` boxes and the rest of the last one's picture."""
    boxes: set[str] = set()
    last = None
    for number, row in enumerate(rows):
        cells = by_key(row.to_pylist()[0])
        columns = columns_of(tuple(cells))
        names = [
            cells[columns.roles[role]] for role in ("image", "image_id") if role in columns.roles
        ]
        picture = digest(*names) if names else str(number)
        if picture != last and len(boxes) >= count:
            return
        boxes.add(digest(last := picture, [cells[key] for key in columns.box] or number))
        yield row


def write_tables(tables: Iterable[pa.Table], folder: Path, stem: str) -> None:
    """A new file wherever the columns' types change, as they do in a generator's rows."""
    for number, (schema, run) in enumerate(groupby(tables, lambda table: table.schema)):
        with pq.ParquetWriter(folder / f"{stem}_{number:06}.parquet", schema) as writer:
            for table in run:
                writer.write_table(table)


def as_folder(given: Any, splits: Iterable[str] = (), limit: int | None = None) -> Path:
    """A folder with a card, of a `Dataset`, an `IterableDataset` or a dictionary of either.

    Of a dictionary only `splits` are read, if it has them. A stream is read as far as `limit`.
    """
    parts = dict(given) if isinstance(given, Mapping) else {None: given}
    if not parts or not all(isinstance(part, DATASETS) for part in parts.values()):
        raise InputError(
            f"The data is a {type(given).__name__}. Give a path, a Hub id, or a Dataset or "
            "IterableDataset of the datasets library."
        )
    asked = set(map(split_name, splits))
    named = {key: part for key, part in parts.items() if key and split_name(str(key)) in asked}
    parts = named if asked and len(named) == len(asked) else parts
    root = cache_folder("tables")
    root.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=root) as written:
        files: list[Any] = []
        for number, (split, part) in enumerate(parts.items()):
            write_tables(_tables(part, limit), Path(written), f"part{number}")
            pattern = f"part{number}_*"
            split = split or (len(asked) == 1 and _own_split(part, *asked)) or None
            files.append(pattern if split is None else {"split": str(split), "path": pattern})
        if not any(Path(written).iterdir()):
            raise InputError("The dataset has no rows.")
        name = next(iter(parts.values())).info.dataset_name or "dataset"
        card = {"configs": [{"config_name": "default", "data_files": files}]}
        Path(written, CARD).write_text(f"---\n{json.dumps(card)}\n---\n", encoding="utf-8")
        return _kept(Path(written), root, name)


def is_from_python(file: Path) -> bool:
    """Whether `as_folder` wrote it."""
    return file.resolve().is_relative_to(cache_folder("tables").resolve())


def _own_split(dataset: Any, asked: str) -> str | None:
    """What `load_dataset` called it, if that is what was asked for."""
    return asked if dataset.split and split_name(str(dataset.split)) == asked else None


def _kept(written: Path, root: Path, name: str) -> Path:
    """Named by its content: the library's own fingerprints can outlive a change of the rows."""
    contents = []
    for file in sorted(written.iterdir()):
        with file.open("rb") as opened:
            contents.append(hashlib.file_digest(opened, "sha256").digest())

    def move_in(scratch: Path) -> None:
        for file in list(written.iterdir()):
            file.replace(scratch / file.name)

    return cached_folder(root / digest(*contents) / name, move_in)


def _tables(dataset: Any, limit: int | None) -> Iterator[pa.Table]:
    is_stream = isinstance(dataset, datasets.IterableDataset)
    if not is_stream and dataset.format["type"] == "custom":
        raise InputError("The dataset's transform would be passed over. Apply it with `map`.")
    size = 1 if is_stream and limit else ROWS_AT_ONCE
    tables = dataset.with_format("arrow").iter(size)
    for table in first_referents(tables, limit) if is_stream and limit else tables:
        if dataset.features:
            table = table.replace_schema_metadata(dataset.features.arrow_schema.metadata)
        # A stream's pictures may lie on a server.
        yield _with_absolute_paths(embed_table_storage(table) if is_stream else table)


def _with_absolute_paths(table: pa.Table) -> pa.Table:
    """A dataset's paths count from the working folder, and a table's from its own."""

    def absolute(cell: Any) -> Any:
        if isinstance(cell, dict) and not cell.get("bytes") and "path" in cell:
            return cell | {"path": absolute(cell["path"])}
        is_here = isinstance(cell, str) and os.path.isfile(cell)  # noqa: PTH113
        return str(Path(cell).absolute()) if is_here else cell

    for index, field in enumerate(table.schema):
        if column_key(field.name) in ROLES["image"].split():
            cells = [*map(absolute, table[index].to_pylist())]
            table = table.set_column(index, field, pa.array(cells, field.type))
    return table
