"""Rows and decisions to a file or folder that a trainer reads."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from html import escape
from pathlib import Path

from dataset_scripts.exports import coco, lines
from dataset_scripts.exports.annotations import (
    AnnotatedBox,
    AnnotatedImage,
    AnnotatedImages,
    BoxText,
    ImagePaths,
)
from modeling_reg import __version__
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import load_json
from modeling_reg.core.outputs import (
    WrittenFiles,
    atomic_file,
    beside,
    output_folder,
    refuse_existing,
    refuse_inputs,
)
from modeling_reg.core.private_paths import without_folders
from modeling_reg.labelling.options import ExportOptions
from modeling_reg.labelling.review.decisions import Decisions, Entry
from modeling_reg.labelling.review.exportable import Exportable
from modeling_reg.labelling.rows import GeneratedRow

logger = logging.getLogger(__name__)

MARK = "A model wrote these referring expressions"


CARD = "README.md"


@dataclass
class Credit:
    """Who wrote an export's expressions, as its card says."""

    models: dict[tuple[str, str], None] = field(default_factory=dict)  # names and fingerprints
    verifiers: dict[str | None, None] = field(default_factory=dict)
    detectors: dict[str | None, None] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, row: GeneratedRow, exported: list[Entry]) -> None:
        if exported:
            self.models[row.model, row.model_fingerprint] = None
            self.verifiers[row.verifier] = self.detectors[row.detector] = None
            self.counts.update(boxes=1, named="use_category" in row.flags)
        for entry in exported:
            is_edited = entry.text != entry.written
            self.counts.update(
                all=1, edited=is_edited, kept=entry.state == "kept" and not is_edited
            )

    def text(self) -> str:
        counts = self.counts
        models = ", ".join(f"{_code(name)} (fingerprint {_code(key)})" for name, key in self.models)
        parts = [f"{MARK}: {models}, run by refexp-partitions {__version__}."]
        if detectors := " and ".join(map(_code, filter(None, self.detectors))):
            parts.append(f"The detector {detectors} found the boxes and their categories.")
        if counts["named"]:
            which = "The" if counts["named"] == counts["boxes"] else "Some"
            parts.append(f"{which} nouns are the boxes' categories, not the model's choice.")
        if verifiers := " and ".join(map(_code, filter(None, self.verifiers))):
            which = "some of them" if None in self.verifiers else "them"
            parts.append(f"Another model, {verifiers}, checked {which} against the pictures.")
        if counts["kept"] or counts["edited"]:
            parts.append(
                f"Of the {counts['all']:,}, a review kept {counts['kept']:,} as they were, and "
                f"{counts['edited']:,} were edited or written in it."
            )
        else:
            parts.append("Nobody has reviewed them.")
        parts.append(
            "Some are wrong or fit several objects, and words about people are guesses from their "
            "looks. Each photograph keeps its own licence."
        )
        return " ".join(parts)


def _code(name: str) -> str:
    name = without_folders(name)
    return f"`{escape(' '.join(name.replace('`', ' ').split()))}`"


def has_credit(card: Path) -> bool:
    return card.is_file() and MARK.encode() in card.read_bytes()


class NothingToExport(InputError):
    pass


