"""`--by`: a run broken down into parts, by a column or by a property of its boxes or words."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from modeling_reg.analysis.folder import ReportView, RowFilter, Run
from modeling_reg.analysis.run_info import BOX, RunInfo
from modeling_reg.analysis.shares import classes_of
from modeling_reg.analysis.statistic import commonest_first
from modeling_reg.core.errors import InputError

MOST_PARTS = 20  # rarer values make one part together
MOST_NUMBERS = 10  # a column of more different numbers is cut at its quartiles
MISSING, RARER = "(none)", "(rarer values)"
OF_WORDS = ("word-position", "word-class")
ITEM_KIND, BY_NAMING = "item-kind", "naming"
BUILT_IN = (
    "category",
    "split",
    "box-size",
    "distractors",
    *OF_WORDS,
    "question",
    ITEM_KIND,
    BY_NAMING,
)
_SIZES = {"under 5%": 0, "5 to 10%": 0.05, "10 to 20%": 0.1, "20% or more": 0.2}  # of the picture

PartFilters = dict[str, RowFilter]


@dataclass(frozen=True)
class Breakdown:
    name: str
    of_words: bool
    parts: Mapping[Path, PartFilters]  # by each run's folder
    of_naming: bool = False  # each condition then has parts of its own

    @classmethod
    def named(cls, asked: str, runs: Sequence[Run]) -> "Breakdown":
        names = [resolve_column(asked, run.info.columns) for run in runs]
        parts = {run.folder: _parts(run, name) for run, name in zip(runs, names, strict=True)}
        is_built_in = names[0] not in runs[0].info.columns
        built_in = names[0] if is_built_in else None
        return cls(names[0], built_in in OF_WORDS, parts, built_in == BY_NAMING)

    @property
    def part_names(self) -> list[str]:
        return list(dict.fromkeys(name for filters in self.parts.values() for name in filters))

    def test(self, run: Run, part: str) -> RowFilter:
        return self.parts[run.folder].get(part, lambda rows: np.zeros(len(rows), dtype=bool))

    def members(self, run: Run, shown: Run) -> dict[str, pd.Index]:
        """The referents of each part that has any, in `run` or under one of its conditions."""
        rows = shown.referents
        tests = _parts(shown, BY_NAMING) if self.of_naming else self.parts[run.folder]
        members = {name: rows.index[test(rows.reset_index())] for name, test in tests.items()}
        return {name: referents for name, referents in members.items() if len(referents)}

    def cut(self, run: Run, part: str) -> Run:
        if self.of_words:
            return replace(run, only_words=self.test(run, part))
        return run.where(self.test(run, part)(run.referents.reset_index()))


def resolve_column(
    asked: str, columns: Iterable[str], flag: str = "--by", built_in: Sequence[str] = BUILT_IN
) -> str:
    """A column's title, or else a built-in name. Case, spaces and underscores do not matter."""
    names = [*columns, *built_in]
    spellings: tuple[Callable[[str], str], ...] = (str, lambda n: re.sub(r"[\s_-]", "", n.lower()))
    for spelled in spellings:
        if matches := [name for name in names if spelled(name) == spelled(asked)]:
            return matches[0]
    remedy = (
        f"Choose from: {', '.join(names)}" if names else "Add it to your table, and analyse that"
    )
    raise InputError(f"{flag} {asked}: the data has no such column. {remedy}.")


def resolve_pair(asked: str | None, columns: Iterable[str]) -> str | None:
    return None if asked is None else resolve_column(asked, columns, "--pair", ())


