"""`load_analysis`: an analysis folder as DataFrames. Needs no torch."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from modeling_reg.analysis.breakdown import Breakdown, parts_by_value
from modeling_reg.analysis.folder import (
    INTERACTIONS,
    OBJECTS,
    REFERENTS,
    WORDS,
    Run,
    condition_folder,
    open_run,
    read_frame,
    read_summary,
)
from modeling_reg.analysis.quality import NAMING
from modeling_reg.analysis.robustness import with_other_orders
from modeling_reg.analysis.summary import (
    CONTRASTS,
    FINDINGS,
    TABLES,
    breakdown_records,
    contrast_records,
)
from modeling_reg.attribution.methods import leading_first
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored

_NUMBERS = ["value", "low", "high", "chance", "images"]
_SHOWN = ["finding", "label", "method", "side", *_NUMBERS]
_PARTITIONS_SHOWN = 10  # of each label and method


class Analysis:
    """Each of `tables` is an attribute too. docs/python.md lists them."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.summary = folder.absolute(), read_summary(folder)
        self.warnings: list[str] = self.summary.get("warnings", [])
        records = self.summary.get("tables", {}) | {FINDINGS: self.summary.get(FINDINGS, [])}
        self.tables = {name: pd.DataFrame(rows) for name, rows in records.items()}

    def __getattr__(self, name: str) -> pd.DataFrame:
        tables = vars(self).get("tables", {})
        if name not in tables:
            raise AttributeError(f"This analysis has no '{name}'. Its tables: {', '.join(tables)}.")
        return tables[name]

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.tables})

    @cached_property
    def _run(self) -> Run:
        return open_run(self.folder)

    @cached_property
    def referents(self) -> pd.DataFrame:
        return _referents(self._run)

    @cached_property
    def words(self) -> pd.DataFrame:
        return read_frame(self._run.folder / WORDS)

    @cached_property
    def encoder(self) -> pd.DataFrame:
        return read_frame(self._run.folder / "encoder.parquet")

    @cached_property
    def objects(self) -> pd.DataFrame:
        if not self._run.info.object_effects:
            raise InputError(f"{self.folder} has no {OBJECTS}. Analyse with --object-effects.")
        return self._run.object_effects()

    @cached_property
    def word_interactions(self) -> pd.DataFrame:
        if not self._run.info.kinds:
            raise InputError(
                f"{self.folder} has no {INTERACTIONS}, since its items are plain boxes. Analyse "
                "with --absence hide or --absence repaint to keep them."
            )
        return self._run.interactions()

    def under(self, condition: str, table: str = "referents") -> pd.DataFrame:
        """`referents`, `words`, `encoder` or `word_interactions`, under a condition."""
        names = [info.name for info in self._run.info.conditions]
        _check("condition", condition, names)
        kept = ["word_interactions"] * bool(self._run.info.kinds)
        _check("table", table, ["referents", "words", "encoder", *kept])
        if table == "referents":
            return _referents(self._run.under_condition(names.index(condition)))
        table = table.removeprefix("word_")
        return read_frame(
            condition_folder(self.folder, names.index(condition)) / f"{table}.parquet"
        )

    def by(
        self, what: str | pd.Series | Callable[[pd.DataFrame], Any], table: str | None = None
    ) -> pd.DataFrame:
        """A table for each part. `what` is as for `--by`, or a value for each of `referents`.

        The table is by default the findings, or the shares where the partitions are the items' own.
        """
        table = table or (FINDINGS if self._run.info.has_paper_partitions else "shares")
        _check("table", table, [FINDINGS, CONTRASTS, *TABLES])
        groups = with_other_orders({self._run.info.dataset: [self._run]})
        runs = [run for seeds in groups.values() for run in seeds]
        if isinstance(what, str):
            breakdown = Breakdown.named(what, runs)
        else:
            values = self._for_each_referent(what(self.referents) if callable(what) else what)
            parts = {run.folder: parts_by_value(values) for run in runs}
            breakdown = Breakdown(str(values.name or "values"), False, parts)
        if table == CONTRASTS or (breakdown.of_naming and table == "interventions"):
            return pd.DataFrame(contrast_records(groups, breakdown))
        rows = pd.DataFrame(breakdown_records(groups, breakdown, [table]))
        return rows.drop(columns="table", errors="ignore")

    def _for_each_referent(self, given: Any) -> pd.Series:
        values, numbers = pd.Series(given), self._run.referents.index
        if not values.index.sort_values().equals(pd.RangeIndex(len(numbers))):
            raise InputError(
                f"Give a value for each of the {len(numbers):,} referents, under their index, as "
                'in analysis.by(analysis.referents.category == "person").'
            )
        return values.sort_index().set_axis(numbers)

    def __repr__(self) -> str:
        return f"load_analysis({str(self.folder)!r})"

    def _repr_html_(self) -> str:
        records = self.summary.get(FINDINGS, [])
        methods = leading_first(record["method"] for record in records)
        findings = pd.DataFrame(sorted(records, key=lambda record: methods.index(record["method"])))
        shown = findings.reindex(columns=_SHOWN).assign(
            verdict=findings.get("statement", findings.get("verdict"))
        )
        if "partition" in (shares := self.tables.get("shares", findings)):
            of_words = shares.query("split == 'pooled' and group == 'decoder'")
            of_words = of_words[of_words["measure"].str.startswith("share_")]
            ranked = of_words.sort_values(["referents", "value"], ascending=False)
            first = ranked.groupby(["label", "method"]).head(_PARTITIONS_SHOWN).sort_index()
            shown = first[["label", "method", "partition", *_NUMBERS, "referents"]]
        frames = [shown, *[pd.DataFrame({"warnings": self.warnings})] * bool(self.warnings)]
        return "".join(frame.to_html(index=False, float_format="{:.2f}".format) for frame in frames)


def _referents(run: Run) -> pd.DataFrame:
    saved = read_frame(run.folder / REFERENTS)
    return saved.join(run.referents[[name for name in NAMING if name not in saved]], on="referent")


def _check(what: str, given: str, known: list[str]) -> None:
    if given not in known:
        raise InputError(f"There is no {what} {given!r}. There are: {', '.join(known) or 'none'}.")


def load_analysis(folder: str | os.PathLike[str]) -> Analysis:
    """What `analyze` or `refexp report` wrote, in any release."""
    return Analysis(as_stored(os.fspath(folder)))
