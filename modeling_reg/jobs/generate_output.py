"""Where the rows of `refexp generate` go, and any export of them."""

import json
import logging
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from dataset_scripts.readers.cells import IMAGE_SUFFIXES
from dataset_scripts.readers.reviews import REVIEW, ROWS, note_review, review_files, rows_of
from modeling_reg.core.errors import InputError
from modeling_reg.core.outputs import atomic_file, beside, refuse_existing, refuse_inputs
from modeling_reg.jobs.chunks import PlacedOutputs
from modeling_reg.jobs.options import GenerateOptions
from modeling_reg.labelling.options import FORMATS, ExportOptions
from modeling_reg.labelling.review.decisions import Decisions, is_format_1
from modeling_reg.labelling.review.export import Exporter, NothingToExport
from modeling_reg.labelling.review.pictures import PictureFinder
from modeling_reg.labelling.rows import GeneratedRow, RowsFile, is_same_box

if TYPE_CHECKING:
    from dataset_scripts.sources import Selection

logger = logging.getLogger(__name__)

_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx", ".gz", ".zip", *IMAGE_SUFFIXES)


class GenerateOutput:
    """An export has the rows beside it, since a review needs them."""

    def __init__(self, options: GenerateOptions) -> None:
        path, form = options.output, options.format
        self.path, self.rows, self.form, self.options = path, path, form, options
        self.placed = PlacedOutputs(path)
        self.exporter, self.exported = None, ""
        self.failure: NothingToExport | None = None
        if form in FORMATS:
            self.exporter = Exporter(ExportOptions(form, path, options.trainer), options.overwrite)
            self.rows = beside(path, ROWS)

    @property
    def folders(self) -> list[Path]:
        """Those that may come to hold pictures."""
        return [self.path, self.exporter.copies] if self.exporter else []

    def check(self) -> None:
        inputs = self.options.inputs()
        if self.exporter:
            refuse_inputs(self.path, inputs)
            self.exporter.overwrite = self._may_replace(self.path)
            self.exporter.check()
        if not self.rows.is_dir():
            refuse_inputs(self.rows, inputs)
        if self.rows.suffix.lower() in _OTHER_FORMATS:
            raise InputError(
                f"--output {self.rows}: the file holds JSON. End its name in .jsonl or .json."
            )
        refuse_existing(self.rows, self._may_replace(self.rows))
        for review in review_files(self.rows):
            if is_format_1(review) and not (rows_of(review).exists() and self._earlier_rows()):
                raise InputError(
                    f"{review} can only be read with the rows that it reviews. Restore "
                    f"{rows_of(review).name} and pass --overwrite, "
                    "or move the review away to start again."
                )

    def _earlier_rows(self) -> list[RowsFile]:
        """Those of this output, under any --format."""
        earlier_files = []
        for path in (self.path, beside(self.path, ROWS)):
            with suppress(InputError):  # there is none, or it is an export
                next(iter(rows := RowsFile(path)), None)
                earlier_files.append(rows)
        return earlier_files

    def _may_replace(self, path: Path) -> bool:
        return self.options.overwrite or self.placed.has(path)

    def take(self, selection: "Selection") -> None:
        """The splits that are described are those that are exported."""
        if self.exporter and self.options.data.splits:
            self.exporter.export = replace(self.exporter.export, splits=list(selection.splits))

    def keep_review(self, selection: "Selection") -> Decisions | None:
        """Save the review of the rows that will be replaced, in a form that does not need them."""
        review = None
        for earlier in self._earlier_rows():
            if not any(map(Path.exists, review_files(earlier.path))):
                continue
            pictures = PictureFinder(earlier.path, source=self.options.data.source)
            review = Decisions(earlier, pictures)
            review.save()
            for row in review.unplaced_rows:
                boxes = (box for rows in selection.splits.values() for box in rows["bbox"] if box)
                if any(is_same_box(box, row.bbox) for box in boxes):
                    raise InputError(
                        f"{review.path} has decisions on {row.image}, which is no longer there, "
                        "and the new data has such a box. If the pictures have moved, first run "
                        f"`refexp review {earlier.path} --images FOLDER` once. If these are other "
                        "pictures, choose another --output."
                    )
        return review

    def write(self, rows: Iterable[GeneratedRow], selection: "Selection") -> None:
        """The rows are kept even where there is nothing to export: they say why."""
        self.check()  # something may have been put there meanwhile
        review = self.keep_review(selection)
        with atomic_file(self.rows) as scratch:
            with scratch.open("w", encoding="utf-8", newline="\n") as file:
                (_write_refer if self.form == "refer" else _write_lines)(rows, file)
            new_place = beside(self.rows, REVIEW).resolve()
            if review and review.path != new_place:  # a link is replaced, not its target
                review.refresh()
                review.copy_to(new_place)
            note_review(scratch, new_place)
            if self.exporter:
                try:
                    decided = Decisions(RowsFile(self.rows, content=scratch))
                    self.exported = self.exporter.write(decided, self.placed.add)
                except NothingToExport as error:
                    self.failure = error
            self.placed.add(scratch)
        if review and self.form != "refer":  # leaves none under the other form's name
            Decisions(RowsFile(self.rows)).save()

    def conclude(self) -> None:
        if self.failure:
            raise self.failure
        if self.exporter:
            words = ["refexp", "review", self.rows, "--format", self.form, "--output", self.path]
            words += self.options.trainer.flags()
            for split in self.exporter.export.splits:
                words += ["--split", split]
            command = shlex.join([*map(str, words), "--overwrite"])
            logger.info(f"{self.exported} To check them by eye:\n  {command}")


def _write_lines(rows: Iterable[GeneratedRow], file: TextIO) -> None:
    file.writelines(f"{json.dumps(row.to_dict())}\n" for row in rows)


def _write_refer(rows: Iterable[GeneratedRow], file: TextIO) -> None:
    """What the evaluation notebook of lichengunc/refer loads."""
    file.write('{"predictions": [')
    for index, row in enumerate(rows):
        item = json.dumps({"ref_id": row.ref_id, "sent": row.expression or ""})
        file.write(f"{',' if index else ''}\n{item}")
    file.write("\n]}\n")
