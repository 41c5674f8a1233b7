"""An analysis folder: its samples, under a choice of referents, layers and words; and which of its
files we wrote, so that no other is replaced.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from modeling_reg.analysis import migrations
from modeling_reg.analysis.layouts import GRIDS, saved_layout
from modeling_reg.analysis.migrations import FORMAT_VERSION
from modeling_reg.analysis.run_info import RunInfo
from modeling_reg.attribution.measures import equal_shares, has_delta, measures
from modeling_reg.attribution.methods import METHODS
from modeling_reg.core.errors import InputError
from modeling_reg.core.layout import PartitionLayout, normalise
from modeling_reg.core.limits import load_json
from modeling_reg.metrics.naming import naming

SUMMARY = "summary.json"
REFERENTS, WORDS = "referents.parquet", "words.parquet"
SIDES = ("encoder", "decoder")
POOLED = "pooled"
BASELINE = "none"  # the name of the run itself among its conditions
OTHER_ORDER = "other-order"
_REMEDY = "Give the --output folder of `refexp analyze`."
OBJECTS, INTERACTIONS = "objects", "interactions"
OF_SAMPLES = ("share", "norm", "signed", "hidden", "error", "sinks")  # before a partition's name
RowFilter = Callable[[pd.DataFrame], Any]
"""Rows of words or of referents -> a mask of those that count."""

PAGE = "report.html"


@dataclass(frozen=True)
class ReportView:
    """Choices that are made after the model has run, so `refexp report` can change them."""

    layers: tuple[int, ...] | None = None  # None: those that the run averaged
    end_token: bool = True  # a prompted model's never counts
    word_classes: dict[str, list[str]] = field(default_factory=dict)
    by: tuple[str, ...] = ()  # what the statistics are also split by
    pair: str | None = None  # the user's column whose values pair rows
    curves: tuple[str, ...] = ()  # of the sweeps' figures; none for the default


@dataclass(frozen=True)
class Samples:
    """One method's samples of one side: a row for each word, or for each referent's encoding.

    A partition that a sample's item lacks has the size NaN. Its share and chance are 0 here, so
    that sums and ranks need no care, and NaN in `measures`.
    """

    rows: pd.DataFrame  # indexed by place among the method's saved rows
    shares: np.ndarray  # [samples, partitions]
    chance: np.ndarray  # [samples, partitions]; zero for a partition that is not visible
    sizes: np.ndarray  # [samples, partitions], of each one's referent
    has_paper_partitions: bool = True

    def where(self, mask: Any) -> "Samples":
        mask = np.asarray(mask, dtype=bool)
        arrays = self.shares[mask], self.chance[mask], self.sizes[mask]
        return Samples(self.rows[mask], *arrays, self.has_paper_partitions)

    @property
    def present(self) -> np.ndarray:
        """[samples, partitions]: true where the sample's item has that one."""
        return ~np.isnan(self.sizes)

    def measures(self, names: Sequence[str]) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Each sample's α, α-norm and Δ, and the same under chance. NaN where not measured."""
        shares = np.where(self.shares.any(1, keepdims=True), self.shares, np.nan)
        values, chance = (measures(part, names, self.sizes) for part in (shares, self.chance))
        if self.has_paper_partitions:
            values["delta"][~has_delta(names, self.chance > 0)] = np.nan
            return values, chance
        del values["delta"], chance["delta"]
        present = np.tile(self.present, 2).T  # for α, and again for α-norm
        pairs = zip(values.items(), present, strict=True)
        return {key: np.where(has, column, np.nan) for (key, column), has in pairs}, chance

    def is_one_sided(self, names: Sequence[str]) -> bool:
        """The model has a target and a context, and none of these samples saw both."""
        is_defined = self.has_paper_partitions and bool(has_delta(names)) and not self.rows.empty
        return is_defined and not has_delta(names, self.chance > 0).any()


