"""Folders that list their tables in a dataset card: the Hub's, and those from `prepare`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dataset_scripts.readers.table_sources import (
    TABLE_NAME,
    doubtful_splits,
    name_and_split,
    table_source,
)
from dataset_scripts.records import BoxRecord, DataSource
from dataset_scripts.schema import BENCHMARKS, split_name
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import card_header, load_json

CARD = "README.md"
MANIFEST = "refexp_dataset.json"  # marks a prepared folder, and holds what a card cannot
FORMAT_VERSION = 2  # format 1 differs only in never having `columns` or `segmentations`

SplitPatterns = list[tuple[str | None, str]]  # a split, and a glob of its files


def card_configs(folder: Path) -> dict[str, SplitPatterns]:
    """Empty unless the folder has a card that says where its tables are."""
    card = folder / CARD
    try:
        configs = (card_header(card) or {}).get("configs") or []
        return {
            str(config["config_name"]): _patterns(config["data_files"])
            for config in configs
            if "data_files" in config
        }
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"The `configs` of {card} cannot be read ({error}). Mend them.") from None


def _patterns(files: Any, split: str | None = None) -> SplitPatterns:
    if isinstance(files, str):
        return [(split, files)]
    if isinstance(files, dict):
        return _patterns(files["path"], str(files["split"]))
    return [pattern for entry in files for pattern in _patterns(entry, split)]


def read_manifest(folder: Path) -> dict[str, Any]:
    """The entry of each prepared dataset; empty for other folders."""
    file = folder / MANIFEST
    if not file.is_file():
        return {}
    try:
        manifest = load_json(file)
        version = int(manifest["format_version"])
        entries = dict(manifest.get("datasets") or {}) if version <= FORMAT_VERSION else {}
        for entry in entries.values():
            entry |= {"splits": dict(entry["splits"]), "assigned_ids": list(entry["assigned_ids"])}
            entry["columns"] = [str(title) for title in entry.get("columns", ())]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged. Run `refexp prepare` again.") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade refexp-partitions."
        )
    return entries


def splits_of(folder: Path, config: str, patterns: SplitPatterns) -> list[str | None]:
    """Each pattern's split, as we call it."""
    originals = read_manifest(folder).get(config, {}).get("splits", {})
    return [originals.get(split) or (split and split_name(split)) for split, _ in patterns]


def card_source(
    folder: Path,
    config: str,
    name: str,
    patterns: SplitPatterns | None = None,
    unread: Sequence[str] = (),
) -> DataSource:
    """`patterns` replace the card's, where the `unread` splits were not fetched."""
    entry = read_manifest(folder).get(config, {})
    patterns = card_configs(folder)[config] if patterns is None else patterns
    files, absent = [], []
    for split, (_, pattern) in zip(splits_of(folder, config, patterns), patterns, strict=True):
        leaves = Path(pattern).is_absolute() or ".." in Path(pattern).parts
        matches = [] if leaves else sorted(folder.glob(re.sub(r"\*\*$", "**/*", pattern)))
        tables = [file for file in matches if TABLE_NAME.fullmatch(file.name)]
        absent += [] if tables else [pattern]
        files += [(split or name_and_split(file.stem)[1], file) for file in tables]
    lack = f"{folder} lacks the tables {', '.join(absent)} of its card."
    if not files or (absent and entry):  # people do fetch single splits of others' datasets
        raise InputError(f"{lack} Get it again.")
    source = table_source(name, files, folder, unread)
    source.other_files = [folder / CARD, folder / MANIFEST]
    if absent:
        source.warn(lack)
    if entry:
        _mark_as_prepared(source, entry)
    return source


def _mark_as_prepared(source: DataSource, entry: dict[str, Any]) -> None:
    read_tables = source.read
    source.assigned_ids, source.columns = entry["assigned_ids"], entry["columns"]
    source.from_coco = entry.get("from_coco", "image_id" not in source.assigned_ids)
    if "doubtful" in entry:
        source.doubtful = dict(entry["doubtful"])
    elif source.name in BENCHMARKS and "ref_id" in source.assigned_ids:  # as from lmms-lab alone
        source.doubtful = doubtful_splits(source.name, set(entry["splits"].values()))

    def read() -> Iterator[BoxRecord]:
        for record in read_tables():
            record.box_format = "xywh"
            if record.image_bytes is None and "image_id" in source.assigned_ids:
                record.image = None  # a number of ours says nothing about a file's name
            yield record

    source.read, source.fixed_format = read, True
    source.variant += repr(entry)
