"""The columns that the user names with --column, under the names that the readers know."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from dataset_scripts.readers.column_names import ROLES, TEXT, columns_of
from dataset_scripts.readers.tables import InputRow, column_key, object_row
from modeling_reg.core.errors import InputError

TITLES = {"image": "image", "box": "bbox", "sentence": "sentence", "category": "category"}
REMEDY = "--column ROLE=NAME, where ROLE is image, box, sentence or category"
_RIVALS = {"image": ROLES["image"].split(), "category": ROLES["category"].split(), "sentence": TEXT}

NamedColumns = dict[str, tuple[str, ...]]  # `column_key`s by role. A box may have four
_named: ContextVar[NamedColumns] = ContextVar("named columns", default={})  # noqa: B039


def parse_columns(options: Iterable[str]) -> NamedColumns:
    named: NamedColumns = {}
    for option in options:
        role, _, names = option.partition("=")
        keys = tuple(map(column_key, names.split(",") if role == "box" else [names]))
        if role not in TITLES.keys() - named.keys() or not all(keys) or len(keys) not in (1, 4):
            raise InputError(
                f"--column {option}: give each role once, as {REMEDY}. A box has one NAME, or four "
                "with commas."
            )
        named[role] = keys
    return named


@contextmanager
def naming_columns(options: Iterable[str]) -> Iterator[None]:
    """Within the block, tables are read with these columns."""
    token = _named.set(parse_columns(options))
    try:
        yield
    finally:
        _named.reset(token)


def named_columns() -> NamedColumns:
    return _named.get()


def renamed(row: InputRow, found: set[str]) -> InputRow:
    """Adds to `found` the roles whose columns the row has, at whatever depth."""
    if row.problem or not named_columns():
        return row
    return object_row(row.where, _renamed(dict(zip(row.titles, row.values, strict=False)), found))


def _renamed(value: Any, found: set[str]) -> Any:
    if isinstance(value, list):
        return [_renamed(item, found) for item in value]
    if not isinstance(value, Mapping):
        return value
    titles = {column_key(str(title)): title for title in value}
    roles = {role: keys for role, keys in named_columns().items() if titles.keys() >= set(keys)}
    found.update(roles)
    chosen = {
        TITLES[role]: value[titles[keys[0]]] if len(keys) == 1 else [value[titles[k]] for k in keys]
        for role, keys in roles.items()
    }
    taken = {key for keys in roles.values() for key in keys}
    # A column that would have had a named one's role becomes a further column.
    rivals = {key for role in roles for key in _RIVALS.get(role, ())}
    if "box" in roles:
        rivals.update(columns_of(tuple(titles.keys() - taken)).box)
    return chosen | {
        f"other {title}" if key in rivals else title: _renamed(value[title], found)
        for key, title in titles.items()
        if key not in taken
    }
