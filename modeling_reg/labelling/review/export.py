"""Rows and decisions to a file or folder that a trainer reads."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from dataset_scripts.exports import coco, lines
from dataset_scripts.exports.annotations import (
    AnnotatedBox,
    AnnotatedImage,
    AnnotatedImages,
    ChatStyle,
    ImagePaths,
    Size,
)
from dataset_scripts.readers.refer import MODEL_WRITTEN
from modeling_reg.core.boxes import Box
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
from modeling_reg.labelling.options import MIN_PIXELS, ExportOptions
from modeling_reg.labelling.review.cards import CARD, Credit, has_credit, trainers_notes
from modeling_reg.labelling.review.decisions import Decisions
from modeling_reg.labelling.review.exportable import Exportable

logger = logging.getLogger(__name__)

MIRRORED = ("odvg", "mdetr", "refcoco")  # by some trainer that reads the format


class NothingToExport(InputError):
    pass


class Exporter:
    """All that can be refused without the rows is refused when it is made, or by `check`."""

    def __init__(self, export: ExportOptions, overwrite: bool) -> None:
        self.export, self.output, self.overwrite = export, export.output, overwrite
        self.copies = beside(self.output, ".images")
        self.card = self.output / CARD if export.is_folder else beside(self.output, f".{CARD}")
        self.style: ChatStyle | None = None
        if export.format == "chat":
            from modeling_reg.speakers.loading import chat_style_of

            pixels = MIN_PIXELS, export.trainer.most_pixels
            self.style = chat_style_of(export.trainer.coordinates, pixels)
            if export.trainer.max_pixels and not self.style.resized:
                raise InputError(
                    "--max-pixels is for --coordinates of a model that counts in the pixels of its "
                    "resized picture, as Qwen2.5-VL does. Leave it out."
                )

    def check(self) -> None:
        refuse_existing(self.output, self.overwrite, self._written)
        if not self.export.is_folder and self.card.exists() and not has_credit(self.card):
            raise InputError(f"{self.card} is not an export's card. Move it away.")

    @property
    def _written(self) -> WrittenFiles | None:
        return _own_files if self.export.is_folder else None

    def write(self, decisions: Decisions, placing: Callable[[Path], None] = lambda _: None) -> str:
        """Says what was written. `placing` gets the finished output before it has its name."""
        self.check()
        decisions.refresh()
        exportable = Exportable(self.export, decisions)
        credit = self._survey(exportable)
        resized = self.style.resized if self.style else None
        pictures = partial(_annotated_images, exportable, resized)
        card = f"{credit.text()}\n\n{trainers_notes(self.export, credit.counts, bool(resized))}"
        if self.export.is_folder:
            with output_folder(self.output, self.overwrite, _own_files) as folder:
                self._write_folder(pictures, folder, credit.text(), card)
                placing(folder)
        else:
            places = ImagePaths(self.output.parent, self.copies)
            with atomic_file(self.output) as scratch:
                self._write_file(partial(pictures, places), scratch, credit.text())
                self.check()  # something may have been put there meanwhile
                with atomic_file(self.card) as card_scratch:
                    card_scratch.write_text(card, encoding="utf-8")
                placing(scratch)
            if places.copied:
                logger.info(
                    f"Trainers would misread or not find {len(places.copied):,} of the images, so "
                    f"the export names upright copies in {self.copies}."
                )
        self.overwrite = True  # from now on the output is this exporter's own
        count, boxes = credit.counts["all"], credit.counts["boxes"]
        notes = exportable.notes()
        if 0 < (unreviewed := credit.counts["open"]) < count:
            notes += f" Not reviewed: {unreviewed:,}. --reviewed-only leaves those out."
        elif unreviewed:
            notes += " Nothing of it is reviewed."
        if self.export.format != "dataset":
            notes += f" {self.card} has the trainers' settings."
        if (sided := credit.counts["sided"]) and self.export.format in MIRRORED:
            notes += (
                f" Side words such as 'left' are in {sided:,}, so turn the trainer's mirroring "
                "off, or pass --no-side-words."
            )
        return (
            f"Exported {count:,} expression{'s' * (count != 1)} for {boxes:,} "
            f"box{'es' * (boxes != 1)} to {self.output}.{notes}"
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
            if self.style:
                lines.write_chat(pictures, file, self.style)
            elif self.export.format == "odvg":
                lines.write_odvg(pictures, file)
            else:
                coco.write_mdetr(pictures, file, credit)

    def _write_folder(
        self,
        pictures: Callable[..., Iterator[AnnotatedImage]],
        folder: Path,
        credit: str,
        card: str,
    ) -> None:
        if self.export.format == "dataset":
            from dataset_scripts.exports.dataset import write_dataset

            write_dataset(partial(pictures, lambda path, _: path), folder, credit)
        else:
            places = ImagePaths(folder / coco.IMAGES, folder / coco.IMAGES, copy_all=True)
            coco.write_official(partial(pictures, places), folder, credit)
            (folder / CARD).write_text(card, encoding="utf-8")


def _annotated_images(
    exportable: Exportable,
    resized: Callable[[Size], Size] | None,
    named: Callable[[str, Size | None], str],
) -> Iterator[AnnotatedImage]:
    for picture, rows in exportable.by_picture():
        size = resized(picture.size) if resized else picture.size
        boxes = [
            AnnotatedBox(
                row.ref_id,
                row.ann_id,
                _scaled(row.bbox, picture.size, size),
                row.believed_category,
                [entry.text for entry in entries],
                row.segmentation,
            )
            for row, entries in rows
        ]
        first, path = rows[0][0], named(picture.path, None if size == picture.size else size)
        yield AnnotatedImage(first.image_id, path, *size, first.split, boxes)


def _scaled(box: Box, size: Size, new_size: Size) -> Box:
    (x, y, w, h), across, down = box, new_size[0] / size[0], new_size[1] / size[1]
    return x * across, y * down, w * across, h * down


def _own_files(folder: Path) -> Iterator[Path]:
    """Of an earlier export in either form of folder. The real RefCOCO has no such card."""
    from dataset_scripts.prepare.parquet import prepared_files

    if has_credit(folder / CARD):
        yield from prepared_files(folder)
        yield folder / CARD
        # Up to 0.2.0 the files lay in the folder itself, and the pictures in `images`.
        for data, pictures in ((coco.DATA, coco.IMAGES), ("", "images")):
            files = [folder / data / name for name in (coco.INSTANCES, coco.REFS, MODEL_WRITTEN)]
            if files[0].is_file():
                images = load_json(files[0])["images"]
                yield from (folder / pictures / image["file_name"] for image in images)
                yield from files
