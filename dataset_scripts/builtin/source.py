"""The sources that need no files of the user's: `scenes`, `scenes:N` and `examples`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dataset_scripts.records import Record, Source
from modeling_reg.model.errors import InputError

_COPIED = ("ref_id", "image_id", "ann_id", "width", "height", "sentences", "category", "objects")


def is_built_in(text: str) -> bool:
    return text in ("scenes", "examples") or text.startswith("scenes:")


def built_in_source(text: str) -> Source:
    return _examples() if text == "examples" else _scenes(text)


def _record(name: str, split: str | None, row: Mapping[str, Any]) -> Record:
    return Record(
        f"{name}, ref_id {row['ref_id']}",
        split,
        box=[float(value) for value in row["bbox"]],
        box_format="xywh",
        image_bytes=row["image"]["bytes"],
        **{column: row[column] for column in _COPIED},
    )


def _scenes(text: str) -> Source:
    from dataset_scripts.builtin import scenes

    size = text.partition(":")[2]
    if ":" in text and not (size.isdecimal() and int(size) > 0):
        raise InputError(f"--data {text}: give the number of training pictures, as in scenes:500.")

    def read() -> Iterator[Record]:
        for split in scenes.SPLITS:
            for row in scenes.scene_referents(split, int(size) if size else None):
                yield _record("scenes", split, row)

    return Source("scenes", [Path(scenes.__file__)], read, variant=size, fixed_format=True)


def _examples() -> Source:
    from dataset_scripts.builtin.examples import EXAMPLES, example_referents

    def read() -> Iterator[Record]:
        return (_record("examples", None, row) for row in example_referents())

    files = [example.path for example in EXAMPLES.values()]
    return Source("examples", files, read, fixed_format=True)
