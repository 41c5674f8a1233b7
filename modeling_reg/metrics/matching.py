"""Pairing predictions with referents, and refusing those that were made for another dataset.

RefCOCO and RefCOCO+ both number their referents from 0, so an id that is found proves nothing.
"""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from dataset_scripts.readers.cells import whole_number
from dataset_scripts.schema import ID_COLUMNS, UNSPLIT, Id, dataset_name, plain_id
from modeling_reg.core.boxes import OVERSHOOT
from modeling_reg.core.errors import InputError
from modeling_reg.metrics.predictions import Prediction, Predictions

if TYPE_CHECKING:
    from dataset_scripts.sources import Selection

logger = logging.getLogger(__name__)

ReferenceRow = Mapping[str, Any]
"""What scoring needs of a referent: its ids, `bbox`, `sentences`, and its `row` in the split."""

Splits = Mapping[str, list[ReferenceRow]]

BENCHMARK_SIZES = {"refcoco": 50_000, "refcoco+": 49_856, "refcocog": 49_822}
CLUES = ("ann_id", "image_id", "bbox")
NEARLY_ALL = 0.9
BOX_TOLERANCE = OVERSHOOT + 1  # pixels: boxes get clipped, and rounded
_BENCHMARK = re.compile(r"refcoco(\+|[_-]?plus|[pg](?![a-z]))?", re.IGNORECASE)


def referent_rows(selection: Selection, *further: str) -> dict[str, list[ReferenceRow]]:
    columns = ["ref_id", "ann_id", "image_id", "bbox", "sentences", *further]
    return {
        split: [
            {**cells, "row": row}
            for row, cells in enumerate(dataset.select_columns(columns).to_list())
        ]
        for split, dataset in selection.splits.items()
    }


def match(
    predictions: Predictions,
    selection: Selection,
    all_splits: Callable[[], Splits],
    is_split_named: bool = False,
) -> dict[str, dict[int, str]]:
    """For each split of the selection, the expression of each row that has one.

    `all_splits` gives the rest of the dataset too, and is called only in case of doubt.
    """
    name, splits, assigned = selection.name, referent_rows(selection), selection.assigned_ids
    predictions = _spelt_as(predictions, [r for part in splits.values() for r in part])
    by_ann_id = "ann_id" not in assigned and all(row.ann_id is not None for row in predictions.rows)
    if "ref_id" in assigned and by_ann_id and _has_distinct_ann_ids(splits):
        predictions = Predictions(predictions.path, "ann_id", predictions.rows)
    key = predictions.key
    if key == "ref_id" and key in assigned:
        predictions = _realigned(predictions, splits, assigned)
    # Ids that were assigned in reading differ from the real ones, which the file may well have.
    clues = [c for c in CLUES if c != key and (key in assigned or c not in assigned)]
    find = partial(_find, predictions, selection)
    by_split = {
        split: [(r, row) for r in referents if (row := find(r, split))]
        for split, referents in splits.items()
    }
    pairs = [pair for part in by_split.values() for pair in part]
    has_evidence = any(_evidence(clues, *pair) for pair in pairs)
    _check_names(predictions, name, has_evidence)
    _check_rows(predictions, name, clues, pairs)
    named = Counter(row.split for row in predictions.rows if row.split)
    if not pairs and named:
        listed = ", ".join(f"{split} ({count:,})" for split, count in named.most_common())
        wanted = selection.lone_split if UNSPLIT in splits else " or ".join(splits)
        if not named.keys() & splits.keys() and wanted:
            raise InputError(
                f"{predictions.path} has no prediction for {name} {wanted}. Its rows name the "
                f"splits {listed}. Choose that with --split, or check --data."
            )
    if not pairs:
        raise InputError(
            f"{predictions.path} has no prediction for {name} {' or '.join(splits)}. Its ids "
            f"fall {_whereabouts(predictions, all_splits())}. Check --data, --name and --split."
        )
    if not has_evidence:
        if key == "ref_id" and not any(row.dataset for _, row in pairs):
            _check_bare_ids(predictions, name, splits, all_splits)
        if not (_benchmark(name) or is_split_named or any(row.split for _, row in pairs)):
            _refuse_shared_ids(predictions, name, by_split, all_splits())
        if key in assigned:
            _refuse_foreign_numbers(predictions, name, splits, all_splits)
    if (unused := len(predictions.rows) - len(pairs)) > 0:
        logger.info(
            f"{predictions.path.name}: {unused:,} of {len(predictions.rows):,} predictions are for "
            f"referents outside {' and '.join(splits)}, and are not used."
        )
    return {
        split: {r["row"]: row.expression for r, row in part} for split, part in by_split.items()
    }


