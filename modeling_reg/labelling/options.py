"""The options of `--detect`, `--verify`, `--use-category`, `--blind` and an export.

Needs no torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from modeling_reg.checkpoints.names import BUNDLED_LISTENER, checked_model
from modeling_reg.core.errors import InputError
from modeling_reg.core.options import Option, check_options, refuse_without
from modeling_reg.decoding.settings import Decoding

DETECTION = "Detection"
DETECTOR = "facebook/detr-resnet-50"
OPEN_DETECTOR = "google/owlv2-base-patch16-ensemble"
MIN_SIZE = 80  # pixels: few smaller boxes keep an expression, and many are false detections
MOST_CLASSES, LONGEST_CLASS = 2000, 200

TRAINING = "Expressions for training"
BLIND = "Asking people"

# In the order of the checks. A box has the reason of the candidate that came furthest.
REASONS = {
    "no_kind": "no candidate names a kind of thing in words that can be checked",
    "unsure_of_kind": "the models are unsure what kind of thing it is",
    "not_true": "the listener finds no candidate true of it",
    "ambiguous": "every true candidate also fits another object",
    "shared": "another box of the picture got the same words",
}

# What a row's flags mean, beyond those that any description can have.
ROW_FLAGS = {
    "doubted_category": "The listener doubts the detector's class.",
    "in_training": "The model was trained on this picture.",
    "no_candidates": "The model finished no answer.",
    "no_category": "The box has no class in words.",
    "no_objects_known": "No other object of the picture is known.",
    "same_as_neighbour": "Another box got the same words.",
    "use_category": "The noun is the box's class.",
}

# A picture of this many pixels is resized by neither LLaMA-Factory nor Qwen's own trainer.
MIN_PIXELS, MAX_PIXELS = 12_544, 451_584

SUFFIXES = {"odvg": ".jsonl", "mdetr": ".json", "refcoco": "", "dataset": "", "chat": ".jsonl"}
FORMATS = tuple(SUFFIXES)
FORMATS_HELP = "odvg, mdetr (COCO with captions), refcoco, dataset (Hugging Face) or chat"

ReviewedOnly = Annotated[
    bool, Option("Export only what was kept in the review.", "--reviewed-only")
]
MovedImages = Annotated[
    str | None,
    Option("Folder, zip or dataset that holds the images, if they have moved.", "--images --data"),
]
ExportedSplits = Annotated[
    list[str] | None,
    Option("Repeatable: the splits to export. Default: train, or all for a folder.", "--split"),
]


@dataclass(frozen=True)
class DetectOptions:
    detect: Annotated[bool, Option("Find the boxes with a detector.", "--detect", DETECTION)] = (
        False
    )
    detector: Annotated[
        str | None,
        Option(
            "A Hub id or folder. Default: DETR, or OWLv2 for classes that COCO lacks.",
            "",
            DETECTION,
        ),
    ] = None
    threshold: Annotated[
        float | None,
        Option(
            "The least score of a detection. Default: chosen for each detector.",
            "--detect-threshold",
            DETECTION,
            0,
            1,
        ),
    ] = None
    classes: Annotated[
        tuple[str, ...],
        Option(
            "What to find, in any words. Repeatable. Default: all.", "--detect-class", DETECTION
        ),
    ] = ()
    min_size: Annotated[
        int | None,
        Option(
            f"Leave out boxes smaller than a square of this side. Default: {MIN_SIZE} pixels, or "
            "2% of a small picture.",
            "--detect-min-size",
            DETECTION,
            low=0,
        ),
    ] = None

    def __post_init__(self) -> None:
        check_options(self)
        refuse_without(self, "detect")
        if self.detector:
            checked_model(self.detector)
        names = [name for text in self.classes for name in text.split(",")]
        if len(names) > MOST_CLASSES or any(len(name) > LONGEST_CLASS for name in names):
            raise InputError(
                f"--detect-class takes {MOST_CLASSES:,} classes of {LONGEST_CLASS} characters at "
                "most. Give fewer or shorter ones, with commas between them."
            )
        if not all(any(map(str.isalnum, text)) for text in self.classes):
            raise InputError(
                "A --detect-class has no word. Name a kind of thing, such as starfish."
            )


@dataclass(frozen=True)
class VerifyOptions:
    use_category: Annotated[
        bool, Option("Name each box by its category in the data.", "--use-category", TRAINING)
    ] = False
    verify: Annotated[
        bool,
        Option(
            "Keep only what a listener finds true of the box and no other.", "--verify", TRAINING
        ),
    ] = False
    per_box: Annotated[
        int, Option("Keep up to N expressions that really differ.", "", TRAINING, 1, 100)
    ] = 1
    candidates: Annotated[
        int | None,
        Option(
            "Expressions to try for each box. Default: 20, or 5 from a server.",
            "",
            TRAINING,
            2,
            1000,
        ),
    ] = None
    threshold: Annotated[
        float, Option("The least sureness that is kept.", "--verify-threshold", TRAINING, 0, 1)
    ] = 0.6
    listener: Annotated[
        str, Option("A folder like bundled-listener.", "--verify-listener", TRAINING)
    ] = BUNDLED_LISTENER

    def __post_init__(self) -> None:
        check_options(self)
        refuse_without(self, "verify", "use_category")
        checked_model(self.listener)

    def count(self, is_served: bool = False) -> int:
        return self.candidates or (5 if is_served else 20)

    def decoding(self, asked: Decoding, is_served: bool = False) -> Decoding:
        if is_served and asked != Decoding():
            raise InputError("A server decodes by itself. Leave out --decoding and its options.")
        if self.verify and asked != Decoding():
            raise InputError(
                "--verify draws its candidates by beam search. Leave out --decoding and its "
                "options, and set their number with --candidates."
            )
        return Decoding("beam", self.count()) if self.verify and not is_served else asked


@dataclass(frozen=True)
class StudyOptions:
    blind: Annotated[
        bool,
        Option("People click the object, and see no box or system.", "--blind", BLIND),
    ] = False
    clicks: Annotated[Path, Option("Where each click is appended.", panel=BLIND)] = Path(
        "clicks.jsonl"
    )
    human: Annotated[
        bool, Option("Also show a sentence of the data's, as one more system.", "--human", BLIND)
    ] = False
    per_participant: Annotated[
        int, Option("The most referents that one person is shown.", panel=BLIND, low=1)
    ] = 100
    completion_code: Annotated[
        str | None, Option("Shown to whoever finishes, for a crowd platform.", panel=BLIND)
    ] = None
    seed: Annotated[
        int, Option("Decides who sees what, and in which order.", panel=BLIND, low=0)
    ] = 0

    def __post_init__(self) -> None:
        check_options(self)
        refuse_without(self, "blind")


@dataclass(frozen=True)
class TrainerOptions:
    """What suits an export to its trainer."""

    coordinates: Annotated[
        str | None,
        Option(
            "chat: write boxes as this model or family does, e.g. qwen2_vl. Default: xyxy-1000.",
            panel=TRAINING,
        ),
    ] = None
    max_pixels: Annotated[
        int | None,
        Option(
            "chat, for a model that counts in resized pixels: the trainer's limit on a picture. "
            f"Default: {MAX_PIXELS}.",
            panel=TRAINING,
            low=MIN_PIXELS,
        ),
    ] = None
    side_words: Annotated[
        bool,
        Option(
            "Allow 'left' and 'right'. Turn it off for a trainer that mirrors pictures.",
            "--side-words/--no-side-words",
            TRAINING,
        ),
    ] = True

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def most_pixels(self) -> int:
        return self.max_pixels or MAX_PIXELS

    def flags(self) -> list[str]:
        """As they were typed."""
        given = {"--coordinates": self.coordinates, "--max-pixels": self.max_pixels}
        words = [word for flag, value in given.items() if value for word in (flag, str(value))]
        return words + ["--no-side-words"] * (not self.side_words)

    def check_format(self, form: str | None) -> None:
        if (self.coordinates is not None or self.max_pixels) and form != "chat":
            flag = "--max-pixels" if self.max_pixels else "--coordinates"
            raise InputError(f"{flag} is for --format chat. Add that, or leave it out.")


@dataclass(frozen=True)
class ExportOptions:
    format: str
    output: Path
    trainer: TrainerOptions = field(default_factory=TrainerOptions)
    reviewed_only: bool = False
    splits: Sequence[str] = ()

    def __post_init__(self) -> None:
        suffix = self.output.suffix.lower()
        if self.is_folder and suffix in (".json", ".jsonl", ".parquet", ".p", ".zip", ".csv"):
            raise InputError(f"--format {self.format} is a folder. Give --output no {suffix}.")
        if not self.is_folder and suffix not in (".json", SUFFIXES[self.format]):
            raise InputError(f"--format {self.format}: end --output in {SUFFIXES[self.format]}.")
        self.trainer.check_format(self.format)

    @property
    def is_folder(self) -> bool:
        return not SUFFIXES[self.format]
