"""One batch of `refexp analyze`: from referents to rows of every table."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from dataset_scripts.records import Id, Referent
from modeling_reg.analysis.folder import OBJECTS, OTHER_ORDER, intervention_folder
from modeling_reg.analysis.object_effects import objects_table
from modeling_reg.analysis.roles import Parser, WordTag
from modeling_reg.analysis.tidy import Described, tidy_tables, users_columns
from modeling_reg.core.cache import pixel_digest
from modeling_reg.core.images import open_image
from modeling_reg.core.private_paths import anonymous_referent
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.requests import Request
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.conditions import Condition
from modeling_reg.jobs.job import Job
from modeling_reg.jobs.listening import judge
from modeling_reg.report.pictures import gallery_tables
from modeling_reg.speakers.abilities import caching_views

Describers = Mapping[str | None, Describer]
"""By the prompt of a condition, and under None the run's own."""


@dataclass(frozen=True)
class BatchWork:
    """Gives tables under their paths within the analysis folder, less the suffix."""

    job: Job
    parser: Parser | None
    generated: bool
    interventions: Sequence[Condition]
    numbers: Mapping[tuple[str, Any], int]  # each referent's row, by split and ref_id
    gallery: Collection[int]
    describers: Describers
    other_order: Describers | None = None
    object_effects: bool = False
    knows_objects: bool = True  # the data lists pictures' other objects

    def __call__(self, split: str, referents: list[Referent]) -> dict[str, pa.Table]:
        pictures = {referent["image_id"]: referent["image"] for referent in referents}
        digests = {
            image_id: pixel_digest(open_image(image)) for image_id, image in pictures.items()
        }
        is_repeated = self.interventions or self.object_effects
        with caching_views(self.job.speaker) if is_repeated else nullcontext():
            tables = self._in_order(split, referents, digests, self.describers)
        if self.other_order:
            twins = self._in_order(split, referents, digests, self.other_order)
            tables |= {f"{OTHER_ORDER}/{name}": table for name, table in twins.items()}
        return tables

    def _in_order(
        self, split: str, referents: list[Referent], digests: dict[Id, str], describers: Describers
    ) -> dict[str, pa.Table]:
        batch = [
            replace(item, in_training=self.job.in_training(item.referent))
            for item in self._describe(
                split, referents, digests, self.job.settings, describers[None], self.object_effects
            )
        ]
        tables = self._tables(batch)
        if self.object_effects:
            tables[OBJECTS] = objects_table(batch)
        if self.gallery:
            tables |= gallery_tables(batch, self.gallery)
        for number, intervention in enumerate(self.interventions):
            settings = intervention.applied_to(self.job.settings)
            describer = describers[intervention.changes.get("prompt")]
            batch = self._describe(split, referents, digests, settings, describer)
            for name, table in self._tables(batch, humans=False).items():
                tables[(intervention_folder(Path(), number) / name).as_posix()] = table
        return tables

    @property
    def is_prompted(self) -> bool:
        return self.job.speaker.info.answers_in_sentences

    def _tables(self, batch: list[Described], humans: bool = True) -> dict[str, pa.Table]:
        """The listener sees the image as it is, whatever an intervention showed the speaker."""
        tables = tidy_tables(batch, self.generated, self.is_prompted)
        for name, column in users_columns(batch, self.job.selection.columns).items():
            tables["referents"] = tables["referents"].append_column(name, column)
        if self.job.listener:
            said = [item.descriptions[0].expression for item in batch] if self.generated else None
            heard = judge(self.job.listener, [item.referent for item in batch], said, humans)
            for name, values in heard.items():
                column = pa.array(values, from_pandas=True)  # NaN becomes null
                tables["referents"] = tables["referents"].append_column(name, column)
        return tables

    def _describe(
        self,
        split: str,
        referents: list[Referent],
        digests: dict[Id, str],
        settings: Settings,
        describer: Describer,
        object_effects: bool = False,
    ) -> list[Described]:
        requests = [
            Request(
                referent,
                None if self.generated else referent["sentences"],
                regions=dict(enumerate(referent["objects"])) if object_effects else None,
            )
            for referent in referents
        ]
        described = self.job.describe(requests, settings, describer)
        flat = [description for own in described for description in own]
        spans = [[(word.start, word.end) for word in description.words] for description in flat]
        texts = [description.expression for description in flat]
        if self.parser is None:
            tags = iter([[WordTag("X", "other")] * len(words) for words in spans])
        elif self.generated and self.is_prompted:
            tags = iter(self.parser.tag_answers(texts, spans))
        else:
            tags = iter(self.parser.tag(texts, spans, settings.protocol))
        return [
            Described(
                self.numbers[split, row["ref_id"]],
                split,
                anonymous_referent(row),
                own,
                [next(tags) for _ in own],
                hidden=settings.hide,
                image_digest=digests[row["image_id"]],
                knows_objects=self.knows_objects,
            )
            for row, own in zip(referents, described, strict=True)
        ]