@dataclass(frozen=True)
class Run:
    """The saved tables of one run, or of one of its conditions."""

    folder: Path
    info: RunInfo
    view: ReportView
    referents: pd.DataFrame  # those in use, indexed by the other tables' `referent`
    version: int = FORMAT_VERSION  # of the files, for `migrations` alone
    only_words: RowFilter | None = None  # the encoder, which sees no words, then has no samples
    hidden: Sequence[str] = ()  # by its condition
    _samples: dict[tuple[str, str], Samples | None] = field(default_factory=dict, init=False)

    @classmethod
    def of_tables(
        cls, folder: Path, info: RunInfo, view: ReportView, version: int = FORMAT_VERSION
    ) -> "Run":
        saved = _read_referents(folder, info, version).drop_columns(GRIDS).to_pandas()
        words = partial(_read_words, folder, info, version, info.settings.methods[0])
        referents = migrations.referents(saved.set_index("referent"), info, version, words)
        return cls(folder, info, view, _with_naming(referents, info), version)

    @property
    def pairs(self) -> pd.Series | None:
        """Each referent's value in the column of `--pair`."""
        return self.referents[self.info.columns[self.view.pair]] if self.view.pair else None

    @property
    def partitions(self) -> tuple[str, ...]:
        return self.info.partitions

    @property
    def featured(self) -> Sequence[str]:
        """Those that have statistics for each layer and head."""
        return self.info.featured or self.partitions

    def partitions_of(self, referent: int) -> Sequence[str]:
        """In that item's order."""
        return (
            (*self.referents.loc[referent, "partitions"],) if self.info.kinds else self.partitions
        )

    def item_column(self, name: str) -> pd.Series:
        """One that a run of plain boxes does not save. None where an item has no such value."""
        saved = self.referents[name] if self.info.kinds else pd.Series(index=self.referents.index)
        return saved.astype(object).where(saved.notna(), None)

    def size_ranges(self) -> dict[str, str]:
        """Each partition's tokens, as "64" or "16 to 80"."""
        sizes = {name: self.referents[f"size_{name}"] for name in self.featured}
        return {
            name: " to ".join(map(str, sorted({round(counts.min()), round(counts.max())})))
            for name, counts in sizes.items()
            if counts.notna().any()
        }

    def layouts(self, referents: Sequence[int]) -> dict[int, PartitionLayout]:
        saved = _read_referents(self.folder, self.info, self.version)
        rows = saved.filter(pc.field("referent").isin(referents)).to_pylist()
        return {row["referent"]: saved_layout(self.partitions, row) for row in rows}

    @property
    def methods(self) -> list[str]:
        return self.info.settings.methods

    @property
    def is_generated(self) -> bool:
        return self.info.is_generated

    @property
    def splits(self) -> list[str]:
        return list(self.info.splits)

    @property
    def layers(self) -> Sequence[int] | None:
        """The layers that shares are averaged over; None for all."""
        return self.view.layers or self.info.settings.layers

    def where(self, mask: Any) -> "Run":
        return replace(self, referents=self.referents[np.asarray(mask, dtype=bool)])

    def split(self, name: str) -> "Run":
        return self if name == POOLED else self.where(self.referents["split"] == name)

    def under_condition(self, number: int) -> "Run":
        """Without the items that lack a partition which the condition names."""
        run = Run.of_tables(
            condition_folder(self.folder, number), self.info, self.view, self.version
        )
        referents = run.referents[run.referents.index.isin(self.referents.index)]
        referents = referents.assign(image_id=self.referents["image_id"][referents.index])
        hidden = self.info.conditions[number].hide
        return replace(run, referents=referents, only_words=self.only_words, hidden=hidden)

    def under_each_condition(self) -> dict[str, "Run"]:
        """By name, and first the run itself. One that has none of its referents is left out."""
        runs = {c.name: self.under_condition(n) for n, c in enumerate(self.info.conditions)}
        return {BASELINE: self} | {name: run for name, run in runs.items() if len(run.referents)}

    def in_other_order(self) -> "Run":
        """The same referents with the prompt's pictures in the other order."""
        info = self.info.in_other_order()
        return Run.of_tables(self.folder / OTHER_ORDER, info, self.view, self.version)

    @property
    def prompt(self) -> str | None:
        """Its name, if the model was prompted."""
        return self.info.model.prompt_name

    @property
    def counts_end(self) -> bool:
        return self.view.end_token and not self.prompt

    def samples(self, side: str, method: str) -> Samples | None:
        """None where the method says nothing about that side."""
        if (side, method) not in self._samples:
            self._samples[side, method] = self._read_samples(side, method)
        return self._samples[side, method]

    def layer_count(self, side: str, method: str, table: str = "layers") -> int:
        layers = _read(self.folder / f"{table}.parquet", ["layer"], side=side, method=method)
        return 1 + pc.max(layers["layer"]).as_py() if len(layers) else 0

    def layer_shares(self, side: str, method: str, layer: int, table: str = "layers") -> np.ndarray:
        """[saved rows, heads, partitions]; the table `layers` has one "head", the mean."""
        return self._filled(self._of_layer(self._columns("share"), side, method, layer, table))

    def shares_by_layer(self, method: str, partition: str) -> np.ndarray:
        """[saved words, layers]"""
        names = ["layer", f"share_{partition}"]
        rows = _read(self.folder / "layers.parquet", names, side="decoder", method=method)
        layers = [
            shares.to_numpy(float) for _, shares in rows.to_pandas().groupby("layer")[names[1]]
        ]
        return np.stack(layers, axis=1) if layers else np.empty((0, 0))

    def _filled(self, values: np.ndarray) -> np.ndarray:
        """With 0 for a partition that an item lacks, as `Samples` holds it."""
        return values if self.info.has_paper_partitions else np.nan_to_num(values)

    def layer_outside(self, method: str, layer: int, table: str = "layers") -> np.ndarray:
        """[saved rows, heads], of a prompted model."""
        return self._of_layer(["outside"], "decoder", method, layer, table)[..., 0]

    def _of_layer(
        self, columns: list[str], side: str, method: str, layer: int, table: str
    ) -> np.ndarray:
        names = columns + (["head"] if table == "heads" else [])
        path = self.folder / f"{table}.parquet"
        rows = _read(path, names, side=side, method=method, layer=layer).to_pandas()
        heads = 1 + rows.pop("head").max() if table == "heads" else 1
        return rows.to_numpy(float).reshape(-1, heads, len(columns))

    def chosen_layers(self, side: str, method: str) -> list[int]:
        """The layers to average anew; empty where the saved shares stand."""
        if self.view.layers is None:
            return []
        present = range(self.layer_count(side, method))
        return [layer for layer in present if layer in self.view.layers] or list(present)

    def regions(self) -> pd.DataFrame:
        """A row for each region of each saved referent's context, in the order of the shares."""
        saved = _read(self.folder / REFERENTS, ["referent", "regions"]).combine_chunks()
        owners = saved["referent"].take(pc.list_parent_indices(saved["regions"]))
        flat = pa.table({"": pc.list_flatten(saved["regions"])}).flatten()
        flat = flat.rename_columns([name.lstrip(".") for name in flat.column_names])
        return migrations.regions(flat.append_column("referent", owners).to_pandas(), self.version)

    def region_shares(self, method: str) -> tuple[np.ndarray, np.ndarray]:
        """Every saved word's share on each of its regions, end to end, and the word of each."""
        path, chosen = self.folder / "layers.parquet", self.chosen_layers("decoder", method)
        tables = [
            _read(path, ["regions"], side="decoder", method=method, layer=layer) for layer in chosen
        ] or [_read(self.folder / WORDS, ["regions"], method=method)]
        lists = [table["regions"].combine_chunks() for table in tables]
        shares = np.mean([column.flatten().to_numpy() for column in lists], axis=0)
        return shares, pc.list_parent_indices(lists[0]).to_numpy()

    def object_effects(self) -> pd.DataFrame:
        """Empty unless the run measured them."""
        if not self.info.object_effects:
            return pd.DataFrame()
        return migrations.object_effects(
            read_frame(self.folder / f"{OBJECTS}.parquet"), self.version
        )

    def interactions(self, **equal: Any) -> pd.DataFrame:
        """Empty for a run of plain boxes."""
        path = self.folder / f"{INTERACTIONS}.parquet"
        return _read(path, **equal).to_pandas() if self.info.kinds else pd.DataFrame()

    def _columns(self, prefix: str) -> list[str]:
        return [f"{prefix}_{name}" for name in self.partitions]

    def _read_samples(self, side: str, method: str) -> Samples | None:
        if side == "decoder":
            rows = _read_words(self.folder, self.info, self.version, method)
        else:
            rows = _read(self.folder / "encoder.parquet", method=method).to_pandas()
        if rows.empty or (self.only_words and side == "encoder"):
            return None
        shares = self._filled(rows[self._columns("share")].to_numpy(float))
        if chosen := self.chosen_layers(side, method):
            shares = np.mean([self.layer_shares(side, method, n)[:, 0] for n in chosen], axis=0)
            if self.prompt:  # sinks were found for the layers that the run averaged
                shares = normalise(shares)  # a layer's window may reach no partition
                outside = np.mean([self.layer_outside(method, n)[:, 0] for n in chosen], axis=0)
                rows = rows.assign(outside=outside).drop(columns=self._columns("sinks"))
        keep = rows["referent"].isin(self.referents.index).to_numpy()
        if side == "decoder":
            keep = keep & (rows["is_counted"] & (self.view.end_token | ~rows["is_end"])).to_numpy()
        if self.only_words:
            keep = keep & np.asarray(self.only_words(rows))
        rows = rows[keep].drop(columns=[*self._columns("share"), *self._columns("norm"), "delta"])
        owners = self.referents.loc[rows["referent"]]
        chance = self._filled(owners[self._columns("chance")].to_numpy(float))
        if METHODS[method].signed:  # a partition that was hidden by repainting keeps its tokens
            chance = equal_shares(chance * ~np.isin(self.partitions, self.hidden))
        return Samples(
            rows.assign(image_id=owners["image_id"].to_numpy()),
            shares[keep],
            chance,
            owners[self._columns("size")].to_numpy(float),
            self.info.has_paper_partitions,
        )