def _spelt_as(predictions: Predictions, referents: list[ReferenceRow]) -> Predictions:
    """With each id as the data has it: as a number or as text, with or without zeros in front."""

    def speller(column: str) -> Callable[[Id], Id | None]:
        known = {referent[column] for referent in referents}
        if not any(isinstance(known_id, str) for known_id in known):
            # A column of text beside numbers is another's name for the image or the object.
            return whole_number if column != predictions.key else _number_if_any
        uses = Counter(map(plain_id, known))
        padded = {
            plain_id(known_id): known_id for known_id in known if uses[plain_id(known_id)] == 1
        }
        return lambda given_id: padded.get(text := str(given_id), text)

    spellers = {column: speller(column) for column in ID_COLUMNS}
    rows = []
    for row in predictions.rows:
        given = {
            column: value for column in ID_COLUMNS if (value := getattr(row, column)) is not None
        }
        spelt: dict[str, Any] = {
            column: spellers[column](given_id) for column, given_id in given.items()
        }
        rows.append(row if spelt == given else replace(row, **spelt))
    return Predictions(predictions.path, predictions.key, rows)


def _realigned(predictions: Predictions, splits: Splits, assigned: Sequence[str]) -> Predictions:
    """Ids that were assigned in reading count on from split to split, so they start elsewhere when
    other splits were fetched. Rows are moved where their boxes allow just one such start.
    """
    rows = list(predictions.rows)
    for split, referents in splits.items():
        boxes = {referent["ref_id"]: referent["bbox"] for referent in referents}
        of_split: dict[int, Any] = {n: row for n, row in enumerate(rows) if row.split == split}
        numbers = [*boxes, *(row.ref_id for row in of_split.values())]
        has_boxes = of_split and all(row.bbox for row in of_split.values())
        if not has_boxes or not all(isinstance(number, int) for number in numbers):
            continue
        first = next(iter(of_split.values()))
        shifts = [
            shift
            for shift in (number - first.ref_id for number in boxes)
            if all(
                row.ref_id + shift in boxes and _same_box(row.bbox, boxes[row.ref_id + shift])
                for row in of_split.values()
            )
        ]
        for n, row in of_split.items() if len(shifts) == 1 and shifts[0] else ():
            ids: dict[str, Any] = dict.fromkeys(assigned) | {"ref_id": row.ref_id + shifts[0]}
            rows[n] = replace(row, **ids)
    return Predictions(predictions.path, predictions.key, rows)


def _number_if_any(value: Id) -> Id:
    return value if (number := whole_number(value)) is None else number


def _find(
    predictions: Predictions, selection: Selection, referent: ReferenceRow, split: str
) -> Prediction | None:
    """Some tables number each split apart, so a row that names another split is another's."""
    number, split_name = (
        referent[predictions.key],
        selection.lone_split if split == UNSPLIT else split,
    )
    if row := predictions.find(number, split_name):
        return row
    # Copies name splits differently: one calls testA `test`, and RefCOCOg has two schemes.
    row = predictions.find(number, None)
    if row is None or row.split in selection.available:
        return None
    is_vouched = row.bbox is not None and _same_box(row.bbox, referent["bbox"])
    is_renamed = row.split == "test" and split.startswith("test") and _benchmark(selection.name)
    return row if is_vouched or is_renamed else None


def _refuse_shared_ids(
    predictions: Predictions, name: str, by_split: Mapping[str, list[Any]], splits: Splits
) -> None:
    key = predictions.key
    for split, pairs in by_split.items():
        used = {referent[key] for referent, _ in pairs}
        others = [s for s, rows in splits.items() if s != split and used & {r[key] for r in rows}]
        if others:
            raise InputError(
                f"{name} uses the same {key}s in {split} and in {' and '.join(others)}, and "
                f"{predictions.path.name} does not say which it means. Name it with --split, or "
                "give each row a `split`."
            )


def _refuse_foreign_numbers(
    predictions: Predictions, name: str, splits: Splits, all_splits: Callable[[], Splits]
) -> None:
    """Where the ids were counted out, one that no referent has shows another way of counting."""
    key, strays = predictions.key, list(predictions.by_id)
    for referents in (lambda: splits, all_splits):
        known = {referent[key] for part in referents().values() for referent in part}
        if not (strays := [number for number in strays if number not in known]):
            return
    raise InputError(
        f"{name} has no {key} of its own, so its referents are numbered from 0 as they are read. "
        f"{predictions.path.name} counts otherwise, since it has the {key} {strays[0]}. Give the "
        f"data a column `{key}`, or each prediction its `ann_id` or `bbox`."
    )


def _has_distinct_ann_ids(splits: Splits) -> bool:
    return all(len({r["ann_id"] for r in part}) == len(part) for part in splits.values())


def _refuse(predictions: Predictions, name: str, reason: str, otherwise: str = "") -> NoReturn:
    raise InputError(
        f"{predictions.path} seems to be for another dataset than {name}: {reason}. "
        f"Check --data and --name{otherwise}."
    )


def _benchmark(name: str) -> str | None:
    """`RefCOCOplus_testA` is refcoco+."""
    benchmarks = {dataset_name(part[0]) for part in _BENCHMARK.finditer(name)}
    return benchmarks.pop() if len(benchmarks) == 1 else None


