"""Names for the categories that a table gives by number or by code."""

import csv
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

from dataset_scripts.readers.column_names import ROLES
from dataset_scripts.readers.tables import by_key, column_key, table_kind
from dataset_scripts.readers.text import errors_named, open_text
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import card_header

_LISTS = ("*class-descriptions*.csv", "../*class-descriptions*.csv", "../metadata/classes.csv")
_CLASS_LISTS = ("categories", "classes", "classnames", "labels", "labelnames", "names", "id2label")


def class_lists(table: Path) -> list[Path]:
    """Open Images keeps the names of its codes, such as /m/01g317, in a file of their own."""
    if ".csv" not in table.name.lower():
        return []
    return [file for pattern in _LISTS for file in sorted(table.parent.glob(pattern))]


def listed_classes(content: dict[str, Any]) -> dict[str, str]:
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


def class_namer(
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
    found = []
    if table_kind(table) == "parquet":
        import pyarrow.parquet as pq

        described = (pq.read_schema(table).metadata or {}).get(b"huggingface", b"{}")
        found = list(_class_labels(json.loads(described)))
    for folder in table.parents[:2]:
        found = found or list(_class_labels(card_header(folder / "README.md")))
    if not found or any(names != found[0] for names in found):
        return {}
    return found[0]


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
