"""The sources that need no files of the user's: `scenes[:pairs][:N]` and `examples`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dataset_scripts.records import Record, Source
from modeling_reg.core.errors import InputError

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
    from dataset_scripts.builtin import pairs, scenes

    variant = text.partition(":")[2]
    of_pairs = variant.partition(":")[0] == "pairs"
    _, is_sized, size = (variant if of_pairs else text).partition(":")
    if is_sized and not (size.isdecimal() and int(size) > 0):
        raise InputError(
            f"--data {text}: give the number of training pictures, as in scenes:500 or "
            "scenes:pairs:500."
        )
    name, referents = (
        ("pairs", pairs.pair_referents) if of_pairs else ("scenes", scenes.scene_referents)
    )

    def read() -> Iterator[Record]:
        for split in scenes.SPLITS:
            for row in referents(split, int(size) if size else None):
                yield _record(name, split, row)

    files = [Path(scenes.__file__), Path(pairs.__file__)]
    return Source(name, files, read, variant=variant, fixed_format=True)


def _examples() -> Source:
    from dataset_scripts.builtin.examples import EXAMPLES, example_referents

    def read() -> Iterator[Record]:
        return (_record("examples", None, row) for row in example_referents())

    files = [example.path for example in EXAMPLES.values()]
    return Source("examples", files, read, fixed_format=True)
