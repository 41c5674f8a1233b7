"""The tables of `refexp analyze`: a batch's rows, and then the files, a few chunks at a time."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dataset_scripts.schema import Referent
from dataset_scripts.sources import select_quietly
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.folder import (
    INTERACTIONS,
    OBJECTS,
    OF_SAMPLES,
    OTHER_ORDER,
    REFERENTS,
    WORDS,
    condition_folder,
)
from modeling_reg.analysis.layouts import GRIDS, common_layout
from modeling_reg.analysis.run_info import PartitionInfo, SplitInfo
from modeling_reg.analysis.tidy import (
    OF_REFERENTS,
    SAMPLE_TABLES,
    DescribedReferent,
    objects_table,
    tidy_tables,
    users_columns,
    with_partitions,
)
from modeling_reg.core.private_paths import anonymous_referent
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.requests import Request
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.chunks import Chunks
from modeling_reg.jobs.conditions import Condition
from modeling_reg.jobs.edits import Editor
from modeling_reg.jobs.items import applies
from modeling_reg.jobs.job import Job
from modeling_reg.jobs.listening import judge
from modeling_reg.metrics.scoring import UNKNOWN_TOTAL, Scores, fewest_sentences, score
from modeling_reg.report.pictures import MAPS, PICTURES, gallery_tables
from modeling_reg.speakers.abilities import caching_views
from modeling_reg.speakers.stimuli import Stimulus, open_stimuli
from modeling_reg.text.language import language_of
from modeling_reg.text.roles import Parser, WordTag

Describers = Mapping[str | None, Describer]
"""By the prompt of a condition, and under None the run's own."""

FEATURED = 6  # of the items' own partitions
GROUP_ROWS = 30_000  # of a Parquet row group: what writing and reading hold in memory
_PARQUET = {"compression": "zstd", "write_page_checksum": True}


