"""`load_analysis`: an analysis folder as DataFrames. Needs no torch."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from modeling_reg.analysis.breakdown import Breakdown, parts_by_value
from modeling_reg.analysis.folder import (
    BASELINE,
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
    """An analysis folder as DataFrames.

    `referents`, `words`, `encoder`, `objects` and `word_interactions` hold the single measurements,
    and a report that joins runs has none of them. For their columns, see
    docs/reference/files.md#the-measurements-of-an-analysis. The statistics are the tables below.

    Attributes:
        folder, summary, warnings: Where it lies, all of `summary.json`, and the report's cautions.
        tables: Every table by its name. Each is also an attribute.

    Tables:
        findings: The paper's findings, each with its `verdict`, its `caveats`, and both as
            `statement`.
        firmness: The same tests on each `part` of the words, such as first and later words.
        shares: The mean shares and Δ.
        dependence: The mean signed values. It counts the words that the image hardly affects, and
            leaves them out of the rest.
        quality, naming, listener, variety: The scores of the expressions.
        word_classes, parts_of_speech, layers, heads: The mean shares of each.
        context_objects, object_effects: The attention on the image's other objects, and the effect
            of repainting them.
        faithfulness, agreement: The test of each method's maps, and its agreement with `shapley`.
        differences: Between the runs of a joined report.
        paper: The values that the paper published.
        interventions: Each condition's `value`, its `change` from the run itself, or its `contrast`
            with another sweep, as `kind` says. `against` names what was subtracted.
        sweeps: Those values by the `option` that varies, its `level` and what `stays`, on the
            referents that all levels have.
        by: The other tables again for each `part` of each `--by`. A finding's `over_rest` is its
            difference from all other parts.
        contrasts: Each `part`'s values, and its differences from the part that `against` names.
            Rows about the attention to the target have a `layer`: early, middle or late.
        interactions: The mean `interaction` of the partitions `first` and `second`, and its
            absolute `strength`.

    Columns of a table:
        label, split, method, group, measure: What the row is about. A `group` is the encoder, the
            decoder (all words) or some of the words.
        value, low, high: The mean and its 95% interval.
        samples, images, runs, sd: What it rests on, and the standard deviation over seeds.
        chance, excess, excess_low, excess_high: The chance level, and the value less that.
        p_value: Of a difference.
        verdict, reason: Why a row that is not testable has no value.
        partition, referents: For partitions of your own, the name and the number of items that have
            it.
    """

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
        """A row for each referent. `P` stands for a partition's name.

        Your table's further columns follow as text, with `column_` before a name that is also ours.

        Columns:
            referent: Its number, which is the key of the other tables.
            split, ref_id, image_id, ann_id, bbox, width, height, category, sentences: As in the
                data.
            image_digest: A hash of the image's pixels, by which runs are paired.
            distractors, other_categories: How many other objects have its category, and the
                categories of all others. They are null where the data lists none.
            expression, log_prob, flags: What the model said. Under `--expressions references`,
                `log_prob` is the mean of the sentences'.
            in_training: The model was trained on this image.
            naming, names_scene, names_absent: The naming scores as 1, 0 or NaN. `load_analysis`
                adds them, and the file does not hold them.
            listener_*, stat_*: The listener's verdict, and the counts from which scores are
                computed.
            size_P, visible_P, chance_P: The partition's tokens, those not hidden, and its share by
                chance. Counts are fractional where partitions share an image.
            positions_P, grids, saved_views: How to read a saved heat map. A grid has a `partition`,
                `rows` and `columns`, and as left, top, right and bottom in pixels its `extent`, the
                `window` that it shows and any `hole`.
            regions: The parts of the context, such as distractors and background.
            is_rearranged, scene_image_id: Under a condition, whether the box was moved, and into
                which image.
            item_kind, question, partitions, partitions_digest, further_digest: For items with a
                question or partitions of their own: those, and hashes of the partitions and of any
                further images.
            shapley_absence, shapley_coalitions: For such items, how partitions were taken away and
                how many sets of them were tried.
        """
        return _referents(self._run)

    @cached_property
    def words(self) -> pd.DataFrame:
        """A row for each word and method. Select one `method`, and `is_counted`, before you
        average.

        Columns:
            referent, split, ref_id, sentence, position: Which word this is.
            method: How it was measured.
            word, is_end, is_counted, log_prob: As in a `Result`.
            pos, role: Its part of speech, and whether it is a head noun or a subordinate noun.
            share_P, norm_P, delta: α, α-norm and Δ. They are null for a partition that the item
                lacks.
            signed_P, baseline, hardly_affected: From `shapley` and `gradient`, as in a `Result`.
            hidden_P, error_P: From `shapley`: the log-probability without P, and the standard error
                of a value that was estimated.
            regions: Its weight on each of the referent's `regions`.
            from_baseline, sums_up, prefix, faithfulness, outside, sinks_P: As in a `Result`.
        """
        return read_frame(self._run.folder / WORDS)

    @cached_property
    def encoder(self) -> pd.DataFrame:
        """The encoder's shares, in a row for each referent and method.

        Columns:
            referent, split, ref_id, method, share_P, norm_P, delta: As for words.
        """
        return read_frame(self._run.folder / "encoder.parquet")

    @cached_property
    def objects(self) -> pd.DataFrame:
        """With `--object-effects`, a row for each word and each other object of the image.

        Columns:
            referent, sentence, position: Which word.
            object, ann_id, category, is_distractor: Which object.
            is_named, names_it: Whether the expression names it, and whether this word does.
            outlined, on_target, area: Whether its mask was used, whether it lies mostly within the
                target's box, and the part of the image that was repainted.
            effect, control: The fall in the word's log-probability without the object, and without
                the same shape elsewhere.
        """
        if not self._run.info.object_effects:
            raise InputError(f"{self.folder} has no {OBJECTS}. Analyse with --object-effects.")
        return self._run.object_effects()

    @cached_property
    def word_interactions(self) -> pd.DataFrame:
        """With partitions of your own or `--absence`, a row for each word and pair that was
        measured.

        Columns:
            referent, sentence, position: Which word.
            first, second: The two partitions, in sorted order.
            value, is_exact: Their interaction in nats, and whether every coalition was run.
        """
        if not self._run.info.kinds:
            raise InputError(
                f"{self.folder} has no {INTERACTIONS}, since its items are plain boxes. Analyse "
                "with --absence hide or --absence repaint to keep them."
            )
        return self._run.interactions()

    def under(self, condition: str, table: str = "referents") -> pd.DataFrame:
        """`referents`, `words`, `encoder` or `word_interactions` under a condition, which is named
        as in the table `interventions`. "none" is the run itself.
        """
        names = [info.name for info in self._run.info.conditions]
        _check("condition", condition, [BASELINE, *names])
        kept = ["word_interactions"] * bool(self._run.info.kinds)
        _check("table", table, ["referents", "words", "encoder", *kept])
        if condition == BASELINE:
            return getattr(self, table)
        if table == "referents":
            return _referents(self._run.under_condition(names.index(condition)))
        table = table.removeprefix("word_")
        return read_frame(
            condition_folder(self.folder, names.index(condition)) / f"{table}.parquet"
        )

    def by(
        self, what: str | pd.Series | Callable[[pd.DataFrame], Any], table: str | None = None
    ) -> pd.DataFrame:
        """A table for each part of the data, as `--by` gives.

        Args:
            what: A name as for `--by`, a value for each row of `referents`, or a function from
                `referents` to such values.
            table: By default the findings, or the shares where the items have partitions of their
                own.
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
    """Open a folder that `refexp analyze` or `refexp report` wrote, in any release. No model is
    loaded.

    The statistics are those that were written. `refexp report OLD --output NEW` computes them again
    by today's definitions.

    Example:
        >>> analysis = load_analysis("runs/mine")
        >>> analysis.words.query("method == 'shapley'").groupby("word")["signed_location"].mean()
    """
    return Analysis(as_stored(os.fspath(folder)))
