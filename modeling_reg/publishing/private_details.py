"""What stays on this machine: its paths, and where and by whom a photograph was taken.

They are removed from the copies that are published, whichever release wrote the originals.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dataset_scripts.prepare.parquet import image_cell, shard_writer
from dataset_scripts.readers.cards import CARD
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import load_json
from modeling_reg.core.private_paths import (
    anonymous_referent,
    text_without_folders,
    without_folders,
)

logger = logging.getLogger(__name__)

CONFIG = "config.json"


def remove_paths(folder: Path) -> None:
    """From a card, and from a configuration, which names a backbone that lay in a folder."""
    card, config = folder / CARD, folder / CONFIG
    text = text_without_folders(card.read_text(encoding="utf-8-sig"))
    card.write_text(text, encoding="utf-8", newline="\n")
    if config.exists() and (cleaned := without_folders(saved := load_json(config))) != saved:
        config.write_text(json.dumps(cleaned, indent=2) + "\n", encoding="utf-8")


def clean_tables(tables: Mapping[str, Path], folder: Path) -> None:
    """Write into `folder`, under their names, those tables that have something to remove."""
    for name, table in tables.items():
        try:
            if all(rows.equals(cleaned) for rows, cleaned in _row_groups(table)):
                continue
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            schema = pq.read_schema(table)
            with (folder / name).open("wb") as file, shard_writer(file, schema) as writer:
                for _, cleaned in _row_groups(table):
                    writer.write_table(cleaned)
        except pa.ArrowInvalid as error:
            raise InputError(f"{table} is damaged ({error}). Run `refexp prepare` again.") from None
        logger.info(f"Left the photographs' metadata and any paths out of the copy of {name}.")


def _row_groups(table: Path) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Each as it is, and cleaned."""
    picture = lru_cache(1)(image_cell)  # a picture's referents follow each other
    with pq.ParquetFile(table) as file:
        for group in map(file.read_row_group, range(file.num_row_groups)):
            rows = [*map(anonymous_referent, group.to_pylist())]
            for row in rows:
                if (image := row.get("image")) and image["bytes"]:
                    row["image"] = picture(image["bytes"], image["path"] or "")
            yield group, pa.Table.from_pylist(rows, group.schema)
