"""The data options that the commands share. Needs no `datasets`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from dataset_scripts.boxes import parse_format
from dataset_scripts.places import check_images_place, check_source
from dataset_scripts.splits import DefaultSplits, Wanted
from modeling_reg.core.errors import InputError
from modeling_reg.core.options import Option, check_options

DATA = "Data"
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
    str | None, Option("Of the text files, e.g. cp1252. Default: UTF-8.", panel=DATA)
]
AllObjects = Annotated[
    bool,
    Option("A table's rows are all that an image shows: each other's distractors.", panel=DATA),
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

    def __post_init__(self) -> None:
        check_options(self)
        if self.box_format:
            parse_format(self.box_format)
        if self.streaming and not self.limit:
            raise InputError("--streaming fetches the first rows. Say how many with --limit.")

    def check_places(self) -> None:
        """For a command that will read it. Other specs name data that is yet to be fetched."""
        check_source(self.source)
        check_images_place(self.images)

    def wanted(self, default: DefaultSplits) -> Wanted:
        return Wanted(self.splits, default, self.limit if self.streaming else None)
