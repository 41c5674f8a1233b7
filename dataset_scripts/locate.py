"""From what the user typed after --data to one recognised source."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from dataset_scripts.coco import coco_kind, read_instances
from dataset_scripts.columns import table_records
from dataset_scripts.official import REFS, official_folder, official_zip, zipped_datasets
from dataset_scripts.records import BENCHMARKS, Record, Source, dataset_name, file_stem
from dataset_scripts.tables import table_kind
from modeling_reg.model.inputs import InputError

T = TypeVar("T")


def locate(text: str, name: str | None, split_by: str | None) -> Source:
    path = Path(text).expanduser().resolve()
    if re.fullmatch(r"scenes(:.*)?", text):
        return _scenes(text)
    if path.is_dir():
        found = {
            dataset_name(p.parent.name): p.parent for p in [*path.glob("*.p"), *path.glob("*/*.p")]
        }
        found |= {file_stem(p): p for p in path.glob("*.jsonl*")}
        name, path = choose(found, name, text)
    if path.is_dir():
        return official_folder(path, name, split_by)
    name = file_stem(path)
    source = Source(name, [path], lambda: table_records(path, source.warn))
    return source


def choose(found: Mapping[str, T], name: str | None, place: str) -> tuple[str, T]:
    if name in found:
        return name, found[name]
    if len(found) == 1:
        return next(iter(found.items()))
    raise InputError(f"{place} holds {', '.join(sorted(found))}. Choose one with --name.")


def _scenes(text: str) -> Source:
    from dataset_scripts import scenes

    size = text.partition(":")[2]
    if ":" in text and not (size.isdecimal() and int(size) > 0):
        raise InputError(f"--data {text}: give the number of training pictures, as in scenes:500.")

    def read() -> Iterator[Record]:
        for split in scenes.SPLITS:
            for row in scenes.scene_referents(split, int(size) if size else None):
                picture = row.pop("image")["bytes"]
                box = [float(value) for value in row.pop("bbox")]
                kept = {key: row[key] for key in row if key in Record.__slots__ and key != "split"}
                where = f"scenes, ref_id {row['ref_id']}"
                yield Record(where, split, None, box, "xywh", image_bytes=picture, **kept)

    return Source("scenes", [Path(scenes.__file__)], read, variant=size, fixed_format=True)
