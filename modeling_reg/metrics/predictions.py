"""Reading anyone's predictions: ids, expressions, and whatever else names each object."""

import contextlib
import json
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataset_scripts.readers import cells
from dataset_scripts.readers.tables import InputRow, by_key, read_rows
from dataset_scripts.readers.text import read_text
from dataset_scripts.schema import UNSPLIT, Id, split_name
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.limits import MAX_SENTENCE_CHARACTERS

logger = logging.getLogger(__name__)

# Names are `column_key`s, the likeliest first. Beside a `prediction`, an `expression` is the truth.
_NAMES = {
    "ref_id": "refid referentid referenceid",
    "ann_id": "annid annotationid questionid",
    "id": "id",
    "image_id": "imageid imgid",
    "bbox": "bbox box",
    "dataset": "dataset datasetname",
    "split": "split splitname subset set partition",
    "model_fingerprint": "modelfingerprint",
    "rerank_fingerprint": "rerankfingerprint",
    "prompt_name": "promptname",
    "precision": "precision",
    "flags": "flags",
    "expression": "prediction predictions pred predicted generated generatedtext hypothesis "
    "expression referringexpression refexp sent sentence caption output text description",
}
_COLUMNS = {role: names.split() for role, names in _NAMES.items()}
_KNOWN = frozenset(name for names in _COLUMNS.values() for name in names)
_SURELY_PREDICTED = _COLUMNS["expression"][: _COLUMNS["expression"].index("expression")]
_ALSO_SAID = re.compile(r"^(pred|gen|hyp)|(answer|response|output|completion|result|reply)s?$")
LOWER_PRECISIONS = ("bfloat16", "int8", "float16")
MOST_PADDING = 0.1  # of a file's rows


@dataclass(frozen=True)
class Prediction:
    """The fields after `expression` are None where the file does not give them."""

    where: str  # for messages: "predictions.jsonl, line 3"
    expression: str
    ref_id: Id | None = None
    ann_id: Id | None = None
    image_id: Id | None = None
    bbox: list[float] | None = None
    dataset: str | None = None
    split: str | None = None
    model_fingerprint: str | None = None
    rerank_fingerprint: str | None = None
    in_training: bool = False
    prompt_name: str | None = None
    use_category: bool = False
    precision: str | None = None


class Predictions:
    """The rows of a file by their `key`, which is ref_id or ann_id.

    An id may be repeated only under different splits, since some tables number each split apart.
    """

    def __init__(self, path: Path, key: str, rows: list[Prediction]) -> None:
        self.path, self.key, self.rows = path, key, rows
        self.by_id: dict[Id, list[Prediction]] = {}
        for row in rows:
            number = getattr(row, key)
            alike = self.by_id.setdefault(number, [])
            for other in alike:
                if row.split == other.split or None in (row.split, other.split):
                    raise InputError(f"{row.where}: {_repeated(key, number, other.where)}")
            alike.append(row)

    def find(self, number: Id, split: str | None) -> Prediction | None:
        """The row of that split, else one that names none. A `split` of None may be any."""
        alike = self.by_id.get(number, [])
        if split is None:
            return alike[0] if len(alike) == 1 else None
        return next((row for row in alike if (row.split or split).lower() == split.lower()), None)


def read_predictions(path: Path) -> Predictions:
    """Every row of a JSON Lines, JSON, CSV or Parquet file. One bad row refuses the whole."""
    path = as_stored(path)
    rows = list(_rows(path))
    if not rows:
        raise InputError(f"{path} holds no predictions. Check that it was written in full.")
    columns = _choose_columns(path, rows)
    if columns["expression"] == "sent":
        rows = _without_padding(path, rows)
    key = "ref_id" if "ref_id" in columns else "ann_id"
    predictions = []
    for row in rows:
        try:
            _check_id(row.cells.get(columns[key]), key)
            predictions.append(_prediction(row, columns))
        except InputError as error:
            raise InputError(f"{row.where}: {error}") from None
    return Predictions(path, key, predictions)


def _without_padding(path: Path, rows: list[InputRow]) -> list[InputRow]:
    """Files in refer's format, such as its sample, fill a last batch with their first rows."""
    content = [row.cells for row in rows]
    end = next((i for i in range(1, len(rows)) if content[i] == content[0]), len(rows))
    padding = len(rows) - end
    if not 0 < padding <= MOST_PADDING * end or content[end:] != content[:padding]:
        return rows
    logger.warning(
        f"the last {padding} rows of {path.name} are copies of its first. "
        "They were taken for the padding of a batch, and each referent counts once."
    )
    return rows[:end]


def _repeated(key: str, number: Id, first: str) -> str:
    return (
        f"{key} {number} is repeated (first in {first}). Keep one expression for each referent, "
        "and one dataset in each file."
    )


def _rows(path: Path) -> Iterator[InputRow]:
    for row in read_rows(path, _KNOWN):
        if row.problem:
            raise InputError(f"{row.where}: {row.problem}")
        if row.cells and all(key.isdecimal() for key in row.cells):  # {"47": "left bike", ...}
            _refuse_repeated_keys(path)
            for key, text in row.cells.items():
                yield InputRow(f"{path.name}, key {key}", {"refid": key, "expression": text})
        else:
            yield _of_lmms_eval(row) if "filteredresps" in row.cells else row