Groups = Mapping[str, list[Run]]
"""A report's runs by label. Those of one label are its seeds."""


def splits_of(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(split for run in runs for split in run.splits))


def condition_folder(folder: Path, number: int) -> Path:
    return folder / "interventions" / str(number)


def read_summary(folder: Path) -> dict[str, Any]:
    try:
        summary = load_json(folder / SUMMARY)
        version = int(summary["format_version"])
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{folder} is not an analysis: it has no {SUMMARY}. {_REMEDY}") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / SUMMARY} is damaged or not an analysis. {_REMEDY}") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade refexp-partitions."
        )
    return summary


def open_run(folder: Path) -> Run:
    """A finished analysis, with the view that it was written with."""
    summary = read_summary(folder)
    if "runs" in summary:
        raise InputError(f"{folder} is a joined report, which holds no samples. {_REMEDY}")
    version = int(summary["format_version"])
    try:
        summary = migrations.summary(summary, version)
        view = ReportView(None, summary["end_token"], summary["word_classes"], (*summary["by"],))
        view = replace(view, pair=summary.get("pair"), curves=(*summary.get("curves", ()),))
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{folder / SUMMARY} is damaged. Copy it again, or analyse again."
        ) from None
    return Run.of_tables(folder, summary["run"], view, version)


