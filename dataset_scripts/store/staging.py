"""Records to referents, in an SQLite file so that memory stays flat: merged, numbered, ordered."""

import functools
import hashlib
import json
import math
import os
import re
import sqlite3
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dataset_scripts.coco_names import coco_id
from dataset_scripts.records import ID_COLUMNS, UNSPLIT, USUAL_ORDER, Id, Record, Source, plain_id
from dataset_scripts.store.further import FurtherColumns
from modeling_reg.core.cache import (
    cache_folder,
    cached_folder,
    code_digest,
    digest,
    files_digest,
    folder_lock,
)
from modeling_reg.core.errors import InputError

EMBEDDED = "<embedded>"  # the folder of images that came inside their table
OUTLINES_AT_HAND = 256  # more than a referent has, so that those of one image share theirs

# `picture` is the same for every mention of one image, and `first` is its first row. `place` is
# for messages. `sentences` holds JSON strings, each followed by a comma, so that rows can join.
# A `segmentation`, also within `objects`, is the number of a row of `outlines`. `merged` counts
# the records that became this referent.
_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TABLE problems (split, place, problem, image_id);
CREATE TABLE outlines (text);
CREATE TABLE referents (
    key UNIQUE, split, picture, place, folder, image, a, b, c, d, width, height,
    sentences, category, ref_id, row_id, image_id, ann_id, objects, segmentation, further,
    is_derived, merged, first
);
"""
_INSERT = f"""
INSERT INTO referents VALUES ({"?, " * 22} 1, NULL) ON CONFLICT (key) DO UPDATE SET
    sentences = sentences || excluded.sentences, category = coalesce(category, excluded.category),
    merged = merged + 1, row_id = CASE WHEN row_id = excluded.row_id THEN row_id END,
    segmentation = coalesce(segmentation, excluded.segmentation),
    further = iif(further IS excluded.further, further, merged(further, excluded.further))
"""
_SAME_BOX = "picture, round(a, 4), round(b, 4), round(c, 4), round(d, 4)"


@dataclass
class Facts:
    """What is known of a whole source once it has been read."""

    assigned_ids: list[str]
    warnings: list[str]
    splits: list[str] = field(default_factory=list)
    box_format: str | None = None  # as far as the source says
    fractions: bool = False  # most boxes lie within 0 to 1
    highest: float = 0  # of all the boxes' numbers
    sizes_known: bool = False
    kind: str = ""
    fixed_format: bool = False
    unit_unsaid: bool = False
    format_doubt: str = ""
    lists_all_objects: bool = False
    crowds: int = 0
    left_out: dict[str, int] = field(default_factory=dict)  # by `Record.left_out`
    objects_cut: int = 0
    coco_names: int = 0  # rows whose image is surely COCO's
    frames: int = 0  # rows whose image is numbered like COCO's, and surely not one of them
    text_ids: list[str] = field(default_factory=list)  # the id columns that int64 cannot hold
    has_outlines: bool = False  # sound or not
    columns: list[str] = field(default_factory=list)  # the titles of the further ones


@dataclass
class Stage:
    source: Source
    folder: Path
    database: sqlite3.Connection
    facts: Facts
    subset: str = ""  # stands for the images that it was cut to

    def cut_to(self, image_ids: Collection[Id]) -> None:
        """Temporary tables hide those of the same name, so the file and its ids stay whole."""
        ids = sorted(set(map(plain_id, image_ids)))
        self.database.create_function("plain", 1, plain_id)
        self.database.execute("CREATE TEMP TABLE wanted (id PRIMARY KEY)")
        self.database.executemany("INSERT INTO wanted VALUES (?)", zip(ids))
        self.database.executescript("""
            CREATE TEMP TABLE referents AS
                SELECT * FROM main.referents WHERE plain(image_id) IN wanted ORDER BY rowid;
            CREATE INDEX temp.wanted_in_order ON referents (split, first);
            CREATE TEMP TABLE problems AS
                SELECT * FROM main.problems WHERE image_id IS NULL OR plain(image_id) IN wanted;
        """)
        self.subset = digest(ids)

    def problems(self, split: str) -> list[str]:
        """Rows that could not be read, of this split or of no known one."""
        query = "SELECT place, problem FROM problems WHERE split = ? OR split IS NULL"
        return [f"{place}: {problem}" for place, problem in self.database.execute(query, (split,))]

    def sound_rows(self, split: str) -> int:
        query = "SELECT total(merged) FROM referents WHERE split = ?"
        return int(self.database.execute(query, (split,)).fetchone()[0])

    def objects(self, splits: Sequence[str], first: int) -> list[sqlite3.Row]:
        """Those of one image. An object that several referents share comes once."""
        query = "SELECT * FROM referents WHERE split = ? AND first = ?"
        found: dict[tuple[Any, ...], sqlite3.Row] = {}
        for split in splits:
            for row in self.database.execute(query, (split, first)):
                found.setdefault((row["ann_id"], *(row[value] for value in "abcd")), row)
        return list(found.values())


def first_rows(limit: int | None) -> str:
    """SQL for a split's referents, with those of one image together."""
    return f"SELECT * FROM referents WHERE split = ? ORDER BY first, rowid LIMIT {int(limit or -1)}"


