"""Selections to a folder of Parquet shards and a card, which `datasets` and the Hub read alone."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import DatasetCardData
from tqdm import tqdm

from dataset_scripts.readers.cards import CARD, FORMAT_VERSION, MANIFEST, read_manifest
from dataset_scripts.schema import BENCHMARKS, EXTRA_FEATURES, UNSPLIT
from dataset_scripts.sources import Selection
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import read_image_bytes
from modeling_reg.core.image_metadata import for_any_reader

SHARD = re.compile(r"data/[^/]+/(\w+)-\d{5}-of-\d{5}\.parquet")  # within a prepared folder
SHARD_BYTES = 400 << 20
_GROUP_BYTES, GROUP_ROWS = 4 << 20, 1000  # a row group is what writer and reader hold in memory

_ABOUT = """
A row is a referent: one object in one image, with the sentences that refer to it.

| Column | Content |
|---|---|
| `ref_id`, `image_id`, `ann_id` | The referent, its image and its object |
| `image`, `width`, `height` | The picture, and its size when upright by its EXIF tag |
| `bbox` | x, y, width and height in pixels of the upright picture |
| `sentences` | The referring expressions |
| `category` | The object's class |
| `objects` | `ann_id`, `bbox` and `category` of the image's other objects, without crowds |
{extras}
What the source lacks is null or empty. Written by refexp-partitions.
"""
_EXTRAS = {
    "columns": "The source table's further columns, as JSON text of {title: value as text}",
    "segmentations": "`ann_id` and `segmentation` of the object and of its `objects`, where they "
    "have one: JSON text of COCO's polygons or run-length mask",
}
_CREDIT = """
## Credit

