"""Records to referents, in an SQLite file so that memory stays flat: merged, numbered, ordered.

All SQL is here and in `stage.py`, which reads the file.
"""

import functools
import hashlib
import json
import math
import os
import re
import sqlite3
import struct
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dataset_scripts.coco_names import coco_id
from dataset_scripts.readers.extra_columns import ExtraColumns
from dataset_scripts.readers.named_columns import named_columns
from dataset_scripts.readers.partitions import named
from dataset_scripts.readers.questions import settle_query
from dataset_scripts.records import BoxRecord, DataSource, Part, PictureFile, Query
from dataset_scripts.schema import ID_COLUMNS, UNSPLIT, USUAL_ORDER, Id
from dataset_scripts.store.stage import (
    EMBEDDED,
    SEGMENTATIONS_AT_HAND,
    SourceFacts,
    Stage,
    StagedQuery,
)
from modeling_reg.core.cache import (
    cache_folder,
    cached_folder,
    code_digest,
    digest,
    files_digest,
    folder_lock,
)
from modeling_reg.core.errors import InputError

_NO_BOX: Any = [None] * 4
_KEPT_BOXES = 200  # of partitions, by which their format is judged

# `picture` is the same for every mention of one image, and `first` is its first row. `place` is
# for messages. `sentences` holds JSON strings, each followed by a comma, so that rows can join.
# A `segmentation`, also within `objects`, is the number of a row of `segmentations`. `merged`
# counts the records that became this referent. `query` is a `StagedQuery` as JSON.
_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TABLE problems (split, place, problem, image_id);
CREATE TABLE segmentations (text);
CREATE TABLE referents (
    key UNIQUE, split, picture, place, folder, image, a, b, c, d, width, height,
    sentences, category, ref_id, row_id, image_id, ann_id, objects, segmentation, extra_cells,
    is_derived, query, merged, first
);
"""
_INSERT = f"""
INSERT INTO referents VALUES ({"?, " * 23} 1, NULL) ON CONFLICT (key) DO UPDATE SET
    sentences = sentences || excluded.sentences, category = coalesce(category, excluded.category),
    merged = merged + 1, row_id = CASE WHEN row_id = excluded.row_id THEN row_id END,
    segmentation = coalesce(segmentation, excluded.segmentation),
    extra_cells = iif(extra_cells IS excluded.extra_cells, extra_cells,
        merged(extra_cells, excluded.extra_cells))