@dataclass(frozen=True)
class BatchWork:
    """Gives tables under their paths within the analysis folder, less the suffix."""

    job: Job
    parser: Parser | None
    generated: bool
    conditions: Sequence[Condition]
    numbers: Mapping[tuple[str, Any], int]  # each referent's row, by split and ref_id
    gallery: Collection[int]
    describers: Describers
    editors: Mapping[str, Editor]  # by split
    other_order: Describers | None = None
    object_effects: bool = False
    knows_objects: bool = True  # the data lists pictures' other objects
    itemised: bool = False  # as `tidy_tables` takes it

    def __call__(self, split: str, referents: list[Referent]) -> dict[str, pa.Table]:
        stimuli = open_stimuli(referents)
        shown = self._edited(split, stimuli)
        is_repeated = self.conditions or self.object_effects
        with caching_views(self.job.speaker) if is_repeated else nullcontext():
            tables = self._in_order(split, stimuli, shown, self.describers)
        if self.other_order:
            reordered = self._in_order(split, stimuli, shown, self.other_order)
            tables |= {f"{OTHER_ORDER}/{name}": table for name, table in reordered.items()}
        return tables

    def _edited(self, split: str, stimuli: list[Stimulus]) -> list[list[Stimulus]]:
        """For each condition. A user's edit may draw at random, so each is made once."""
        asked = [tuple(condition.edits.items()) for condition in self.conditions]
        edited = {
            edits: [*filter(None, (self.editors[split].edited(s, dict(edits)) for s in stimuli))]
            for edits in dict.fromkeys(asked)
        }
        return [edited[edits] for edits in asked]

    def _in_order(
        self,
        split: str,
        stimuli: list[Stimulus],
        shown: Sequence[list[Stimulus]],
        describers: Describers,
    ) -> dict[str, pa.Table]:
        batch = [
            replace(item, in_training=self.job.in_training(item.referent))
            for item in self._describe(
                split, stimuli, self.job.settings, describers[None], self.object_effects
            )
        ]
        tables = self._tables(batch)
        if self.object_effects:
            tables[OBJECTS] = objects_table(batch)
        if self.gallery:
            tables |= gallery_tables(batch, self.gallery)
        unedited = {item.index: item.referent for item in batch}
        for number, condition in enumerate(self.conditions):
            settings = condition.applied_to(self.job.settings)
            describer = describers[condition.changes.get("prompt")]
            fitting = [s for s in shown[number] if applies(settings, describer.speaker, s)]
            fitting = [s for s in fitting if self.generated or s.referent["sentences"]]
            if not fitting:
                continue
            is_known = condition.is_plain and len(fitting) == len(batch)
            described = batch if is_known else self._describe(split, fitting, settings, describer)
            for name, table in self._tables(described, unedited).items():
                tables[(condition_folder(Path(), number) / name).as_posix()] = table
        return tables

    @property
    def is_prompted(self) -> bool:
        return self.job.speaker.info.answers_in_sentences

    def _tables(
        self, batch: list[DescribedReferent], unedited: Mapping[int, Referent] | None = None
    ) -> dict[str, pa.Table]:
        """The listener sees things where a condition put them, but nothing degraded or hidden."""
        tables = tidy_tables(batch, self.generated, self.is_prompted, self.itemised)
        for name, column in users_columns(batch, self.job.selection.columns).items():
            tables["referents"] = tables["referents"].append_column(name, column)
        if self.job.listener:
            expressions = (
                [item.descriptions[0].expression for item in batch] if self.generated else None
            )
            before = [unedited[item.index] for item in batch] if unedited else None
            referents = [item.referent for item in batch]
            verdicts = judge(self.job.listener, referents, expressions, not unedited, before)
            for name, values in verdicts.items():
                column = pa.array(values, from_pandas=True)  # NaN becomes null
                tables["referents"] = tables["referents"].append_column(name, column)
        return tables

    def _describe(
        self,
        split: str,
        stimuli: list[Stimulus],
        settings: Settings,
        describer: Describer,
        object_effects: bool = False,
    ) -> list[DescribedReferent]:
        referents = [stimulus.referent for stimulus in stimuli]
        requests = [
            Request(
                referent,
                None if self.generated else referent["sentences"],
                regions=dict(enumerate(referent["objects"])) if object_effects else None,
            )
            for referent in referents
        ]
        described = describer.run(requests, settings, stimuli)
        for referent, descriptions in zip(referents, described, strict=True):
            self.job.check_finite(referent, descriptions)
        flat = [description for descriptions in described for description in descriptions]
        spans = [[(word.start, word.end) for word in description.words] for description in flat]
        texts = [description.expression for description in flat]
        if self.parser is None:
            tags = iter([[WordTag("X", "other")] * len(words) for words in spans])
        elif self.generated and self.is_prompted:
            tags = iter(self.parser.tag_answers(texts, spans))
        else:
            tags = iter(self.parser.tag(texts, spans, settings.protocol))

        def tags_of(stimulus: Stimulus) -> list[WordTag]:
            """An answer to a question need not name an object, so its nouns have no roles."""
            words = next(tags)
            return [tag._replace(role="other") for tag in words] if stimulus.question else words

        return [
            DescribedReferent(
                self.numbers[split, stimulus.referent["ref_id"]],
                split,
                anonymous_referent(_with_box(stimulus)),
                descriptions,
                [tags_of(stimulus) for _ in descriptions],
                hidden=settings.hide,
                image_digest=stimulus.picture.pixel_digest,
                knows_objects=self.knows_objects,
                stimulus=stimulus,
            )
            for stimulus, descriptions in zip(stimuli, described, strict=True)
        ]


