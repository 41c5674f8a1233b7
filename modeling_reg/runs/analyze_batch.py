"""One batch of `refexp analyze`: from referents to rows of every table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from dataset_scripts.records import Referent
from modeling_reg.analysis.folder import OTHER_ORDER, intervention_folder
from modeling_reg.analysis.roles import Parser
from modeling_reg.analysis.tidy import Described, tidy_tables
from modeling_reg.describer import Describer
from modeling_reg.report.gallery import gallery_tables
from modeling_reg.runs.job import Job
from modeling_reg.runs.listening import judge
from modeling_reg.settings import Noise, Settings, parse_names, parse_noise


@dataclass(frozen=True)
class Intervention:
    name: str
    hide: tuple[str, ...] = ()
    noise: Noise = ()

    def applied_to(self, settings: Settings) -> Settings:
        return replace(settings, hide=self.hide, noise=self.noise)


def parse_interventions(hide: Sequence[str], noise: Sequence[str]) -> tuple[Intervention, ...]:
    """One for each --hide, whose partitions are hidden together, and one for each noise level."""
    found = []
    for text in hide:
        names = parse_names([text])
        found.append(Intervention(f"hide {'+'.join(names)}", hide=names))
    found += [
        Intervention(f"{view} noise {n:g}", noise=((view, n),)) for view, n in parse_noise(noise)
    ]
    return tuple({intervention.name: intervention for intervention in found}.values())


@dataclass(frozen=True)
class BatchWork:
    """Gives tables under their paths within the analysis folder, less the suffix."""

    job: Job
    parser: Parser
    generated: bool
    interventions: Sequence[Intervention]
    numbers: Mapping[tuple[str, Any], int]  # each referent's row, by split and ref_id
    gallery: Collection[int]
    other_order: Describer | None = None

    def __call__(self, split: str, referents: list[Referent]) -> dict[str, pa.Table]:
        tables = self._in_order(split, referents, self.job.describer)
        if self.other_order:
            twins = self._in_order(split, referents, self.other_order)
            tables |= {f"{OTHER_ORDER}/{name}": table for name, table in twins.items()}
        return tables

    def _in_order(
        self, split: str, referents: list[Referent], describer: Describer
    ) -> dict[str, pa.Table]:
        batch = [
            replace(item, in_training=self.job.in_training(item.referent))
            for item in self._describe(split, referents, self.job.settings, describer)
        ]
        tables = self._tables(batch)
        if shown := [item for item in batch if item.index in self.gallery]:
            tables |= gallery_tables(shown)
        for number, intervention in enumerate(self.interventions):
            batch = self._describe(
                split, referents, intervention.applied_to(self.job.settings), describer
            )
            for name, table in self._tables(batch, humans=False).items():
                tables[(intervention_folder(Path(), number) / name).as_posix()] = table
        return tables

    @property
    def is_prompted(self) -> bool:
        return bool(self.job.speaker.info.prompt)

    def _tables(self, batch: list[Described], humans: bool = True) -> dict[str, pa.Table]:
        """The listener sees the image as it is, whatever an intervention showed the speaker."""
        tables = tidy_tables(batch, self.generated, self.is_prompted)
        if self.job.listener:
            said = [item.descriptions[0].expression for item in batch] if self.generated else None
            heard = judge(self.job.listener, [item.referent for item in batch], said, humans)
            for name, values in heard.items():
                column = pa.array(values, from_pandas=True)  # NaN becomes null
                tables["referents"] = tables["referents"].append_column(name, column)
        return tables

    def _describe(
        self, split: str, referents: list[Referent], settings: Settings, describer: Describer
    ) -> list[Described]:
        described = self.job.describe(referents, settings, self.generated, describer)
        flat = [description for own in described for description in own]
        spans = [[(word.start, word.end) for word in description.words] for description in flat]
        texts = [description.expression for description in flat]
        if self.generated and self.is_prompted:
            tags = iter(self.parser.tag_answers(texts, spans))
        else:
            tags = iter(self.parser.tag(texts, spans, settings.protocol))
        return [
            Described(
                self.numbers[split, row["ref_id"]], split, row, own, [next(tags) for _ in own]
            )
            for row, own in zip(referents, described, strict=True)
        ]
