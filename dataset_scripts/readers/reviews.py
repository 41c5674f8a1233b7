"""Where the review of `refexp generate`'s rows lies. `labelling/review` reads and writes it.
This lies below that, since `load_referents` must refuse rows that a review has changed.

A hard link, a copy or a new name does not lead to it. So the cache notes, by the rows' content,
the review's place for each file that was generated or reviewed.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from modeling_reg.core.cache import cache_folder
from modeling_reg.core.errors import InputError
from modeling_reg.core.outputs import beside

REVIEW = ".review.json"
ROWS = ".rows.jsonl"  # of the rows that lie beside an export


def review_files(rows: Path) -> list[Path]:
    """The first is the review. Any others lie beside further names of these rows."""
    real = rows.resolve()
    names = real, rows.absolute().parent.resolve() / rows.name
    files = [beside(name, REVIEW).resolve() for name in names]
    noted = _noted(real) if real.is_file() else []
    if real.is_file() and real.stat().st_nlink > 1:
        near = (*noted, *sorted(real.parent.glob(f"*{REVIEW}")))
        linked = (file for file in near if file.exists() and rows_of(file).exists())
        files = [file.resolve() for file in linked if rows_of(file).samefile(real)] + files
    files = _in_both_forms(files)
    if files[0] in noted or any(map(Path.exists, files)):
        return files
    elsewhere = (file for file in _in_both_forms(noted) if not _has_other_pictures(real, file))
    if lost := next(filter(_has_decisions, elsewhere), None):
        raise InputError(
            f"{rows} has no review beside it, but the same rows were reviewed in {lost}. Copy that "
            f"to {files[0]}. To go without its decisions, write {{}} into that new file instead."
        )
    return files


def note_review(rows: Path, review: Path) -> None:
    """That rows with this content have their review there, or will if they get one."""
    with suppress(OSError):
        if review not in _noted(rows):
            (note := _note(rows)).parent.mkdir(parents=True, exist_ok=True)
            with note.open("ab") as file:
                file.write(os.fsencode(review) + b"\0")


def refuse_reviewed(rows: Path) -> None:
    """Call before their expressions are taken for a dataset's sentences."""
    if review := next(filter(_has_decisions, review_files(rows)), None):
        raise InputError(
            f"{rows} holds the expressions as they were before the review in {review}. Apply it "
            f"with `refexp export {rows} --format dataset --output FOLDER`, and give that folder."
        )


def rows_of(review: Path) -> Path:
    return Path(str(review).removesuffix(REVIEW))


def _in_both_forms(reviews: list[Path]) -> list[Path]:
    """The rows of one --output are OUTPUT or OUTPUT.rows.jsonl, as --format has it."""
    outputs = (str(rows_of(review)).removesuffix(ROWS) for review in reviews)
    others = (Path(output + form + REVIEW) for output in outputs for form in ("", ROWS))
    return list(dict.fromkeys((*reviews, *(file.resolve() for file in others))))


def _has_other_pictures(rows: Path, review: Path) -> bool:
    """Relative names make the same bytes other rows, in a folder that has pictures of its own."""
    with suppress(OSError, ValueError, KeyError, TypeError), rows.open("rb") as lines:
        image = json.loads(lines.readline())["image"]
        return (rows.parent / image).resolve(strict=True) != (review.parent / image).resolve()
    return False


def _has_decisions(review: Path) -> bool:
    """One that cannot be read may have some."""
    with suppress(OSError, ValueError, AttributeError):
        saved = json.loads(review.read_bytes())
        return any(map(saved.get, ("pictures", "boxes", "decisions")))
    return os.path.exists(review)  # noqa: PTH110 (its folder may be closed to this user)


def _note(rows: Path) -> Path:
    with rows.open("rb") as file:
        return cache_folder("reviews") / hashlib.file_digest(file, "sha256").hexdigest()


def _noted(rows: Path) -> list[Path]:
    with suppress(OSError):
        return [Path(os.fsdecode(name)) for name in _note(rows).read_bytes().split(b"\0")[:-1]]
    return []