def _with_box(stimulus: Stimulus) -> Referent:
    """A mask that is the target gets the box around it."""
    is_mask = stimulus.has_box and stimulus.referent.get("bbox") is None
    return stimulus.referent | {"bbox": [*stimulus.box]} if is_mask else stimulus.referent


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
            rows = referents.filter(pc.field("split") == split)
            total, fewest = self.whole.get(split, (None, None))
            yield (
                split,
                score(
                    rows["expression"].to_pylist(),
                    rows["sentences"].to_pylist(),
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


def whole_splits(
    spec: DataSpec, splits: Iterable[str], is_thinned: bool
) -> dict[str, tuple[int, int]]:
    """What a score must know of the referents that --limit or --per-image leaves out."""
    if spec.limit is None and not is_thinned:
        return {}
    if spec.streaming:
        return dict.fromkeys(splits, (UNKNOWN_TOTAL, 0))
    whole = select_quietly(replace(spec, limit=None)).splits
    return {
        name: (sum(map(bool, rows["sentences"])), fewest_sentences(rows["sentences"]))
        for name, rows in whole.items()
    }


def generated_language(chunks: Chunks) -> str | None:
    tables = chunks.tables("referents")
    return language_of(text for table in tables for text in table["expression"].to_pylist())


def own_partitions(chunks: Chunks) -> list[str]:
    """The names of all the items' partitions, the commonest first."""
    lists = (names for t in chunks.tables("referents") for names in t["partitions"].to_pylist())
    return [name for name, _ in Counter(chain.from_iterable(lists)).most_common()]


def saved_featured(folder: Path, names: Sequence[str], method: str) -> list[str]:
    """Those with the largest sum of all words' shares: the common and the strong."""
    counted = (pc.field("method") == method) & pc.field("is_counted")
    shares = pq.read_table(folder / WORDS, columns=[f"share_{n}" for n in names], filters=counted)
    sums = dict(zip(names, (pc.sum(c).as_py() or 0 for c in shares.columns), strict=True))
    return sorted(names, key=lambda name: -sums[name])[:FEATURED]


def saved_absences(folder: Path) -> dict[str, int]:
    ways = pq.read_table(folder / REFERENTS, columns=["shapley_absence"]).column(0)
    return dict(Counter(ways.drop_null().to_pylist()))


def save_tables(
    chunks: Chunks,
    folder: Path,
    names: Sequence[str],
    order: Path,
    conditions: int,
    scoring: Scoring | None,
    tagged: bool,
) -> dict[str, SplitInfo]:
    """Write one order's tables. Gives each split's size, and its scores' signature and notes.

    Unless `tagged`, there was no parser for the words' language, and their tags are blank.
    """
    for name in (PICTURES, MAPS, OBJECTS):
        _write(chunks.tables((order / name).as_posix()), folder / order / f"{name}.parquet")
    splits = _save_samples(chunks, folder, names, order, scoring, tagged)
    total = sum(split.referents for split in splits.values())
    for number in range(conditions):
        within = condition_folder(order, number)
        saved = chunks.tables((within / "referents").as_posix())
        # People's sentences need not hold of a rearranged picture.
        count = sum(len(table) for table in saved if "is_rearranged" not in table.column_names)
        # CIDEr weighs words by the referents that are scored, so a part's would not compare.
        _save_samples(chunks, folder, names, within, scoring if count == total else None, tagged)
    return splits


def saved_common_layout(folder: Path, names: Sequence[str]) -> list[PartitionInfo]:
    columns = [GRIDS, *(f"size_{name}" for name in names)]
    return common_layout(names, pq.read_table(folder / REFERENTS, columns=columns))


def _save_samples(
    chunks: Chunks,
    folder: Path,
    names: Sequence[str],
    within: Path,
    scoring: Scoring | None,
    tagged: bool,
) -> dict[str, SplitInfo]:
    for name in (*SAMPLE_TABLES, INTERACTIONS):
        saved = chunks.tables((within / name).as_posix())
        tables: Iterable[pa.Table] = (with_partitions(table, names, OF_SAMPLES) for table in saved)
        if name == "words" and not tagged:
            tables = map(_untagged, tables)
        _write(tables, folder / within / f"{name}.parquet")
    saved = chunks.tables((within / "referents").as_posix())
    referents = pa.concat_tables(saved, promote_options="permissive")
    referents = with_partitions(referents, names, OF_REFERENTS)
    splits = {
        row["values"]: SplitInfo(referents=row["counts"], signature=None, notes=[])
        for row in referents["split"].value_counts().to_pylist()
    }
    if scoring:
        scores = dict(scoring.of_splits(referents))
        for name, column in pd.concat([of_split.items for of_split in scores.values()]).items():
            referents = referents.append_column(name, pa.array(column.to_numpy()))
        for split, of_split in scores.items():
            splits[split].signature, splits[split].notes = (
                str(of_split.signature),
                list(of_split.notes),
            )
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