def _with_naming(rows: pd.DataFrame, info: RunInfo) -> pd.DataFrame:
    """Judged as a folder is read, so that every folder's names are judged by the same rules."""
    is_judged = rows["expression"].notna()
    if info.has_questions:
        is_judged &= rows["question"].isna()
    cells = rows[is_judged].reindex(
        columns=["expression", "category", "sentences", "other_categories"]
    )
    edits = rows[is_judged].reindex(columns=["is_rearranged", "scene_image_id", "image_id"])
    transplanted = edits["is_rearranged"].notna() & (edits["scene_image_id"] != edits["image_id"])
    columns = (tuple(map(_hashable, cells[name])) for name in cells)
    verdicts = _naming(*columns, info.language, tuple(transplanted))
    return rows.join(verdicts.set_axis(cells.index).astype(float))


_naming = lru_cache(maxsize=64)(naming)  # a condition is read again for each part of --by


def _hashable(cell: Any) -> Any:
    return tuple(cell) if isinstance(cell, np.ndarray) else cell if isinstance(cell, str) else None


def _read_referents(folder: Path, info: RunInfo, version: int) -> pa.Table:
    table = migrations.layouts(_read(folder / REFERENTS, without="regions"), info, version)
    if GRIDS not in table.column_names:
        raise InputError(f"{folder / REFERENTS} is not of this analysis. Copy the whole folder.")
    return table


def _read_words(folder: Path, info: RunInfo, version: int, method: str) -> pd.DataFrame:
    rows = _read(folder / WORDS, without="regions", method=method).to_pandas()
    return migrations.words(rows, info, version, method)


def read_frame(path: Path) -> pd.DataFrame:
    return _read(path).to_pandas()


def read_rows(path: Path, **equal: Any) -> list[dict[str, Any]]:
    """Those whose columns have the given values; a list allows any of its members."""
    return _read(path, **equal).to_pylist()


def _read(
    path: Path, columns: list[str] | None = None, without: str | None = None, **equal: Any
) -> pa.Table:
    try:
        if without:
            columns = [name for name in pq.read_schema(path).names if name != without]
        filters = [(k, "in" if isinstance(v, list) else "=", v) for k, v in equal.items()] or None
        # Without threads the reader holds one row group at a time.
        return pq.read_table(
            path,
            columns=columns,
            filters=filters,
            partitioning=None,
            use_threads=False,
            page_checksum_verification=True,
        )
    except (OSError, pa.ArrowException):
        raise InputError(
            f"{path} is missing or damaged. Copy the whole analysis folder, or analyse again."
        ) from None


def file_names(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in files)


def report_files(folder: Path) -> Iterator[Path]:
    """Nothing, unless the summary or the page is ours: both names are common ones."""
    try:
        summary = load_json(folder / SUMMARY)
    except (InputError, OSError):  # ours, if damaged, or none
        summary, page = {}, folder / PAGE
        is_ours = page.is_file() and b"<footer>Written by refexp-partitions" in page.read_bytes()
    else:
        is_ours = isinstance(summary, dict) and {"format_version", "findings"} <= summary.keys()
    if is_ours:
        names = migrations.written_files(summary, lambda: file_names(folder))
        yield from (folder / name for name in names)


def analysis_files(folder: Path) -> Iterator[Path]:
    """A joined report is another command's result."""
    return report_files(folder) if (folder / REFERENTS).exists() else iter(())
