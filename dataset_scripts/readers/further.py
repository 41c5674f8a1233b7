"""The cells of a table's row that play no role."""

import datetime
import functools
import re
from collections.abc import Callable
from numbers import Number
from typing import Any
from uuid import UUID

from dataset_scripts.readers import cells
from dataset_scripts.readers.outlines import OUTLINE_COLUMNS
from dataset_scripts.readers.tables import Row, column_key
from modeling_reg.core.errors import InputError

_SCALARS = (str, Number, datetime.date, datetime.time, datetime.timedelta, UUID)
# What pandas, R, Spark and spreadsheets call a column that has no name or counts the rows.
_INDEX = re.compile(r"#?|unnamed: ?[\d.]+|index|level_0|__index_level_\d+__|\.\.\.\d+|_c\d+", re.I)
_JXU124 = "rawimageinfo rawanns rawsentences sentids captions filename globalimageid annsid"
_LMMS = "questionid question filename"
_LEVELS = ("none", "-")  # missing in a number's place, but here as in `occlusion` or `polarity`


@functools.lru_cache(maxsize=64)
def _places(titles: tuple[str, ...], used: frozenset[str]) -> list[tuple[int, str]]:
    keys, passed = [column_key(title) for title in titles], {*used, *OUTLINE_COLUMNS}
    if "rawimageinfo" in keys:
        passed.update(_JXU124.split())
    elif "questionid" in keys and "answer" in keys:
        passed.update(_LMMS.split())
    return [
        (place, title)
        for place, title in enumerate(titles)
        if keys[place] not in passed and not _INDEX.fullmatch(title.strip())
    ]


def further_cells(row: Row, used: frozenset[str], warn: Callable[[str], None]) -> dict[str, Any]:
    """By title, as `Record.columns`. `used` holds the keys of the columns that play a role."""
    found: dict[str, Any] = {}
    for place, title in _places(row.titles, used):
        value = row.values[place]
        if title == "columns" and isinstance(inner := cells.nested(value), dict):  # our own
            found |= {str(name): _cell(cell) for name, cell in inner.items()}
        elif title not in found:
            found[title] = _cell(value)
        else:
            warn(f"Two columns are called {title!a:.60}, and only the first is kept. Rename one.")
    return found


def _cell(value: Any) -> Any:
    if cells.is_missing(value) and str(value if value else "").strip().lower() not in _LEVELS:
        return None
    try:
        return (cells.text(value) or None) if isinstance(value, _SCALARS) else value
    except InputError:  # half of a character, which is no reason to refuse the row
        return [value]