@contextmanager
def staged(
    source: Source, encoding: str | None, image_ids: Collection[Id] | None = None
) -> Iterator[Stage]:
    """Read the source unless this very content was read before. One process works at a time."""
    key = digest(code_digest(), source.name, source.variant, encoding, files_digest(source.files))
    folder = cached_folder(cache_folder("sources") / key, functools.partial(_write, source))
    with folder_lock(folder):
        facts = Facts(**json.loads((folder / "facts.json").read_text(encoding="utf-8")))
        with closing(sqlite3.connect(folder / "rows.sqlite")) as database:
            database.row_factory = sqlite3.Row
            stage = Stage(source, folder, database, facts)
            if image_ids is not None:
                stage.cut_to(image_ids)
            yield stage


def _write(source: Source, folder: Path) -> None:
    facts = Facts(list(source.assigned_ids), source.warnings)
    further = FurtherColumns(source.columns)
    with closing(sqlite3.connect(folder / "rows.sqlite")) as database:
        try:
            database.executescript(_TABLES)
            database.create_function("merged", 2, further.merge)
            records = tqdm(source.read(), f"Reading {source.name}", delay=2, disable=None)
            database.executemany(_INSERT, _rows(records, database, facts, folder, further))
            facts.columns = further.titles
            facts.warnings += further.warnings()
            facts.lists_all_objects, facts.kind = source.lists_all_objects, source.kind
            facts.fixed_format, facts.unit_unsaid = source.fixed_format, source.unit_unsaid
            facts.format_doubt = source.format_doubt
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
    facts.fractions, facts.sizes_known = (share or 0) > 0.5, bool(known)
    facts.highest = highest or 0
    (folder / "facts.json").write_text(json.dumps(asdict(facts)), encoding="utf-8")


def _rows(
    records: Iterable[Record],
    database: sqlite3.Connection,
    facts: Facts,
    folder: Path,
    further: FurtherColumns,
) -> Iterator[tuple[Any, ...]]:
    @functools.lru_cache(OUTLINES_AT_HAND)
    def outline(text: str | None) -> int | None:
        if text is None:
            return None
        facts.has_outlines = True
        return database.execute("INSERT INTO outlines VALUES (?)", (text,)).lastrowid

    is_first = True
    for record in records:
        if record.left_out:
            count = facts.left_out.get(record.left_out, 0)
            facts.left_out[record.left_out] = count + max(1, len(record.sentences))
            continue
        if record.crowd:
            facts.crowds += 1
            continue
        if not record.problem:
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
        picture = _picture(record, folder, facts)
        identity = repr((record.split, picture, record.ref_id, record.ann_id)).encode()
        key = hashlib.blake2b(identity + struct.pack("4d", *record.box), digest_size=12).digest()
        yield (
            key, record.split, picture or key.hex(), record.where, record.folder, record.image,
            *record.box, record.width, record.height,
            json.dumps(record.sentences)[1:-1] + "," if record.sentences else "",
            record.category, record.ref_id, record.row_id, record.image_id, record.ann_id,
            None if record.objects is None else _objects_text(record.objects, outline),
            outline(record.segmentation), further.pack(record.columns) if record.columns else None,
            record.is_derived,
        )  # fmt: skip


def _objects_text(objects: list[dict[str, Any]], outline: Callable[[str], int | None]) -> str:
    return json.dumps(
        [
            one | {"segmentation": outline(one["segmentation"])} if "segmentation" in one else one
            for one in objects
        ]
    )


def _picture(record: Record, folder: Path, facts: Facts) -> str | None:
    """The image's identity. An embedded image moves into a file, once however many rows hold it."""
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
        name = re.sub(r"[^\w.+-]", "_", (record.image or "image").rpartition("/")[2])[-80:]
        picture = digest(record.image_bytes)
        record.folder, record.image = EMBEDDED, f"images/{picture}/{name.strip('.') or 'image'}"
        if not (file := folder / record.image).exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(record.image_bytes)
    elif not is_coco:
        picture = joined and os.path.normpath(joined)
    return f"coco:{number}" if is_coco else picture


def _settle_splits(database: sqlite3.Connection, facts: Facts) -> None:
    query = "SELECT split FROM {} WHERE split IS NOT NULL GROUP BY split ORDER BY min(rowid)"
    found = [
        row[0] for name in ("referents", "problems") for row in database.execute(query.format(name))
    ]
    facts.splits = [name for name in USUAL_ORDER if name in found]
    facts.splits += [name for name in dict.fromkeys(found) if name not in USUAL_ORDER]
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


def _assign_ids(database: sqlite3.Connection, facts: Facts) -> None:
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


def _find_leaks(database: sqlite3.Connection, facts: Facts) -> None:
    for noun, group in (("referent", _SAME_BOX), ("image", "picture")):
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