def _of_lmms_eval(row: InputRow) -> InputRow:
    """Its `doc_id` only counts rows. The object's id lies in each metric's cell, or in `doc`."""
    answers = row.cells["filteredresps"]
    holders = (by_key(cell) for cell in row.cells.values() if isinstance(cell, dict))
    ids = (cell[key] for cell in holders for key in _COLUMNS["ann_id"] if key in cell)
    answer = answers[0] if isinstance(answers, list) and len(answers) == 1 else answers
    return InputRow(row.where, {"annid": next(ids, None), "prediction": answer})


def _refuse_repeated_keys(path: Path) -> None:
    """A JSON parser keeps the last of them without a word."""
    pairs = []
    with contextlib.suppress(ValueError):
        pairs = json.loads(read_text(path), object_pairs_hook=tuple)
    if isinstance(pairs, tuple):
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise InputError(f"{path.name}: {_repeated('ref_id', key, 'the same object')}")


def _choose_columns(path: Path, rows: list[InputRow]) -> dict[str, str]:
    present = dict.fromkeys(key for row in rows for key in row.cells)
    candidates = {
        role: [name for name in names if name in present] for role, names in _COLUMNS.items()
    }
    listed = ", ".join(present)[:200]
    if not (candidates["ref_id"] or candidates["ann_id"]):
        candidates["ref_id"] = candidates["id"]
    if not (candidates["ref_id"] or candidates["ann_id"]):
        raise InputError(
            f"{path} does not say which referent each row is for (columns: {listed}). "
            "Give each row a `ref_id`, or an `ann_id`."
        )
    if not candidates["expression"]:
        raise InputError(
            f"{path} has no column of predictions (columns: {listed}). Name it `expression`."
        )
    chosen, *others = candidates["expression"]
    if chosen in _SURELY_PREDICTED:
        others = [key for key in others if key in _SURELY_PREDICTED and chosen != "prediction"]
    elif "modelfingerprint" in present:  # the rows of `refexp generate`
        others = []
    else:
        others += [key for key in present if key not in _KNOWN and _ALSO_SAID.search(key)]
    has_text = {key for row in rows for key in others if isinstance(row.cells.get(key), str | list)}
    if others := [key for key in others if key in has_text]:
        raise InputError(
            f"{path} has several columns of text: `{'`, `'.join([chosen, *others])}`. Name the one "
            "to score `prediction`."
        )
    return {role: names[0] for role, names in candidates.items() if names}


def _check_id(value: Any, role: str) -> None:
    if cells.identifier(value) is None:
        shown = (
            "is missing"
            if cells.is_missing(value)
            else f"{value!r:.40} is not a whole number or text"
        )
        raise InputError(f"The {role} {shown}. Mend it, or remove the row.")


def _prediction(row: InputRow, columns: dict[str, str]) -> Prediction:
    if columns["expression"] not in row.cells:
        raise InputError(f"It has no `{columns['expression']}`. Give one, or remove the row.")
    given = {
        role: row.cells[name]
        for role, name in columns.items()
        if not cells.is_missing(row.cells.get(name))
    }
    split = split_name(cells.text(given.get("split")))
    precision = cells.text(given.get("precision"))  # in others' files it may be a metric
    return Prediction(
        row.where,
        _expression(row.cells[columns["expression"]]),
        ref_id=cells.identifier(given.get("ref_id")),
        ann_id=cells.identifier(given.get("ann_id")),
        image_id=cells.image_identifier(given.get("image_id")),
        bbox=cells.four_numbers(given["bbox"]) if "bbox" in given else None,
        dataset=cells.text(given.get("dataset")) or None,
        split=None if split in ("", UNSPLIT) else split,
        rerank_fingerprint=cells.text(given.get("rerank_fingerprint")) or None,
        model_fingerprint=cells.text(given.get("model_fingerprint")) or None,
        prompt_name=cells.text(given.get("prompt_name")) or None,
        precision=precision if precision in LOWER_PRECISIONS else None,
        in_training="in_training" in str(given.get("flags")),
        use_category="use_category" in str(given.get("flags")),
    )


def _expression(value: Any) -> str:
    if isinstance(value, str) and value.startswith(("['", '["')):  # a list in a CSV cell
        value = cells.nested(value)
    if isinstance(value, list) and len(value) <= 1:  # as `batch_decode` gives it
        value = value[0] if value else ""
    if isinstance(value, list | dict):
        raise InputError(f"{value!r:.60} is not one expression. Give one text for each referent.")
    text = cells.text(value)
    if len(text) > MAX_SENTENCE_CHARACTERS:
        raise InputError(
            f"The expression has {len(text):,} characters; the limit is "
            f"{MAX_SENTENCE_CHARACTERS:,}. Shorten it, or look for an unclosed quotation mark."
        )
    return text