"""
_SAME_BOX = "picture, round(a, 4), round(b, 4), round(c, 4), round(d, 4)"


@contextmanager
def staged(
    source: DataSource, encoding: str | None, image_ids: Collection[Id] | None = None
) -> Iterator[Stage]:
    """Read the source unless this very content was read before.

    One process has it at a time, so that the others find its images checked.
    """
    reading = source.name, source.variant, source.asked, encoding, named_columns()
    key = digest(code_digest(), *reading, files_digest(source.files))
    folder = cached_folder(cache_folder("sources") / key, functools.partial(_write, source))
    with folder_lock(folder), closing(sqlite3.connect(folder / "rows.sqlite")) as database:
        stage = Stage(source, folder, database)
        if image_ids is not None:
            stage.cut_to(image_ids)
        yield stage


def _write(source: DataSource, folder: Path) -> None:
    facts = SourceFacts(list(source.assigned_ids), source.warnings)
    extra_columns = ExtraColumns(source.columns)
    with closing(sqlite3.connect(folder / "rows.sqlite")) as database:
        try:
            database.executescript(_TABLES)
            database.create_function("merged", 2, extra_columns.merge)
            records = tqdm(_records(source), f"Reading {source.name}", delay=2, disable=None)
            database.executemany(_INSERT, _rows(records, database, facts, folder, extra_columns))
            facts.columns = extra_columns.titles
            facts.warnings += extra_columns.warnings()
            facts.lists_all_objects, facts.kind = source.lists_all_objects, source.kind
            facts.fixed_format, facts.unit_unsaid = source.fixed_format, source.unit_unsaid
            facts.format_doubt, facts.notes = source.format_doubt, source.notes
            _settle_splits(database, facts)
            _assign_ids(database, facts)
            if len(facts.splits) > 1:
                _find_leaks(database, facts)
            share, known, highest = database.execute(
                "SELECT avg(max(a, b, c, d) <= 1.05), min(width * height IS NOT NULL), "
                "max(max(a, b, c, d)) FROM referents"
            ).fetchone()
            database.commit()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise
            raise InputError(
                f"The cache in {folder.parent} cannot be written ({error}). "
                "Free some space, or set REFEXP_CACHE to another folder."
            ) from None
    facts.has_boxes, tops = highest is not None, list(map(max, facts.partition_boxes))
    if tops and share is None:
        share = sum(top <= 1.05 for top in tops) / len(tops)
    facts.fractions, facts.sizes_known = (share or 0) > 0.5, bool(known)
    facts.highest = max([highest or 0, *tops])
    (folder / "facts.json").write_text(json.dumps(asdict(facts)), encoding="utf-8")


def _records(source: DataSource) -> Iterator[BoxRecord]:
    for record in source.read():
        if (source.asked or record.query) and not (record.problem or record.left_out):
            try:
                settle_query(record, source.asked)
            except InputError as error:
                record.problem = str(error)
        yield record


def _rows(
    records: Iterable[BoxRecord],
    database: sqlite3.Connection,
    facts: SourceFacts,
    folder: Path,
    extra_columns: ExtraColumns,
) -> Iterator[tuple[Any, ...]]:
    @functools.lru_cache(SEGMENTATIONS_AT_HAND)
    def store_segmentation(text: str | None) -> int | None:
        if text is None:
            return None
        facts.has_segmentations = True
        return database.execute("INSERT INTO segmentations VALUES (?)", (text,)).lastrowid

    is_first = True
    for record in records:
        if record.left_out:
            count = facts.left_out.get(record.left_out, 0)
            facts.left_out[record.left_out] = count + max(1, len(record.sentences))
            continue
        if record.crowd:
            facts.crowds += 1
            continue
        if not record.problem and (record.box or record.box_format):
            if is_first:
                facts.box_format, is_first = record.box_format, False
            if not all(map(math.isfinite, record.box)):
                record.problem = f"The box {list(record.box)} is not finite. Mend or remove it."
            elif record.box_format != facts.box_format:
                record.problem = "Its box has other columns than the first row's. Use the same."
        if record.problem:
            values = (record.split, record.where, record.problem, record.image_id)
            database.execute("INSERT INTO problems VALUES (?, ?, ?, ?)", values)
            continue
        facts.objects_cut += record.objects_cut
        if "ann_id" not in facts.text_ids and any(
            isinstance(other["ann_id"], str) for other in record.objects or ()
        ):
            facts.text_ids.append("ann_id")
        picture = _image_identity(record, folder, facts)
        query = record.query and _query_text(record.query, folder, facts)
        identity = repr((record.split, picture, record.ref_id, record.ann_id, query)).encode()
        box = struct.pack(f"{len(record.box)}d", *record.box)
        key = hashlib.blake2b(identity + box, digest_size=12).digest()
        yield (
            key, record.split, picture or key.hex(), record.where, record.folder, record.image,
            *(record.box or _NO_BOX), record.width, record.height,
            json.dumps(record.sentences)[1:-1] + "," if record.sentences else "",
            record.category, record.ref_id, record.row_id, record.image_id, record.ann_id,
            None if record.objects is None else _objects_text(record.objects, store_segmentation),
            store_segmentation(record.segmentation),
            extra_columns.pack(record.columns) if record.columns else None,
            record.is_derived, query,
        )  # fmt: skip


def _query_text(query: Query, folder: Path, facts: SourceFacts) -> str:
    files: list[tuple[str, str]] = []

    def place(file: PictureFile) -> int:
        content, name = file.content, file.name
        files.append(file[:2] if content is None else (EMBEDDED, _unpacked(content, name, folder)))
        return len(files) - 1

    def staged_part(name: str, fields: dict[str, Any]) -> Part:
        if "box" in fields and "format" not in fields and len(boxes) < _KEPT_BOXES:
            is_new = fields["box"] not in boxes and all(map(math.isfinite, fields["box"]))
            boxes.extend([fields["box"]] * is_new)
        return {name: fields | ({"mask": place(fields["mask"])} if "mask" in fields else {})}

    boxes, further = facts.partition_boxes, len(list(map(place, query.further)))
    parts = [p if isinstance(p, str) else staged_part(*next(named([p]))) for p in query.partitions]
    facts.has_queries = True
    facts.has_further_pictures |= bool(further)
    return json.dumps(StagedQuery(query.question, parts, further, files))


def _unpacked(content: bytes, name: str | None, folder: Path) -> str:
    """An embedded picture moves into a file, once however many rows hold it."""
    name = re.sub(r"[^\w.+-]", "_", (name or "image").rpartition("/")[2])[-80:]
    path = f"images/{digest(content)}/{name.strip('.') or 'image'}"
    if not (file := folder / path).exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return path


def _objects_text(
    objects: list[dict[str, Any]], store_segmentation: Callable[[str], int | None]
) -> str:
    return json.dumps(
        [
            entry | {"segmentation": store_segmentation(entry["segmentation"])}
            if "segmentation" in entry
            else entry
            for entry in objects
        ]
    )


def _image_identity(record: BoxRecord, folder: Path, facts: SourceFacts) -> str | None:
    # Pure text, since this runs for every row and must not touch the disk.
    joined = record.image and os.path.join(record.folder, record.image)  # noqa: PTH118
    number = coco_id(record.image, anywhere=True) if record.image else None
    is_coco = number is not None and coco_id(f"{joined}".replace("\\", "/")) is not None
    facts.coco_names += is_coco
    facts.frames += number is not None and coco_id(record.image or "") is None
    if record.image_id is None:
        record.image_id = number
    picture = None
    if record.image_bytes is not None:
        record.folder, record.image = EMBEDDED, _unpacked(record.image_bytes, record.image, folder)
        picture = record.image.split("/")[1]
    elif not is_coco:
        picture = joined and os.path.normpath(joined)
    return f"coco:{number}" if is_coco else picture


def _settle_splits(database: sqlite3.Connection, facts: SourceFacts) -> None:
    query = "SELECT split FROM {} WHERE split IS NOT NULL GROUP BY split ORDER BY min(rowid)"
    given = [
        row[0] for name in ("referents", "problems") for row in database.execute(query.format(name))
    ]
    facts.splits = [name for name in USUAL_ORDER if name in given]
    facts.splits += [name for name in dict.fromkeys(given) if name not in USUAL_ORDER]
    if facts.splits:
        database.executescript("""
            INSERT INTO problems
                SELECT NULL, place, 'It has no split, unlike others. Fill it in.', image_id
                FROM referents WHERE split IS NULL;
            DELETE FROM referents WHERE split IS NULL;
        """)
    else:
        facts.splits = [UNSPLIT]
        database.execute("UPDATE referents SET split = ?", (UNSPLIT,))
    database.executescript("""
        CREATE INDEX by_picture ON referents (picture);
        UPDATE referents SET first =
            (SELECT min(rowid) FROM referents AS other WHERE other.picture = referents.picture);
        CREATE INDEX in_order ON referents (split, first);
    """)


def _assign_ids(database: sqlite3.Connection, facts: SourceFacts) -> None:
    """Missing ids count on from the highest given one that leaves room, in the source's order."""

    def holds(query: str) -> bool:
        return bool(database.execute(query).fetchone()[0])

    if holds("SELECT count(ref_id) = 0 AND count(DISTINCT row_id) = count(*) FROM referents"):
        database.execute("UPDATE referents SET ref_id = row_id")
    # 000000410024 is image 410024, unless that would make one image of two.
    is_number = "NOT image_id GLOB '*[^0-9]*' AND length(ltrim(image_id, '0')) < 19"
    if holds(
        f"SELECT max(typeof(image_id) = 'text') AND min(typeof(image_id) != 'text' OR {is_number}) "
        "AND count(DISTINCT image_id) = count(DISTINCT CAST(image_id AS INTEGER)) FROM referents"
    ):
        database.execute("UPDATE referents SET image_id = CAST(image_id AS INTEGER)")
    pairs = "SELECT DISTINCT image_id, first FROM referents WHERE image IS NOT NULL"
    if holds(f"SELECT count(image_id) > count(DISTINCT image_id) FROM ({pairs})"):
        facts.warnings.append("Different images share an image_id, so new ones were assigned.")
        database.execute("UPDATE referents SET image_id = NULL")
    for column, group in (("ref_id", "key"), ("image_id", "picture"), ("ann_id", _SAME_BOX)):
        if not holds(f"SELECT count({column}) < count(*) FROM referents"):
            continue
        facts.assigned_ids.append(column)
        database.executescript(f"""
            CREATE TEMP TABLE fresh (row INTEGER PRIMARY KEY, id);
            INSERT INTO fresh SELECT row, coalesce(given,
                    (SELECT coalesce(max({column}), -1) FROM referents WHERE {column} < {2**62})
                    + dense_rank() OVER (ORDER BY given IS NOT NULL, earliest))
                FROM (SELECT rowid AS row, min(rowid) OVER alike AS earliest,
                          max({column}) OVER alike AS given
                      FROM referents WINDOW alike AS (PARTITION BY {group}));
            UPDATE referents SET {column} = (SELECT id FROM fresh WHERE row = referents.rowid)
                WHERE {column} IS NULL;
            DROP TABLE fresh;
        """)
    repeated = "rowid NOT IN (SELECT min(rowid) FROM referents GROUP BY split, ref_id)"
    database.executescript(f"""
        INSERT INTO problems SELECT split, place, 'An earlier row has ref_id ' || ref_id ||
            ' with another image or box. Give each referent its own.', image_id FROM referents
            WHERE {repeated};
        DELETE FROM referents WHERE {repeated};
    """)
    facts.text_ids = [
        column
        for column in ID_COLUMNS
        if column in facts.text_ids
        or holds(f"SELECT max(typeof({column}) = 'text') FROM referents")
    ]


def _find_leaks(database: sqlite3.Connection, facts: SourceFacts) -> None:
    for noun, group in (("referent", f"{_SAME_BOX}, query"), ("image", "picture")):
        shared: dict[str, list[Any]] = {}
        for splits, place in database.execute(
            f"SELECT json_group_array(DISTINCT split), place FROM referents GROUP BY {group} "
            "HAVING count(DISTINCT split) > 1"
        ):
            names = sorted(json.loads(splits), key=facts.splits.index)
            shared.setdefault(" and ".join(names), [0, place])[0] += 1
        for splits, (count, place) in shared.items():
            subject = f"1 {noun} is" if count == 1 else f"{count:,} {noun}s are"
            facts.warnings.append(
                f"{subject} in both {splits} (see {place}). Those splits are not independent."
            )
