"""The forms of export, and their options. Needs no `datasets`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from modeling_reg.core.errors import InputError
from modeling_reg.core.options import Option

SUFFIXES = {"odvg": ".jsonl", "mdetr": ".json", "refcoco": "", "dataset": "", "chat": ".jsonl"}
FORMATS = tuple(SUFFIXES)
ABOUT = "odvg, mdetr (COCO with captions), refcoco, dataset (Hugging Face) or chat"

Coordinates = Annotated[
    str | None,
    Option("chat: write boxes as this model or family does, e.g. qwen2_vl. Default: xyxy-1000."),
]
ReviewedOnly = Annotated[
    bool, Option("Export only what was kept in the review.", "--reviewed-only")
]
MovedImages = Annotated[
    str | None,
    Option("Folder, zip or dataset that holds the images, if they have moved.", "--images --data"),
]
Splits = Annotated[
    list[str] | None,
    Option("Repeatable: the splits to export. Default: train, or all for a folder.", "--split"),
]


@dataclass(frozen=True)
class Export:
    format: str
    output: Path
    coordinates: str | None = None
    reviewed_only: bool = False
    splits: Sequence[str] = ()

    def __post_init__(self) -> None:
        suffix = self.output.suffix.lower()
        if self.is_folder and suffix in (".json", ".jsonl", ".parquet", ".p", ".zip", ".csv"):
            raise InputError(f"--format {self.format} is a folder. Give --output no {suffix}.")
        if not self.is_folder and suffix not in (".json", SUFFIXES[self.format]):
            raise InputError(f"--format {self.format}: end --output in {SUFFIXES[self.format]}.")
        check_coordinates(self.format, self.coordinates)

    @property
    def is_folder(self) -> bool:
        return not SUFFIXES[self.format]


def check_coordinates(form: str | None, coordinates: str | None) -> None:
    if coordinates is not None and form != "chat":
        raise InputError("--coordinates is for --format chat. Add that, or leave it out.")
