"""From a finished job's chunks to the analysis folder's tables, a few chunks at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dataset_scripts.sources import select_quietly
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.folder import OBJECTS, REFERENTS, intervention_folder
from modeling_reg.analysis.layouts import GRIDS, common_layout
from modeling_reg.analysis.tidy import SAMPLE_TABLES
from modeling_reg.jobs.chunks import Chunks
from modeling_reg.metrics.scoring import UNKNOWN_TOTAL, Scores, fewest_sentences, score
from modeling_reg.report.pictures import MAPS, PICTURES
from modeling_reg.text.language import language_of

GROUP_ROWS = 30_000  # of a Parquet row group: what writing and reading hold in memory
_PARQUET = {"compression": "zstd", "write_page_checksum": True}


@dataclass(frozen=True)
class Scoring:
    dataset: str
    protocol: str
    meteor: bool
    whole: Mapping[str, tuple[int, int]]  # under --limit: each whole split's `total` and `fewest`
    language: str | None = None
    prompt: str | None = None
    precision: str | None = None

    def of_splits(self, referents: pa.Table) -> Iterator[tuple[str, Scores]]:
        for split in referents["split"].unique().to_pylist():
            own = referents.filter(pc.field("split") == split)
            total, fewest = self.whole.get(split, (None, None))
            yield (
                split,
                score(
                    own["expression"].to_pylist(),
                    own["sentences"].to_pylist(),
                    dataset=self.dataset,
                    split=split,
                    total=total,
                    protocol=self.protocol,
                    meteor=self.meteor,
                    fewest=fewest,
                    language=self.language,
                    prompt=self.prompt,
                    precision=self.precision,
                ),
            )


def whole_splits(spec: DataSpec, splits: Iterable[str]) -> dict[str, tuple[int, int]]:
    """What a score must know of the referents that --limit leaves out."""
    if spec.limit is None:
        return {}
    if spec.streaming:
        return dict.fromkeys(splits, (UNKNOWN_TOTAL, 0))
    whole = select_quietly(replace(spec, limit=None)).splits
    return {
        name: (sum(map(bool, rows["sentences"])), fewest_sentences(rows["sentences"]))
        for name, rows in whole.items()
    }


def spoken_language(chunks: Chunks) -> str | None:
    tables = chunks.tables("referents")
    return language_of(text for table in tables for text in table["expression"].to_pylist())


def save_tables(
    chunks: Chunks,
    folder: Path,
    order: Path,
    interventions: int,
    scoring: Scoring | None,
    tagged: bool,
) -> dict[str, dict[str, Any]]:
    """Write one order's tables. Gives each split's size, and its scores' signature and notes.

    Unless `tagged`, there was no parser for the words' language, and their tags are blank.
    """
    for name in (PICTURES, MAPS, OBJECTS):
        _write(chunks.tables((order / name).as_posix()), folder / order / f"{name}.parquet")
    for number in range(interventions):
        _save_samples(chunks, folder, intervention_folder(order, number), scoring, tagged)
    return _save_samples(chunks, folder, order, scoring, tagged)


def saved_common_layout(folder: Path, names: Sequence[str]) -> list[dict[str, Any]]:
    columns = [GRIDS, *(f"size_{name}" for name in names)]
    return common_layout(names, pq.read_table(folder / REFERENTS, columns=columns))


def _save_samples(
    chunks: Chunks, folder: Path, within: Path, scoring: Scoring | None, tagged: bool
) -> dict[str, dict[str, Any]]:
    for name in SAMPLE_TABLES:
        tables = chunks.tables((within / name).as_posix())
        if name == "words" and not tagged:
            tables = map(_untagged, tables)
        _write(tables, folder / within / f"{name}.parquet")
    referents = pa.concat_tables(chunks.tables((within / "referents").as_posix()))
    splits: dict[str, dict[str, Any]] = {
        row["values"]: {"referents": row["counts"], "signature": None, "notes": []}
        for row in referents["split"].value_counts().to_pylist()
    }
    if scoring:
        scores = dict(scoring.of_splits(referents))
        for name, column in pd.concat([own.items for own in scores.values()]).items():
            referents = referents.append_column(name, pa.array(column.to_numpy()))
        for split, own in scores.items():
            splits[split] |= {"signature": str(own.signature), "notes": list(own.notes)}
    pq.write_table(referents, folder / within / REFERENTS, **_PARQUET)
    return splits


def _untagged(words: pa.Table) -> pa.Table:
    blank = {"pos": pc.if_else(words["is_end"], "END", "X"), "role": pa.repeat("other", len(words))}
    for name, column in blank.items():
        words = words.set_column(words.schema.get_field_index(name), name, column)
    return words


def _write(tables: Iterable[pa.Table], path: Path) -> None:
    tables = iter(tables)
    if (first := next(tables, None)) is None:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(path, first.schema, **_PARQUET) as writer:
        held: list[pa.Table] = []
        for table in chain([first], tables):
            held.append(table)
            if sum(map(len, held)) >= GROUP_ROWS:
                writer.write_table(pa.concat_tables(held))
                held = []
        if held:
            writer.write_table(pa.concat_tables(held))
