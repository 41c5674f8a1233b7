"""The rows of `refexp generate`: their one definition, and reading them back. Needs no torch."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from dataset_scripts.readers.reviews import ROWS
from dataset_scripts.readers.text import open_text
from dataset_scripts.schema import UNSPLIT
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.outputs import beside

_Side = Annotated[int, Field(gt=0)]
_SAME_BOX = 0.5  # pixels; a detector's last digits depend on the device


def plain_words(text: str) -> str:
    """Equal for expressions that differ only in case, punctuation and spaces."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(sign for sign in folded if unicodedata.category(sign)[0] not in "PZC")


def is_same_box(box: Sequence[float], other: Sequence[float]) -> bool:
    return all(abs(a - b) < _SAME_BOX for a, b in zip(box, other, strict=True))


def is_held_out(split: str) -> bool:
    return split != UNSPLIT and not split.lower().startswith("train")


class GeneratedRow(BaseModel):
    """One line of JSON for each box, in the data's order. A key that does not apply is left out.

    Keys:
        dataset, split, ref_id, image_id, ann_id: Which referent.
        image, width, height, bbox, category, segmentation: As in the data, with the box as x, y,
            width and height in pixels.
        source, unpacked_image: Where a dataset embeds its images: the dataset, and the image's
            place in the cache.
        file_digest, pixel_digest: Hashes of the image's file and pixels, by which a review and an
            export recognise it.
        default_split: It is of a held-out split that `--split` did not name.
        also_in: For a training row, the held-out splits that have its image too.
        question, partitions, images: Where the data has them. `bbox` may then be null.
        expression: What the model said. Under `--verify` it is null if nothing was kept.
        log_prob, confidence: The expression's log-probability, and the geometric mean of its words'
            probabilities. Use `confidence` to rank rows; it is not the chance that one is right.
            Both are null from a server.
        flags: Reasons for caution, by name.
        expressions, sureness, reason, verifier: With `--verify`: all expressions that were kept,
            how sure each is, why there is none, and the listener's name.
        listener_candidates, listener_probability, listener_correct: With `--listener`: how many
            boxes it chose from, its probability for this one, and whether it picked it.
        detector, detector_score: The detector that found the box, and its score.
        model, prompt_name, precision: What wrote it. A row without `precision` is from float32.
        model_fingerprint: A hash of the model's configuration and weights.
        speaker_fingerprint: A hash of all that shapes its output, such as the tokeniser, prompt and
            precision.
        rerank_fingerprint: That of the listener that chose the words.

    Further flags:
        same_as_neighbour: Another box of the image got the same words, so they single out neither.
        in_training: The model was trained on this image.
        use_category, no_category, doubted_category: Under `--use-category`: the noun is the box's
            category; it has none in words; or the listener doubts the detector's.
        no_objects_known, no_candidates: Under `--verify`: the data lists no other object in the
            image; or every answer was cut off.
        own_listener, listener_unknown_words: The listener is the model that chose the words; or it
            does not know one of them.
    """

    # A default stands for a key that does not apply, or that an earlier release did not write.
    dataset: str | None = None
    split: str = UNSPLIT
    ref_id: Any
    image_id: Any
    ann_id: Any
    image: str
    unpacked_image: str | None = None
    source: str | None = None
    width: _Side | None = None
    height: _Side | None = None
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    category: str | None = None
    segmentation: list[Any] | dict[str, Any] | None = None
    detector_score: FiniteFloat | None = None
    file_digest: str | None = None
    pixel_digest: str | None = None
    default_split: bool = False
    also_in: list[str] = []
    # What was said of it.
    expression: str | None
    log_prob: float | None = None
    confidence: FiniteFloat | None = None
    flags: list[str] = []
    listener_candidates: int | None = None
    listener_probability: float | None = None
    listener_correct: bool | None = None
    expressions: list[str] | None = None
    sureness: list[FiniteFloat] | None = None
    reason: str | None = None
    # The models.
    model: str = "a model"
    model_fingerprint: str
    speaker_fingerprint: str | None = None
    prompt_name: str | None = None
    precision: str = "float32"
    rerank_fingerprint: str | None = None
    verifier: str | None = None
    detector: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def changed(self, **changes: Any) -> Self:
        """Unlike `model_copy`, it refuses a key that a row does not have."""
        return self.model_validate(self.to_dict() | changes, extra="forbid")

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.width, self.height) if self.width and self.height else None

    @property
    def believed_category(self) -> str | None:
        """None for a detector's class that the listener doubts."""
        is_unsure = self.detector is not None and self.reason == "unsure_of_kind"
        return None if is_unsure or "doubted_category" in self.flags else self.category

    @property
    def picture_key(self) -> str:
        """Equal for the rows that name one picture."""
        return digest(self.image, self.image_id, self.file_digest)

    @property
    def rated_expressions(self) -> list[tuple[str, float]]:
        """Each expression, and how sure it is."""
        if self.expressions is None or self.sureness is None:
            return [(self.expression, self.confidence or 0)] if self.expression else []
        return list(zip(self.expressions, self.sureness, strict=True))

    @property
    def texts(self) -> Sequence[tuple[str, float | None]]:
        """A box without an expression has an empty one, for a person to write."""
        return self.rated_expressions or [("", None)]


class ItemRow(GeneratedRow):
    """A row as it is written, which may answer a question. Reviews and exports take no such row."""

    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None  # type: ignore[assignment]
    question: str | None = None
    partitions: str | None = None
    images: list[str] | None = None


def _migrated(row: GeneratedRow) -> GeneratedRow:
    """Releases up to bac094a wrote no digests, but the cache names an image's folder by one."""
    if row.unpacked_image and not row.file_digest:
        row.file_digest = PureWindowsPath(row.unpacked_image).parent.name
    return row


class RowsFile:
    def __init__(self, path: Path, content: Path | None = None) -> None:
        """`content` holds the rows while `path` does not yet."""
        self.path = as_stored(path)
        self.content = content or self.path
        if not self.content.is_file():
            raise InputError(f"There is no file {path}. {self._remedy()}")

    def __iter__(self) -> Iterator[GeneratedRow]:
        with open_text(self.content) as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    yield self._row(line, f"{self.path}, line {number}")

    def _row(self, line: str, where: str) -> GeneratedRow:
        try:
            row = ItemRow.model_validate_json(line)
        except ValidationError as error:
            first = error.errors()[0]
            fault = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
            raise InputError(f"{where} is no row of generate ({fault}). {self._remedy()}") from None
        if row.bbox is None or row.question or row.partitions:
            raise InputError(
                f"{where} has a question or partitions, or no box. Reviews and exports are for "
                "boxes and their descriptions."
            )
        listed, sureness = row.expressions or [], row.sureness or []
        if row.expressions is not None and (
            len(listed) != len(sureness) or listed[:1] != [row.expression] * bool(row.expression)
        ):
            raise InputError(
                f"{where}: `expression`, `expressions` and `sureness` disagree. Restore them, and "
                "edit expressions with `refexp review`."
            )
        return _migrated(row)

    def _remedy(self) -> str:
        rows = beside(self.path, ROWS)
        return f"Give {rows if rows.is_file() else 'the JSON Lines that refexp generate wrote'}."
