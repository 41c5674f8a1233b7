"""What a person decided of each expression, in a file beside the rows, which stay as they are.

A decision belongs to a picture's pixels, a box and the model's words. So it outlasts new ids, names
and folders, and never passes to another picture.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from dataset_scripts.readers.reviews import note_review, review_files
from modeling_reg.core.boxes import Box
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.outputs import atomic_file
from modeling_reg.labelling.review.pictures import PictureFinder
from modeling_reg.labelling.rows import GeneratedRow, RowsFile, is_same_box, plain_words

FORMAT_VERSION = 2

State = Literal["open", "kept", "dropped"]


class Decision(BaseModel):
    state: State
    text: str


class _Saved(Decision):
    bbox: Box
    written: str

    def is_about(self, box: Box, written: str) -> bool:
        return is_same_box(self.bbox, box) and plain_words(self.written) == plain_words(written)


class _File(BaseModel):
    format_version: int = FORMAT_VERSION
    pictures: dict[str, list[_Saved]] = {}  # by `pixel_digest`
    pixel_digests: dict[str, str] = {}  # by `picture_key`, for rows that record none
    # Format 1's, by `_format_1_key` and a place among the row's texts, until they are migrated.
    unplaced: dict[str, dict[int, Decision]] = Field(default={}, alias="decisions")

    def put(self, picture: str, saved: _Saved) -> None:
        about = saved.bbox, saved.written
        others = [other for other in self.pictures.pop(picture, []) if not other.is_about(*about)]
        is_untouched = (saved.state, saved.text) == ("open", saved.written)
        if decisions := others + [saved] * (not is_untouched):
            self.pictures[picture] = decisions


class Entry(NamedTuple):
    """One expression as it stands. A box without any has an empty one, for a person to write."""

    text: str
    state: State
    written: str  # by the model
    sureness: float | None

    @property
    def is_untouched(self) -> bool:
        return self.state == "open" and self.text == self.written


class Decisions:
    """Several processes may hold one review, since each reads it again before it writes."""

    def __init__(self, rows: RowsFile, pictures: PictureFinder | None = None) -> None:
        self.rows, self.pictures, self.version = rows, pictures or PictureFinder(rows.path), ""
        self.unplaced_rows: list[
            GeneratedRow
        ] = []  # those with decisions whose picture was not found
        self.path, *self._beside_links = review_files(rows.path)
        if self.path.exists():
            note_review(rows.content, self.path)
        self.refresh()

    def refresh(self) -> None:
        files = [file for file in (*self._beside_links, self.path) if file.exists()]
        contents = {file: file.read_bytes() for file in files}
        if (version := digest(*contents.values())) == self.version:
            return
        saved, self.unplaced_rows = _File(), []
        for file, content in contents.items():
            other = _parsed(file, content)
            saved.pixel_digests |= other.pixel_digests
            self._migrate_format_1(other, saved)
            for picture, decisions in other.pictures.items():
                for decision in decisions:
                    saved.put(picture, decision)
        self._saved, self.version = saved, version

    def _migrate_format_1(self, other: _File, saved: _File) -> None:
        """Format 1 names a row by its file name and ids, so only its own rows can place a decision.
        One whose picture is away stays `unplaced`, for a later loading.
        """
        for row in self.rows if other.unplaced else ():
            decisions = other.unplaced.get(key := _format_1_key(row))
            if not decisions or (row.pixel_digest and other.format_version > 1):
                continue
            try:
                picture = self._pin(saved, row)
            except InputError:
                self.unplaced_rows.append(row)
                continue
            for place, (written, _) in enumerate(row.texts):
                if decision := decisions.get(place):
                    saved.put(picture, _Saved(**vars(decision), bbox=row.bbox, written=written))
            del other.unplaced[key]
        saved.unplaced |= other.unplaced

    def _pin(self, saved: _File, row: GeneratedRow) -> str:
        """The `pixel_digest` of its picture, which the review remembers if the row does not."""
        if known := row.pixel_digest or saved.pixel_digests.get(row.picture_key):
            return known
        return saved.pixel_digests.setdefault(row.picture_key, self.pictures.find(row).pixel_digest)

    def pinned(self, row: GeneratedRow) -> GeneratedRow:
        """With the content that its picture had in the review, if the row records none."""
        known = not row.pixel_digest and self._saved.pixel_digests.get(row.picture_key)
        return row.model_copy(update={"pixel_digest": known}) if known else row

    def entries(self, row: GeneratedRow) -> list[Entry]:
        saved, entries = self._saved.pictures.get(self.pinned(row).pixel_digest or "", []), []
        for written, sureness in row.texts:
            matching = ((d.text, d.state) for d in saved if d.is_about(row.bbox, written))
            entries.append(Entry(*next(matching, (written, "open")), written, sureness))
        return entries

    def count(self) -> int:
        return sum(map(len, (*self._saved.pictures.values(), *self._saved.unplaced.values())))

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Within it the decisions are the latest, and nobody else's change. Then they are saved."""
        with FileLock(self.path.with_name(f".{self.path.name}.lock")):
            self.refresh()
            self.version = ""  # after a failure, all is read again
            try:
                yield
                if not self.path.exists():
                    note_review(self.rows.content, self.path)
                self.version = digest(self.copy_to(self.path))
                for file in self._beside_links:
                    file.unlink(missing_ok=True)
            finally:
                if not self.version:
                    with suppress(InputError, OSError):
                        self.refresh()

    def decide(self, row: GeneratedRow, written: str, decision: Decision) -> None:
        """Within `changing`."""
        saved = _Saved(state=decision.state, text=decision.text, bbox=row.bbox, written=written)
        self._saved.put(self._pin(self._saved, row), saved)

    def save(self) -> None:
        """In the current format, if there is anything to save."""
        if self.count():
            with self.changing():
                pass

    def copy_to(self, path: Path) -> bytes:
        content = self._saved.model_dump_json(by_alias=True).encode()
        with atomic_file(path) as scratch:
            scratch.write_bytes(content)
        return content


def is_format_1(path: Path) -> bool:
    """Whether the file has decisions that only their rows can explain."""
    saved = _parsed(path, path.read_bytes()) if path.exists() else _File()
    return saved.format_version == 1 and bool(saved.unplaced)


def _parsed(path: Path, content: bytes) -> _File:
    try:
        saved = _File.model_validate_json(content)
    except ValidationError:
        raise InputError(
            f"{path} is damaged, or of a newer release. Restore it, or move it away to start the "
            "review again."
        ) from None
    if saved.format_version > FORMAT_VERSION:
        raise InputError(f"A newer release wrote {path}. Upgrade refexp-partitions.")
    return saved


def _format_1_key(row: GeneratedRow) -> str:
    box, texts = (
        [round(value, 3) for value in row.bbox],
        [text for text, _ in row.rated_expressions],
    )
    return digest(Path(row.image).name, row.split, row.image_id, row.ref_id, box, texts)
