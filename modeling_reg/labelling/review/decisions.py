"""What a person decided of each expression, in a file beside the rows, which stay as they are.

A decision belongs to a picture's pixels, a box and the model's words. So it outlasts new ids, names
and folders, and never passes to another picture.

The file is one JSON object. While a review is open, each change is appended to it as a further
one, behind a record separator as in RFC 7464, so that a decision costs the same however many there
are.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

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
_SEPARATOR = b"\x1e"

State = Literal["open", "kept", "dropped"]


class Decision(BaseModel):
    state: State
    text: str


class _Saved(Decision):
    bbox: Box
    written: str

    def is_about(self, box: Box, written: str) -> bool:
        return is_same_box(self.bbox, box) and plain_words(self.written) == plain_words(written)


class Correction(BaseModel):
    """Of a box itself, whatever is said of it."""

    category: str | None = None  # None leaves the row's
    removed: bool = False


class _SavedCorrection(Correction):
    bbox: Box


class _File(BaseModel):
    format_version: int = FORMAT_VERSION
    pictures: dict[str, list[_Saved]] = {}  # by `pixel_digest`
    boxes: dict[str, list[_SavedCorrection]] = {}  # likewise
    pixel_digests: dict[str, str] = {}  # by `picture_key`, for rows that record none
    # Format 1's, by `_format_1_key` and a place among the row's texts, until they are migrated.
    unplaced: dict[str, dict[int, Decision]] = Field(default={}, alias="decisions")

    def put(self, picture: str, saved: _Saved) -> None:
        about = saved.bbox, saved.written
        others = [other for other in self.pictures.pop(picture, []) if not other.is_about(*about)]
        is_untouched = (saved.state, saved.text) == ("open", saved.written)
        if decisions := others + [saved] * (not is_untouched):
            self.pictures[picture] = decisions

    def correct(self, picture: str, saved: _SavedCorrection) -> None:
        others = [
            box for box in self.boxes.pop(picture, []) if not is_same_box(box.bbox, saved.bbox)
        ]
        if corrections := others + [saved] * bool(saved.category or saved.removed):
            self.boxes[picture] = corrections

    def update(self, later: "_File") -> None:
        self.pixel_digests |= later.pixel_digests
        for picture, decisions in later.pictures.items():
            for decision in decisions:
                self.put(picture, decision)
        for picture, corrections in later.boxes.items():
            for correction in corrections:
                self.correct(picture, correction)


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
        self.rows, self.pictures = rows, pictures or PictureFinder(rows.path)
        self.version: object = None  # equal for as long as the files stay as they are
        self.unplaced_rows: list[GeneratedRow] = []  # with decisions, but no picture was found
        self.path, *self._beside_links = review_files(rows.path)
        if self.path.exists():
            note_review(rows.content, self.path)
        self.refresh()

    def _versions(self) -> dict[Path, tuple[int, int, int]]:
        files = {file: file.stat() for file in (*self._beside_links, self.path) if file.exists()}
        return {file: (stat.st_ino, stat.st_size, stat.st_mtime_ns) for file, stat in files.items()}

    def refresh(self) -> None:
        if (versions := self._versions()) == self.version:
            return
        saved, self.unplaced_rows = _File(), []
        for part in (part for file in versions for part in _parts(file)):
            saved.pixel_digests |= part.pixel_digests
            self._migrate_format_1(part, saved)
            saved.update(part)
        self._saved, self.version = saved, versions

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

    def correction(self, row: GeneratedRow) -> Correction:
        saved = self._saved.boxes.get(self.pinned(row).pixel_digest or "", [])
        matching = (box for box in saved if is_same_box(box.bbox, row.bbox))
        return next((Correction(**vars(box)) for box in matching), Correction())

    def corrected(self, row: GeneratedRow) -> GeneratedRow:
        """With the class that a person gave it, which no listener doubts."""
        if not (category := self.correction(row).category):
            return row
        flags = [flag for flag in row.flags if flag != "doubted_category"]
        return row.model_copy(update={"category": category, "flags": flags, "reason": None})

    def count(self) -> int:
        tables: Any = self._saved.pictures, self._saved.boxes, self._saved.unplaced
        return sum(len(decisions) for table in tables for decisions in table.values())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Within it the decisions are the latest, and nobody else's change."""
        with FileLock(self.path.with_name(f".{self.path.name}.lock")):
            self.refresh()
            yield

    def decide(
        self, row: GeneratedRow, decided: Sequence[Decision], correction: Correction
    ) -> None:
        """Within `locked`. `decided` has one for each of the row's texts."""
        picture = self.pinned(row).pixel_digest or self.pictures.find(row).pixel_digest
        decisions = [
            _Saved(**vars(decision), bbox=row.bbox, written=written)
            for decision, (written, _) in zip(decided, row.texts, strict=True)
        ]
        change = _File(
            pictures={picture: decisions},
            boxes={picture: [_SavedCorrection(**vars(correction), bbox=row.bbox)]},
            pixel_digests={} if row.pixel_digest else {row.picture_key: picture},
        )
        if [*self._versions()] != [self.path]:
            self._rewrite()
        self.version = None  # after a failure, all is read again
        with self.path.open("ab") as file:
            file.write(_SEPARATOR + change.model_dump_json(by_alias=True).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self._saved.update(change)
        self.version = self._versions()

    def save(self) -> None:
        """As one object in the current format, if there is anything to save."""
        if self.count() or (self.path.exists() and _SEPARATOR in self.path.read_bytes()):
            with self.locked():
                self._rewrite()

    def _rewrite(self) -> None:
        if not self.path.exists():
            note_review(self.rows.content, self.path)
        self.copy_to(self.path)
        for file in self._beside_links:
            file.unlink(missing_ok=True)
        self.version = self._versions()

    def copy_to(self, path: Path) -> None:
        with atomic_file(path) as scratch:
            scratch.write_bytes(self._saved.model_dump_json(by_alias=True).encode())


def is_format_1(path: Path) -> bool:
    """Whether the file has decisions that only their rows can explain."""
    saved = _parts(path)[0] if path.exists() else _File()
    return saved.format_version == 1 and bool(saved.unplaced)


def _parts(path: Path) -> list[_File]:
    """A change without its line's end was cut short, and was never reported as saved."""
    first, *changes = path.read_bytes().split(_SEPARATOR)
    return [_parsed(path, part) for part in (first, *(c for c in changes if c.endswith(b"\n")))]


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
