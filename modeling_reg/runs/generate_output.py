"""Where the rows of `refexp generate` go, and any export of them."""

import logging
import shlex
from collections.abc import Iterable
from pathlib import Path

from dataset_scripts.images.finder import IMAGE_SUFFIXES
from dataset_scripts.store.atomic import atomic_file
from dataset_scripts.store.outputs import refuse_existing, refuse_inputs
from modeling_reg.model.errors import InputError
from modeling_reg.review.decisions import Decisions
from modeling_reg.review.export import Exporter, NothingToExport
from modeling_reg.review.formats import FORMATS, Export, check_coordinates
from modeling_reg.review.rows import SUFFIX, Rows
from modeling_reg.runs.generated_rows import Row, write_lines, write_refer
from modeling_reg.runs.options import Inputs

logger = logging.getLogger(__name__)

_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx", ".gz", ".zip", *IMAGE_SUFFIXES)


class Output:
    """An export has the rows beside it, since a review needs them."""

    def __init__(self, path: Path, form: str, coordinates: str | None, overwrite: bool) -> None:
        check_coordinates(form, coordinates)
        self.path, self.rows, self.form, self.overwrite = path, path, form, overwrite
        self.exporter, self.exported = None, ""
        self.failure: NothingToExport | None = None
        if form in FORMATS:
            self.exporter = Exporter(Export(form, path, coordinates), overwrite)
            self.rows = path.with_name(path.name + SUFFIX)

    @property
    def folders(self) -> list[Path]:
        """Those that may come to hold pictures."""
        return [self.path, self.exporter.copies] if self.exporter else []

    def check(self, inputs: Inputs = ()) -> None:
        if self.exporter:
            refuse_inputs(self.path, inputs)
            self.exporter.check()
            Decisions(self.rows)
        if not self.rows.is_dir():
            refuse_inputs(self.rows, inputs)
        if self.rows.suffix.lower() in _OTHER_FORMATS:
            raise InputError(
                f"--output {self.rows}: the file holds JSON. End its name in .jsonl or .json."
            )
        refuse_existing(self.rows, self.overwrite)

    def write(self, rows: Iterable[Row]) -> None:
        """The rows are kept even where there is nothing to export: they say why."""
        self.check()  # something may have been put there meanwhile
        with atomic_file(self.rows) as scratch:
            with scratch.open("w", encoding="utf-8", newline="\n") as file:
                (write_refer if self.form == "refer" else write_lines)(rows, file)
            if self.exporter:
                try:
                    written = Rows(self.rows, content=scratch)
                    self.exported = self.exporter.write(written, Decisions(self.rows))
                except NothingToExport as error:
                    self.failure = error

    def conclude(self) -> None:
        if self.failure:
            stale = f" {self.path} is still the earlier one." * self.path.exists()
            raise InputError(f"{self.failure}{stale}")
        if self.exporter:
            words = ["refexp", "review", self.rows, "--format", self.form, "--output", self.path]
            if coordinates := self.exporter.export.coordinates:
                words += ["--coordinates", coordinates]
            command = shlex.join([*map(str, words), "--overwrite"])
            logger.info(f"{self.exported} To check them by eye:\n  {command}")
