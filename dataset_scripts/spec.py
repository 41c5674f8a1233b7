"""The data options. Needs no `datasets`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from dataset_scripts.boxes import parse_format
from dataset_scripts.readers.named_columns import naming_columns, parse_columns
from dataset_scripts.readers.partitions import SHORTHANDS, named, option_texts, parts_of_options
from dataset_scripts.readers.questions import question_of
from dataset_scripts.readers.text import text_encoding
from dataset_scripts.records import Query
from dataset_scripts.wanted import DefaultSplits, WantedSplits, check_source
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.options import Option, check_options

DATA = "Data"
ASKING = ("question", "partitions")  # the options that commands for boxes alone go without
SOURCES = "A folder, table, zip, Hub id (also as id@revision) or 'scenes'."

Images = Annotated[Path | None, Option("Folder or zip that holds the images.", panel=DATA)]
SplitBy = Annotated[str | None, Option("unc, google or umd (official layout).", panel=DATA)]
BoxFormat = Annotated[
    str | None,
    Option("xywh, xyxy, cxcywh or yxyx; add -norm, -percent or -1000 unless pixels.", panel=DATA),
]
SkipBad = Annotated[bool, Option("List bad rows and leave them out.", panel=DATA)]
Limit = Annotated[int | None, Option("Only the first N of each split.", panel=DATA, low=1)]
TextEncoding = Annotated[
    str | None, Option("The text files' encoding, e.g. cp1252. Default: UTF-8.", panel=DATA)
]
AllObjects = Annotated[
    bool,
    Option("Take a table's other rows for an image as its other objects.", panel=DATA),
]


@dataclass(frozen=True)
class DataSpec:
    source: Annotated[str, Option(SOURCES, "--data", DATA)]
    name: Annotated[str | None, Option("Dataset within the source, e.g. refcoco+.", panel=DATA)] = (
        None
    )
    splits: Annotated[
        tuple[str, ...], Option("Repeatable. Default: the test splits, else val.", "--split", DATA)
    ] = ()
    images: Images = None
    split_by: SplitBy = None
    box_format: BoxFormat = None
    skip_bad: SkipBad = False
    limit: Limit = None
    encoding: TextEncoding = None
    all_objects: AllObjects = False
    streaming: Annotated[
        bool, Option("With --limit: fetch only those rows of a dataset on the Hub.", panel=DATA)
    ] = False
    question: Annotated[
        str | None, Option("Ask this of every row or photograph; no box is needed.", panel=DATA)
    ] = None
    partitions: Annotated[
        tuple[str, ...],
        Option(
            "Of every row, and repeatable: NAME=x,y,w,h, NAME=mask.png, NAME=text:WORDS, "
            f"{SHORTHANDS}.",
            "--partition",
            DATA,
            metavar="NAME=WHAT",
        ),
    ] = ()

    columns: Annotated[
        tuple[str, ...],
        Option(
            "Repeatable: a table's own column for image, box, sentence or category.",
            "--column",
            DATA,
            metavar="ROLE=NAME",
        ),
    ] = ()

    def __post_init__(self) -> None:
        if isinstance(self.columns, Mapping):
            object.__setattr__(self, "columns", [f"{k}={v}" for k, v in self.columns.items()])
        object.__setattr__(self, "partitions", option_texts(self.partitions))
        check_options(self)
        self.asked()
        parse_columns(self.columns)
        if self.box_format:
            parse_format(self.box_format)
        if self.streaming and not self.limit:
            raise InputError("--streaming fetches the first rows. Say how many with --limit.")

    def check_exists(self) -> None:
        """For a command that will read it. Other specs name data that is yet to be fetched."""
        check_source(self.source)
        existing_images_path(self.images)

    def asked(self) -> Query | None:
        """Boxes in options are in --box-format or else xywh, whatever the source's own are in."""
        if self.question is None and not self.partitions:
            return None
        if self.question is not None and not self.question.strip():
            raise InputError("--question has no words. Give a question, or leave it out.")
        parts = parts_of_options(self.partitions)
        for _, fields in named(parts):
            if "box" in fields:
                fields["format"] = parse_format(self.box_format or "xywh")
        return Query(question_of(self.question), parts)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Within the block, files are read in its encoding and with its columns."""
        with text_encoding(self.encoding), naming_columns(self.columns):
            yield

    def wanted(self, default: DefaultSplits) -> WantedSplits:
        return WantedSplits(self.splits, default, self.limit if self.streaming else None)


def existing_images_path(images: Path | None) -> Path | None:
    images = as_stored(images) if images else None
    if images is not None and not images.exists():
        raise InputError(f"--images {images}: there is no such folder or zip. Check the path.")
    return images