The expressions are the work of the annotators of RefCOCO and RefCOCO+ (Kazemzadeh et al. 2014;
Yu et al. 2016) and RefCOCOg (Mao et al. 2016). Images and boxes come from MS COCO (Lin et al.
2014). Each photograph keeps its own licence: check COCO's terms of use before publishing them.
"""


def write_prepared(selections: Sequence[Selection], folder: Path, credit: str = "") -> None:
    """Fill an empty folder. It holds no table and no card until all rows are written.

    `credit` is for sentences that a model wrote, and says which.
    """
    configs, entries, shards = [], {}, {}
    for selection in selections:
        name = re.sub(r"[^\w+ .-]", "_", selection.name)
        labels = {_split_label(split): split for split in selection.splits}
        if len(labels) < len(selection.splits) or name in entries:
            raise InputError(f"Names in {selection.name} differ only in punctuation. Rename one.")
        place = _place(name)
        (folder / place).mkdir(parents=True)
        files = []
        for label, split in labels.items():
            parts = _write_split(selection.splits[split], folder / place / label, f"{name} {split}")
            for number, part in enumerate(parts):
                shards[part] = part.with_name(f"{label}-{number:05d}-of-{len(parts):05d}.parquet")
            files.append({"split": label, "path": f"{place.as_posix()}/{label}-*.parquet"})
        # `datasets` caches a local folder by its card, so the card must change with the rows.
        content = digest(
            selection.fingerprint, selection.extras_fingerprint, _extra_features([selection])
        )
        description = f"Content {content}"
        configs.append({"config_name": name, "description": description, "data_files": files})
        entries[name] = {
            "splits": labels,
            "assigned_ids": list(selection.assigned_ids),
            "from_coco": selection.from_coco,
            "doubtful": selection.doubtful,
        } | ({"columns": list(selection.columns)} if selection.columns else {})
    for part, shard in shards.items():
        part.rename(shard)
    manifest = {"format_version": FORMAT_VERSION, "datasets": entries}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
    (folder / CARD).write_text(_card(selections, configs, credit), encoding="utf-8")


def prepared_files(folder: Path) -> Iterator[Path]:
    """What `write_prepared` put into a folder, and the notes that `hf download` adds to a copy."""
    if not (folder / MANIFEST).is_file():
        return
    yield from (folder / CARD, folder / MANIFEST, *folder.glob(".cache/huggingface/**/*"))
    try:
        labels = {folder / _place(name): e["splits"] for name, e in read_manifest(folder).items()}
    except InputError:  # a damaged folder is mended by preparing it again
        labels = None
    yield from labels or ()
    for file in folder.glob("data/*/*.parquet"):
        match = SHARD.fullmatch(file.relative_to(folder).as_posix())
        if match and (labels is None or match[1] in labels.get(file.parent, ())):
            yield file


def _extra_features(selections: Sequence[Selection]) -> list[str]:
    parts = [rows for selection in selections for rows in selection.splits.values()]
    return [name for name in EXTRA_FEATURES if any(name in rows.features for rows in parts)]


def _place(name: str) -> Path:
    return Path("data", re.sub(r"[^\w+-]", "_", name).strip("_") or "dataset")


def _split_label(split: str) -> str:
    """`datasets` reserves "all", and allows only word characters."""
    return "train" if split.lower() == UNSPLIT else re.sub(r"\W", "_", split)


def image_cell(data: bytes, path: str) -> dict[str, Any]:
    """What others may have of a picture: its pixels, and its name without its folder."""
    shared = for_any_reader(data, path)
    name = Path(path.partition("::")[0]).name
    return {"bytes": shared, "path": name if shared[:2] == data[:2] else f"{name}.png"}


def shard_writer(file: BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
    """With a dictionary this large, an image is stored once for all its referents."""
    return pq.ParquetWriter(
        file,
        schema,
        dictionary_pagesize_limit=2 * _GROUP_BYTES,
        write_statistics=False,
        write_page_index=True,
        write_page_checksum=True,
    )


def _row_groups(dataset: datasets.Dataset, schema: pa.Schema) -> Iterator[pa.Table]:
    rows: list[dict[str, Any]] = []
    size, path, image = 0, None, {}
    for batch in dataset.with_format("arrow").iter(16 if "segmentations" in schema.names else 256):
        for row in batch.to_pylist():
            if row["image"] is not None:
                if row["image"]["path"] != path:
                    path = row["image"]["path"]
                    image = image_cell(read_image_bytes(path), path)
                row["image"] = image
                size += len(image["bytes"])
            rows.append(row)
            size += 400 * len(row["objects"])  # as Python objects
            size += len(row.get("columns", ""))
            size += sum(len(entry["segmentation"]) for entry in row.get("segmentations", ()))
            if size >= _GROUP_BYTES or len(rows) == GROUP_ROWS:
                yield pa.Table.from_pylist(rows, schema)
                rows, size = [], 0
    if rows:
        yield pa.Table.from_pylist(rows, schema)


def _write_split(dataset: datasets.Dataset, start: Path, label: str) -> list[Path]:
    parts: list[Path] = []
    schema = datasets.Features({**dataset.features, "image": datasets.Image()}).arrow_schema
    groups = _row_groups(dataset, schema)
    group = next(groups, None)
    with tqdm(total=len(dataset), desc=f"Writing {label}", delay=2, disable=None) as progress:
        while group is not None:
            parts.append(start.with_name(f"{start.name}-{len(parts)}.part"))
            with parts[-1].open("wb") as file, shard_writer(file, schema) as writer:
                while group is not None:
                    writer.write_table(group)
                    progress.update(len(group))
                    group = next(groups, None)
                    if file.tell() >= SHARD_BYTES:
                        break
    return parts


def _card(selections: Sequence[Selection], configs: list[dict[str, Any]], credit: str) -> str:
    title = ", ".join(config["config_name"] for config in configs)
    header = DatasetCardData(
        pretty_name=title,
        task_categories=["image-to-text"],
        tags=["referring-expressions"],
        annotations_creators=["machine-generated"] if credit else None,
        configs=configs,
    )
    first, split = configs[0]["config_name"], configs[0]["data_files"][0]["split"]
    lines = [
        f"---\n{header.to_yaml()}\n---\n\n# {title}\n",
        *[f"{credit}\n"] * bool(credit),
        "```python\nfrom datasets import load_dataset\n",
        f'referents = load_dataset(folder_or_hub_id, "{first}", split="{split}")\n```\n',
        "| Name | Split | Referents | Images |\n|---|---|---|---|",
    ]
    for selection, config in zip(selections, configs, strict=True):
        for name, rows in selection.splits.items():
            images = "left out" if rows[0]["image"] is None else "embedded"
            cells = config["config_name"], _split_label(name), f"{len(rows):,}", images
            lines.append(f"| {' | '.join(cells)} |")
    is_refcoco = any(selection.name in BENCHMARKS for selection in selections)
    extras = "".join(f"| `{name}` | {_EXTRAS[name]} |\n" for name in _extra_features(selections))
    return "\n".join(lines) + "\n" + _ABOUT.format(extras=extras) + (_CREDIT if is_refcoco else "")
