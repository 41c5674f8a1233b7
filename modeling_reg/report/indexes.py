"""Every referent and every word with its mean shares, for the page to search and as CSV."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from modeling_reg.analysis.comparison import NamedRun
from modeling_reg.analysis.folder import Run, Samples
from modeling_reg.attribution.methods import METHODS
from modeling_reg.attribution.result import END_LABEL
from modeling_reg.report.table import DELTA, UNAFFECTED, Column, rate_column

WordKeys = Callable[[Samples], list[pd.Series]]

_DETAILS = {
    column.key: column
    for column in (
        Column("run", "Run"),
        Column("object", "Object", digits=0),
        Column("ref_id", "ref_id", digits=0),
        Column("split", "Split"),
        Column("category", "Category"),
        Column("question", "Question"),
        Column("expression", "Expression"),
        Column("sentences", "People's sentences"),
        rate_column("confidence", "Confidence"),
        Column("flags", "Flags"),
        Column("word", "Word"),
        Column("count", "Count", digits=0),
        Column("referents", "Referents", digits=0),
        Column("images", "Photographs", digits=0),
    )
}


@dataclass(frozen=True)
class Index:
    name: str
    details: pd.DataFrame
    shares: dict[str, pd.DataFrame]  # by method, with a row for each of `details`
    words: list[tuple[str, list[int]]] | None = None  # the rows in which each was said
    # By method, that word's own shares in each of those rows, one word after the other.
    word_shares: dict[str, pd.DataFrame] = field(default_factory=dict)
    featured: Sequence[str] | None = None  # of the items' own partitions, those on the page

    def rows(self, method: str) -> Iterator[Sequence[Any]]:
        """Of the runs that have the method, under a header."""
        rows = self.details.join(self.shares[method].dropna(how="all"), how="inner")
        yield list(rows.columns)
        yield from rows.astype(object).where(rows.notna(), None).itertuples(index=False)

    def on_page(self) -> dict[str, Any]:
        """Columns, for report.js to filter and sort. One that says nothing is left out."""
        idle = ["run", "object"] if self.details["run"].nunique() == 1 else []
        details = self.details.drop(columns=idle, errors="ignore").replace("", None)
        return {
            "facts": [
                _packed(_DETAILS[key], values)
                for key, values in details.dropna(axis=1, how="all").items()
            ],
            "shares": {method: self._columns(frame) for method, frame in self.shares.items()},
            "words": self.words,
            "word_shares": {m: self._columns(frame) for m, frame in self.word_shares.items()},
            "objects": self.details["object"].tolist() if "object" in self.details else None,
        }

    def _columns(self, frame: pd.DataFrame) -> list[dict[str, Any]]:
        if self.featured is None:
            return [_packed(_share_column(key), values) for key, values in frame.items()]
        shares = frame.filter(regex="^share_").dropna(how="all")
        first = shares.idxmax(axis=1).reindex(frame.index).map(_name_of, na_action="ignore")
        # report.js builds on a column's key, which must therefore not be a user's text.
        columns = {
            f"share_{name}": rate_column(f"share_{place}", name)
            for place, name in enumerate(self.featured)
        } | {UNAFFECTED.key: UNAFFECTED}
        packed = [_packed(column, frame[key]) for key, column in columns.items() if key in frame]
        return [_packed(Column("largest", "Largest share"), first), *packed]


def _name_of(key: str) -> str:
    return key.removeprefix("share_")


def _share_column(key: str) -> Column:
    named = {column.key: column for column in (DELTA, UNAFFECTED)}
    return named.get(key) or rate_column(key, _name_of(key))


def _packed(column: Column, values: pd.Series) -> dict[str, Any]:
    """The distinct texts in their order, and each row's place among them: −1 for none.

    So the page sorts by comparing places, and has no number to round or format.
    """
    column, is_number = column.on_page({}), column.rate or column.signed
    if is_number:
        places, distinct = pd.factorize(values.astype(float), sort=True)
        rounded, texts = pd.factorize(pd.Series([column.value({"value": v}) for v in distinct]))
        places = np.append(rounded, -1)[places]
    else:
        distinct = pd.Index(sorted(values.dropna().unique(), key=_order))
        places, texts = distinct.get_indexer(values), distinct.map(str)
    is_number = is_number or column.key in ("count", "referents", "images")
    about = {"key": column.key, "heading": column.heading, "is_number": bool(is_number)}
    return about | {"texts": list(texts), "places": places.tolist()}


def _order(value: Any) -> tuple[bool, Any]:
    """One run's ref_ids may be numbers, and another's texts."""
    return (True, value.casefold()) if isinstance(value, str) else (False, value)


def referent_index(named_runs: Sequence[NamedRun]) -> Index:
    def details(named_run: NamedRun) -> pd.DataFrame:
        rows = named_run.run.referents
        asked = ["question"] * named_run.run.info.has_questions
        return pd.DataFrame(
            {
                "object": named_run.objects,
                "ref_id": rows["ref_id"].astype(object),
                **{name: rows[name] for name in ("split", "category", *asked, "expression")},
                "sentences": rows["sentences"].map(" | ".join),
                "confidence": named_run.confidence,
                "flags": rows["flags"].map(", ".join).str.replace("_", " "),
            }
        )

    def occurrence(words: Samples) -> list[pd.Series]:
        return [_spelled(words), words.rows["referent"]]

    occurrences, keys, start = [], [], 0
    for named_run in named_runs:
        keys.append(key := pd.MultiIndex.from_arrays(occurrence(named_run.words)).unique())
        rows = start + named_run.objects.index.get_indexer(key.get_level_values(1))
        occurrences.append(pd.DataFrame({"word": key.get_level_values(0), "row": rows}))
        start += len(named_run.objects)
    by_word = pd.concat(occurrences, ignore_index=True).sort_values("word", kind="stable")
    return replace(
        _index("referents", named_runs, details, lambda words: [words.rows["referent"]]),
        words=[(word, rows.tolist()) for word, rows in by_word.groupby("word", sort=False)["row"]],
        word_shares={
            method: shares.loc[by_word.index]
            for method, shares in _mean_shares(named_runs, keys, occurrence).items()
        },
    )


def word_index(named_runs: Sequence[NamedRun]) -> Index:
    def details(named_run: NamedRun) -> pd.DataFrame:
        counts = named_run.words.rows.groupby(_spelled(named_run.words)).agg(
            count=("referent", "size"),
            referents=("referent", "nunique"),
            images=("image_id", "nunique"),
        )
        counts.insert(0, "word", counts.index)
        return counts.sort_values("count", ascending=False, kind="stable")

    return _index("words", named_runs, details, lambda words: [_spelled(words)])


def _spelled(words: Samples) -> pd.Series:
    return words.rows["word"].str.lower().mask(words.rows["is_end"], END_LABEL)


def _index(
    name: str,
    named_runs: Sequence[NamedRun],
    details: Callable[[NamedRun], pd.DataFrame],
    group: WordKeys,
) -> Index:
    """`group` gives each word the key under which it stands in `details`."""
    frames = [details(named_run) for named_run in named_runs]
    shares = _mean_shares(named_runs, [frame.index for frame in frames], group)
    for named_run, frame in zip(named_runs, frames, strict=True):
        frame.insert(0, "run", named_run.name)
    featured = dict.fromkeys(name for m in named_runs for name in m.run.info.featured)
    return Index(name, pd.concat(frames, ignore_index=True), shares, featured=[*featured] or None)


def _mean_shares(
    named_runs: Sequence[NamedRun], keys: Sequence[pd.Index], group: WordKeys
) -> dict[str, pd.DataFrame]:
    """By method, a row for each of the runs' `keys`, one run after the other."""

    def means(run: Run, method: str, run_keys: pd.Index) -> pd.DataFrame:
        if method not in run.methods or not (words := run.samples("decoder", method)):
            return pd.DataFrame(index=run_keys)
        measured, _ = words.measures(run.partitions)
        values = {key: column for key, column in measured.items() if not key.startswith("norm_")}
        if METHODS[method].signed:
            values[UNAFFECTED.key] = words.rows[UNAFFECTED.key].to_numpy(float)
        return pd.DataFrame(values, words.rows.index).groupby(group(words)).mean().reindex(run_keys)

    runs = [named_run.run for named_run in named_runs]
    return {
        method: pd.concat(map(means, runs, repeat(method), keys), ignore_index=True)
        for method in dict.fromkeys(method for run in runs for method in run.methods)
    }
