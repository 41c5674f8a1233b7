"""Sources made of tables: one file, or a folder with a file or some shards for each split."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from dataset_scripts.readers.coco import (
    coco_kind,
    read_instances,
    refuse_linked_lists,
    subset_folder,
)
from dataset_scripts.readers.column_names import columns_of
from dataset_scripts.readers.per_image_files import SplitFiles, picture_of, starts_with
from dataset_scripts.readers.table_records import NoBoxes, class_lists, table_records
from dataset_scripts.readers.tables import column_key, table_kind
from dataset_scripts.readers.text import EncodingError, file_stem
from dataset_scripts.readers.tools.xml_files import xml_records
from dataset_scripts.records import BoxRecord, DataSource
from dataset_scripts.schema import BENCHMARKS, dataset_name, usual_split
from modeling_reg.core.cache import digest, files_digest
from modeling_reg.core.errors import InputError

TABLE_NAME = re.compile(r"[^.~].*\.(csv|tsv|json|jsonl|ndjson|parquet)(\.gz)?", re.I)

_COCO = {"coco": "COCO", "mdetr": "MDETR"}
_CVAT = re.compile(r"<annotations[\s>]")
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(-[0-9a-f]+)?$")
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:[_-]?[abc]|ing)?)\+?\d*(?![a-z])",
    re.I,
)


def name_and_split(stem: str) -> tuple[str, str | None]:
    """`finetune_refcoco+_testA` is refcoco+ and testA; `val-00000-of-00002` is "" and val."""
    stem = _SHARD.sub("", stem)
    match = _SPLIT_WORD.search(stem)
    rest = (stem[: match.start()] + stem[match.end() :] if match else stem).strip("_-. ")
    plain = dataset_name(re.sub(r"^finetune_|_(unc|umd)$", "", rest))
    return plain if plain in BENCHMARKS else rest, usual_split(match[1]) if match else None


def tables_in(folder: Path, unnamed: str, others: Collection[Path] = ()) -> dict[str, SplitFiles]:
    """Tables by dataset, judged by their names. Those named by split alone belong to `unnamed`."""
    children = sorted(filter(Path.is_dir, folder.iterdir()))
    inner = [c for c in children if c.name in ("data", "annotations") or usual_split(c.name)]
    by_dataset = defaultdict(list)
    for place in (folder, *inner):
        for file in sorted(place.iterdir()):
            is_xml = file.suffix.lower() == ".xml" and file.name[0] != "."
            is_table = TABLE_NAME.fullmatch(file.name) or (is_xml and starts_with(file, _CVAT))
            if is_table and file not in others and file.is_file():
                name, split = name_and_split(file_stem(file))
                if place != folder and usual_split(place.name):
                    name, split = "", usual_split(place.name)
                by_dataset[name or unnamed].append((split, file))
    return dict(by_dataset)


def holds_boxes(path: Path, or_questions: bool = False) -> bool:
    try:
        source = DataSource(path.name, [path], lambda: iter(()))
        with closing(_file_records(path, source)) as records:
            first = next(records, None)
        if source.lacks_boxes:
            return or_questions
        return first is not None and not (source.kind in _COCO.values() and first.problem)
    except InputError as error:
        return isinstance(error, EncodingError)  # it may, and reading it will name the remedy


def _file_records(path: Path, source: DataSource) -> Generator[BoxRecord, None, None]:
    kind = table_kind(path)
    if kind == "xml":
        yield from xml_records(path, source)
    elif kind == "object" and (form := coco_kind(path)):
        source.kind, source.lists_all_objects = _COCO[form], form == "coco"
        refuse_linked_lists(path)
        yield from read_instances(path)
    else:
        yield from table_records(path, source)


def per_image_source(name: str, files: SplitFiles, root: Path) -> DataSource:
    """Of a file for each picture, so that a damaged file is only a bad row."""

    def read() -> Iterator[BoxRecord]:
        for split, file in files:
            try:
                records = list(_file_records(file, source))
            except NoBoxes:
                continue
            except EncodingError:
                raise
            except InputError as error:
                records = [BoxRecord(file.name, problem=str(error).replace(str(file), "It"))]
            for record in records:
                record.split = record.split or split
                yield record

    splits, paths = zip(*files, strict=True)
    variant = digest(splits, list(map(picture_of, paths)))
    source = DataSource(name, paths, read, [root, root.parent], variant)
    return source


def table_source(
    name: str, files: SplitFiles, root: Path, unread: Sequence[str] = ()
) -> DataSource:
    _refuse_missing_shards([file for split, file in files if split])
    _refuse_copies(files)
    copies = {file: _hub_copy(file) for _, file in files}
    splits = {split for split, _ in files} | {*unread}

    def mended(split: Any, file: Path) -> Any:
        has_test_a = "testB" in splits or name in ("refcoco", "refcoco+")
        return "testA" if split == "test" and has_test_a and copies[file] == "jxu124" else split

    def read() -> Iterator[BoxRecord]:
        for split, file in files:
            for record in _file_records(file, source):
                record.split = mended(record.split or split, file)
                yield record

    lists = class_lists(files[0][1])
    variant = digest(
        [(split, picture_of(file), subset_folder(file)) for split, file in files],
        files_digest(lists),
    )
    variant += "with testB" * ("testB" in unread)
    source = DataSource(name, [file for _, file in files], read, [root, root.parent], variant)
    source.other_files, source.unread = lists, [mended(split, files[0][1]) for split in unread]
    if copies[files[0][1]] == "lmms":
        named = splits if any(splits) else {name_and_split(file_stem(files[0][1]))[1]}
        source.doubtful = doubtful_splits(name, named)
    return source


def _refuse_copies(files: SplitFiles) -> None:
    """Reading both train.csv and train.json would count every sentence twice."""
    first: dict[str | None, Path] = {}
    for split, file in files:
        other = first.setdefault(split, file)
        if (other.parent, other.suffix) != (file.parent, file.suffix):
            raise InputError(f"{other} and {file} may hold the same rows. Give one, or move one.")


def _refuse_missing_shards(files: list[Path]) -> None:
    counts = Counter(
        (file.with_name(file_stem(file)[: match.start()]), int(match[2]))
        for file in files
        if (match := _SHARD.search(file_stem(file)))
    )
    for (start, total), count in counts.items():
        if count != total:
            raise InputError(f"{start}-*: {count} of {total} shards are there. Get them again.")


def _hub_copy(file: Path) -> str | None:
    """Which of the Hub's two common copies of RefCOCO a table comes from, if either."""
    with file.open("rb") as opened:
        if opened.read(4) != b"PAR1":
            return None
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        columns = {column_key(name) for name in pq.read_schema(file).names}
    except (pa.ArrowException, OSError):
        return None  # reading the rows will say what is wrong
    if "rawimageinfo" in columns:
        return "jxu124"
    return (
        "lmms" if {"questionid", "answer"} <= columns and columns_of(tuple(columns)).box else None
    )


def doubtful_splits(name: str, splits: Collection[str | None]) -> dict[str, str]:
    """The splits of lmms-lab's copies that are not held out, each with a warning."""
    if name == "refcoco+":
        return {}
    if name == "refcocog":
        known = {"val": "RefCOCOg has 7,573 rows, not 2,573, so it seems to hold"}
    else:
        known = {"val": "RefCOCO has 8,811 rows, not 3,811, and is reported to hold"}
        # A renamed folder with val and test alone is RefCOCOg.
        if name == "refcoco" or not {"val", "test"} >= set(splits) > {"test"}:
            known["test"] = "RefCOCO is no official split, and by its counts is mostly"
        else:
            return doubtful_splits("refcocog", splits)
    return {
        split: f"The {split} split of lmms-lab's {why} training objects, which inflates its scores."
        for split, why in known.items()
        if split in splits
    }