class Exporter:
    """All that can be refused without the rows is refused when it is made, or by `check`."""

    def __init__(self, export: ExportOptions, overwrite: bool) -> None:
        self.export, self.output, self.overwrite = export, export.output, overwrite
        self.copies = beside(self.output, ".images")
        self.box_text: BoxText | None = None
        if export.format == "chat":
            from modeling_reg.speakers.loading import box_writer

            self.box_text = box_writer(export.coordinates)

    def check(self) -> None:
        refuse_existing(self.output, self.overwrite, self._written)

    @property
    def _written(self) -> WrittenFiles | None:
        return _own_files if self.export.is_folder else None

    def write(self, decisions: Decisions, placing: Callable[[Path], None] = lambda _: None) -> str:
        """Says what was written. `placing` gets the finished output before it has its name."""
        self.check()
        decisions.refresh()
        exportable = Exportable(self.export, decisions)
        credit = self._survey(exportable)
        pictures = partial(_annotated_images, exportable)
        if self.export.is_folder:
            with output_folder(self.output, self.overwrite, _own_files) as folder:
                self._write_folder(pictures, folder, credit.text())
                placing(folder)
        else:
            places = ImagePaths(self.output.parent, self.copies)
            with atomic_file(self.output) as scratch:
                self._write_file(partial(pictures, places), scratch, credit.text())
                self.check()  # something may have been put there meanwhile
                placing(scratch)
            if places.copied:
                logger.info(
                    f"Trainers would misread or not find {len(places.copied):,} of the images, so "
                    f"the export names upright copies in {self.copies}."
                )
        self.overwrite = True  # from now on the output is this exporter's own
        count, boxes = credit.counts["all"], credit.counts["boxes"]
        return (
            f"Exported {count:,} expression{'s' * (count != 1)} for {boxes:,} "
            f"box{'es' * (boxes != 1)} to {self.output}.{exportable.notes()}"
        )

    def _survey(self, exportable: Exportable) -> Credit:
        """All that can be refused is refused before anything is written."""
        credit, rows = Credit(), exportable.rows
        decisions = exportable.decisions
        refuse_inputs(self.output, [rows.path, decisions.path, decisions.pictures.images])
        for picture, boxes in exportable.by_picture():
            for row, entries in boxes:
                credit.add(row, entries)
            if Path(picture.path).resolve().is_relative_to(self.output.resolve()):
                refuse_inputs(self.output, [picture.path])
        if not credit.counts["all"]:
            which = "was kept in a review" if self.export.reviewed_only else "is left"
            stale = f" {self.output} is still the earlier export." * self.output.exists()
            raise NothingToExport(
                f"No expression of {rows.path} {which}, so there is nothing to export."
                f"{exportable.notes()}{stale} `refexp review {rows.path}` shows each box."
            )
        return credit

    def _write_file(self, pictures: AnnotatedImages, path: Path, credit: str) -> None:
        with path.open("w", encoding="utf-8", newline="\n") as file:
            if self.box_text:
                lines.write_chat(pictures, file, self.box_text)
            elif self.export.format == "odvg":
                lines.write_odvg(pictures, file)
            else:
                coco.write_mdetr(pictures, file, credit)

    def _write_folder(
        self, pictures: Callable[..., Iterator[AnnotatedImage]], folder: Path, credit: str
    ) -> None:
        if self.export.format == "dataset":
            from dataset_scripts.exports.dataset import write_dataset

            write_dataset(partial(pictures, str), folder, credit)
        else:
            places = ImagePaths(folder / "images", folder / "images", copy_all=True)
            coco.write_official(partial(pictures, places), folder, credit)
            (folder / CARD).write_text(f"{credit}\n", encoding="utf-8")


def _annotated_images(
    exportable: Exportable, named: Callable[[str], str]
) -> Iterator[AnnotatedImage]:
    for picture, rows in exportable.by_picture():
        boxes = [
            AnnotatedBox(
                row.ref_id, row.ann_id, row.bbox, row.believed_category, [e.text for e in entries]
            )
            for row, entries in rows
        ]
        first = rows[0][0]
        yield AnnotatedImage(first.image_id, named(picture.path), *picture.size, first.split, boxes)


def _own_files(folder: Path) -> Iterator[Path]:
    """Of an earlier export in either form of folder. The real RefCOCO has no such card."""
    from dataset_scripts.prepare.parquet import prepared_files

    if has_credit(folder / CARD):
        yield from prepared_files(folder)
        if (folder / coco.INSTANCES).is_file():
            images = load_json(folder / coco.INSTANCES)["images"]
            yield from (folder / "images" / image["file_name"] for image in images)
            yield from (folder / name for name in (CARD, coco.REFS, coco.INSTANCES))
