"""One batch of `refexp analyze`: from referents to rows of every table."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from modeling_reg.analysis.folder import intervention_folder
from modeling_reg.analysis.roles import Parser
from modeling_reg.analysis.tidy import Described, tidy_tables
from modeling_reg.checkpoints.provenance import image_key
from modeling_reg.decoding.hearing import Listener
from modeling_reg.describer import Describer, Settings
from modeling_reg.model.errors import InputError
from modeling_reg.report.gallery import gallery_tables
from modeling_reg.runs.listening import judge

Row = dict[str, Any]


@dataclass(frozen=True)
class Intervention:
    name: str
    hide: tuple[str, ...] = ()
    noise: tuple[tuple[str, float], ...] = ()

    def applied_to(self, settings: Settings) -> Settings:
        return replace(settings, hide=self.hide, noise=self.noise)


def parse_interventions(hide: Sequence[str], noise: Sequence[str]) -> tuple[Intervention, ...]:
    """One for each --hide, whose partitions are hidden together, and one for each noise level."""
    found = []
    for text in hide:
        names = tuple(dict.fromkeys(name.strip() for name in text.split(",")))
        found.append(Intervention(f"hide {'+'.join(names)}", hide=names))
    for text in noise:
        view, _, listed = (part.strip() for part in text.partition("="))
        try:
            levels = [float(level) for level in listed.split(",")]
        except ValueError:
            raise InputError(
                f"--noise {text}: give a view and its levels, e.g. target=0.25,0.5."
            ) from None
        found += [Intervention(f"{view} noise {n:g}", noise=((view, n),)) for n in levels]
    return tuple({intervention.name: intervention for intervention in found}.values())


@dataclass(frozen=True)
class BatchWork:
    """Gives tables under their paths within the analysis folder, less the suffix."""

    describer: Describer
    parser: Parser
    settings: Settings
    generated: bool
    interventions: Sequence[Intervention]
    numbers: Mapping[tuple[str, Any], int]  # each referent's row, by split and ref_id
    gallery: Collection[int]
    trained_images: Collection[str]
    from_coco: bool = False
    listener: Listener | None = None

    def __call__(self, split: str, referents: list[Row]) -> dict[str, pa.Table]:
        batch = [
            replace(
                item, in_training=image_key(item.referent, self.from_coco) in self.trained_images
            )
            for item in self._describe(split, referents, self.settings)
        ]
        tables = self._tables(batch)
        if shown := [item for item in batch if item.index in self.gallery]:
            tables |= gallery_tables(shown)
        for number, intervention in enumerate(self.interventions):
            batch = self._describe(split, referents, intervention.applied_to(self.settings))
            for name, table in self._tables(batch, humans=False).items():
                tables[(intervention_folder(Path(), number) / name).as_posix()] = table
        return tables

    def _tables(self, batch: list[Described], humans: bool = True) -> dict[str, pa.Table]:
        """The listener sees the image as it is, whatever an intervention showed the speaker."""
        tables = tidy_tables(batch, self.generated)
        if self.listener:
            said = [item.descriptions[0].expression for item in batch] if self.generated else None
            heard = judge(self.listener, [item.referent for item in batch], said, humans)
            for name, values in heard.items():
                column = pa.array(values, from_pandas=True)  # NaN becomes null
                tables["referents"] = tables["referents"].append_column(name, column)
        return tables

    def _describe(self, split: str, referents: list[Row], settings: Settings) -> list[Described]:
        if self.generated:
            described = [[one] for one in self.describer.describe(referents, settings)]
        else:
            sentences = [referent["sentences"] for referent in referents]
            described = self.describer.explain(referents, sentences, settings)
        flat = [description for own in described for description in own]
        if not all(math.isfinite(description.log_prob) for description in flat):
            raise InputError(
                f"{self.describer.name} gives log-probabilities that are not finite, so its "
                "weights are damaged or its training diverged. Choose another --model."
            )
        spans = [[(word.start, word.end) for word in description.words] for description in flat]
        tags = iter(self.parser.tag([d.expression for d in flat], spans, settings.protocol))
        return [
            Described(
                self.numbers[split, row["ref_id"]], split, row, own, [next(tags) for _ in own]
            )
            for row, own in zip(referents, described, strict=True)
        ]