def _check_names(predictions: Predictions, name: str, has_evidence: bool) -> None:
    """A table is named after its file, so another name alone counts only between benchmarks."""
    for given, row in {row.dataset: row for row in reversed(predictions.rows)}.items():
        if given is None or given.lower() == name.lower():
            continue
        of_data, of_file = _benchmark(name), _benchmark(given)
        if of_data != of_file if of_data and of_file else not has_evidence:
            _refuse(predictions, name, f"{row.where} names the dataset {given}")


def _evidence(
    clues: list[str], referent: ReferenceRow, prediction: Prediction
) -> list[tuple[str, Any, Any]]:
    """The column, the file's value and the data's, for all that both say of the object."""
    values = [(column, getattr(prediction, column), referent[column]) for column in clues]
    return [triple for triple in values if None not in triple]


def _same_box(given: list[float], box: list[float]) -> bool:
    x, y, w, h = box
    return any(
        all(abs(a - b) <= BOX_TOLERANCE for a, b in zip(given, form, strict=True))
        for form in (box, (x, y, x + w, y + h))
    )


def _check_rows(
    predictions: Predictions,
    name: str,
    clues: list[str],
    pairs: list[tuple[ReferenceRow, Prediction]],
) -> None:
    key = predictions.key
    objects: dict[str, tuple[int, list[float]]] = {}
    for referent, prediction in pairs:
        for column, given, known in _evidence(clues, referent, prediction):
            if not (_same_box(given, known) if column == "bbox" else given == known):
                _refuse(
                    predictions,
                    name,
                    f"{prediction.where} gives {key} {referent[key]} the {column} {given}, "
                    f"but in the data it has {known}",
                    f", or remove the column {column} if it means something else",
                )
        identity = referent["image_id"], referent["bbox"]
        if objects.setdefault(prediction.where, identity) != identity:
            raise InputError(
                f"{prediction.where}: several referents of {name} have the {key} {referent[key]}. "
                "Give each prediction a `ref_id`, and score one --split at a time."
            )


def _coverage(predictions: Predictions, referents: Iterable[ReferenceRow]) -> float:
    is_covered = [r["ref_id"] in predictions.by_id for r in referents if r["sentences"]]
    return sum(is_covered) / len(is_covered) if is_covered else 1.0


def _covers_whole_images(predictions: Predictions, referents: list[ReferenceRow]) -> bool:
    """A part of a dataset is nearly always some of its images. Foreign ids cut across them."""
    sizes = Counter(r["image_id"] for r in referents)
    hits = Counter(r["image_id"] for r in referents if r["ref_id"] in predictions.by_id)
    whole = [count == sizes[image] for image, count in hits.items() if sizes[image] > 1]
    return len(whole) >= 10 and sum(whole) >= NEARLY_ALL * len(whole)


def _check_bare_ids(
    predictions: Predictions, name: str, splits: Splits, all_splits: Callable[[], Splits]
) -> None:
    """With ids alone, the clue is where they fall: foreign ones scatter, mostly over train."""
    ids, benchmark = predictions.by_id, _benchmark(name)
    otherwise = f'; if they are right, give each row an `ann_id`, or "dataset": "{name}"'
    for other, size in BENCHMARK_SIZES.items():
        if benchmark not in (None, other) and len(ids) == size and ids.keys() == set(range(size)):
            reason = f"it has exactly the {size:,} ids of {other}"
            _refuse(predictions, name, reason, otherwise)

    expected = _places(predictions, {s: part for s, part in splits.items() if s != "train"})
    is_partial = all(_coverage(predictions, part) < NEARLY_ALL for part in splits.values())
    if is_partial and expected[None] > len(ids) / 2:
        everything = all_splits()
        places = _places(predictions, everything)
        train = everything.get("train", [])
        strays = places[None]
        if _coverage(predictions, train) < NEARLY_ALL and set(places) - {None, "train"}:
            strays += places["train"]
        known = [referent for referents in everything.values() for referent in referents]
        if strays > len(ids) / 2 and not _covers_whole_images(predictions, known):
            reason = f"its ids fall {_whereabouts(predictions, everything)}"
            _refuse(predictions, name, reason, otherwise)

    suggested = _benchmark(predictions.path.name)
    if benchmark and suggested not in (None, benchmark):
        _refuse(predictions, name, f"its name says {suggested}, and it has ids alone", otherwise)


def _places(predictions: Predictions, splits: Splits) -> Counter[str | None]:
    split_of = {r[predictions.key]: split for split, referents in splits.items() for r in referents}
    return Counter(split_of.get(number) for number in predictions.by_id)


def _whereabouts(predictions: Predictions, splits: Splits) -> str:
    return ", ".join(
        f"in {split or 'no split'} ({count:,})"
        for split, count in _places(predictions, splits).most_common()
    )