def check_view(view: ReportView, info: RunInfo, column: Callable[[str], pd.Series]) -> None:
    """Refuses a `--by` or `--pair` that can give nothing. `column` reads one of the user's."""
    is_judged = info.is_generated and not info.has_only_questions
    if BY_NAMING in view.by and BY_NAMING not in info.columns and not is_judged:
        raise InputError(
            "--by naming judges the names in a model's own referring expressions, and this run has "
            "only people's sentences or answers to questions. Leave it out."
        )
    if view.pair is None:
        return
    pairs = column(view.pair)
    counts = pairs.value_counts()
    if len(counts) < 2 or counts.max() < 2:
        cause = (
            "all rows that have a value have the same"
            if len(counts) == 1
            else "no two rows share a value"
        )
        raise InputError(
            f"--pair {view.pair}: {cause}. Give a column that has one value for each set of rows "
            "that belong together, such as the versions of one scene."
        )
    is_by_columns = bool(view.by) and {*view.by} <= info.columns.keys()
    if is_by_columns and all(column(by).groupby(pairs).nunique().max() < 2 for by in view.by):
        raise InputError(
            f"--pair {view.pair}: the rows of a pair never differ in {' or '.join(view.by)}, so "
            "nothing can be compared within one. Give --by the column in which they differ."
        )


def parts_by_value(values: pd.Series) -> PartFilters:
    """From a value for each referent: numbers in their order, else the commonest first."""
    texts, numbers = values.dropna().astype(str), pd.to_numeric(values.dropna(), errors="coerce")
    is_numeric = values.dtype != bool and np.isfinite(numbers.astype(float)).all()
    if is_numeric and numbers.nunique() > MOST_NUMBERS:
        quarters = numbers.groupby(pd.qcut(numbers, 4, labels=False, duplicates="drop"))
        members = {
            f"{quarter.min():.10g} to {quarter.max():.10g}": quarter.index
            for _, quarter in quarters
        }
    else:
        order = (
            texts[numbers.sort_values().index].unique() if is_numeric else commonest_first(texts)
        )
        members = {name: texts.index[texts == name] for name in order[:MOST_PARTS]}
        members[RARER] = texts.index[texts.isin(order[MOST_PARTS:])]
    members[MISSING] = values.index[values.isna()].union(members.get(MISSING, values.index[:0]))
    return {
        name: _among("referent", numbers_in_part)
        for name, numbers_in_part in members.items()
        if len(numbers_in_part)
    }


def _among(column: str, values: Any) -> RowFilter:
    return lambda rows: rows[column].isin(values)


def _parts(run: Run, name: str) -> PartFilters:
    rows = run.referents
    if saved := run.info.columns.get(name):
        return parts_by_value(rows[saved])
    if name == BY_NAMING:
        is_wrong = rows["naming"] == 0
        masks = {"right": rows["naming"] == 1, "wrong": is_wrong}
        masks |= {"wrong: another object": is_wrong & (rows["names_scene"] == 1)}
        masks |= {MISSING: rows["naming"].isna()}
        return {label: _among("referent", rows.index[mask]) for label, mask in masks.items()}
    if name == "word-position":
        places = {"1": 0, "2": 1, "3": 2, "4 or later": 3, "end": -1}
        return {label: _at(place) for label, place in places.items()}
    if name == "word-class":
        classes = classes_of(run)
        listed = _spelled([word for class_words in classes.values() for word in class_words])
        parts = {label: _spelled(words) for label, words in classes.items()}
        return parts | {MISSING: lambda words: ~listed(words) & ~words["is_end"]}
    if name in ("category", "split"):
        return parts_by_value(rows[name])
    if name == "question":
        return parts_by_value(run.item_column(name))
    if name == ITEM_KIND:
        return parts_by_value(run.item_column("item_kind").fillna(BOX))
    if "distractors" not in rows:
        raise InputError(
            f"--by {name}: {run.folder} is from a release that did not save that. Analyse again."
        )
    if name == "distractors":
        labels = ["0", "1", "2", "3 or more", MISSING]
        part = rows["distractors"].clip(upper=3).fillna(4)
    else:
        pixels = np.array([np.nan if box is None else box[2] * box[3] for box in rows["bbox"]])
        areas, labels = pixels / rows["width"] / rows["height"], [*_SIZES, MISSING]
        part = np.where(areas.isna(), len(_SIZES), np.digitize(areas, [*_SIZES.values()]) - 1)
    return {label: _among("referent", rows.index[part == n]) for n, label in enumerate(labels)}


def _at(place: int) -> RowFilter:
    return lambda rows: rows["position"].clip(upper=3).where(~rows["is_end"], -1) == place


def _spelled(words: Sequence[str]) -> RowFilter:
    return lambda rows: rows["word"].str.lower().isin(words) & ~rows["is_end"]
