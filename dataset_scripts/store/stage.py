"""Reading the SQLite file that `staging.py` writes. Others ask a `Stage`, and get plain values."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dataset_scripts.boxes import SizedBox
from dataset_scripts.records import DataSource, Part
from dataset_scripts.schema import Id, plain_id
from modeling_reg.core.cache import (
    digest,
)

EMBEDDED = "<embedded>"  # the folder of images that came inside their table
SEGMENTATIONS_AT_HAND = 256  # more than a referent has, so those of one image share theirs

# Takes a split and a limit. The referents of one image stand together.
_FIRST_ROWS = "SELECT * FROM referents WHERE split = ? ORDER BY first, rowid LIMIT coalesce(?, -1)"
_IMAGES = f"""
WITH chosen AS ({_FIRST_ROWS}) SELECT DISTINCT * FROM (
    SELECT folder, image FROM chosen WHERE image IS NOT NULL UNION ALL
    SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]')
    FROM chosen, json_each(query, '$[3]')
)
"""


@dataclass
class SourceFacts:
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
    left_out: dict[str, int] = field(default_factory=dict)  # by `BoxRecord.left_out`
    objects_cut: int = 0
    coco_names: int = 0  # rows whose image is surely COCO's
    frames: int = 0  # rows whose image is numbered like COCO's, and surely not one of them
    text_ids: list[str] = field(default_factory=list)  # the id columns that int64 cannot hold
    has_segmentations: bool = False  # sound or not
    columns: list[str] = field(default_factory=list)  # the titles of the extra ones
    notes: list[str] = field(default_factory=list)
    has_queries: bool = False
    has_further_pictures: bool = False
    has_boxes: bool = False  # in a box column
    partition_boxes: list[list[float]] = field(default_factory=list)  # the first in its cells


class ImageCheck(NamedTuple):
    """What an image's file turned out to be."""

    path: str | None = None  # None if it was not found, or not looked for
    real_width: int | None = None
    real_height: int | None = None
    orientation: int | None = None  # EXIF's
    content: str | None = None  # a digest of the file
    fault: str | None = None


class StagedQuery(NamedTuple):
    question: str | None = None
    partitions: Sequence[Part] = ()  # a `mask` is a place in `files`
    further: int = 0  # so many of the `files` are pictures after the first
    files: Sequence[tuple[str, str]] = ()  # the folder and the name of each


class StagedReferent(NamedTuple):
    """With its box and its image's size as the source gives them."""

    where: str
    image_number: int  # the same for all referents of one image
    folder: str
    image: str | None
    width: int | None
    height: int | None
    category: str | None
    ref_id: Id
    image_id: Id
    ann_id: Id
    is_derived: bool
    segmentation: int | None  # for `Stage.segmentation`, as are those within `objects`
    extra_cells: str | None  # from `ExtraColumns.pack`
    sentences_json: str
    objects_json: str | None
    query_json: str | None
    box: Sequence[float]  # empty where it has none
    check: ImageCheck

    @property
    def sentences(self) -> list[str]:
        return json.loads(f"[{self.sentences_json[:-1]}]")

    @property
    def objects(self) -> list[dict[str, Any]]:
        return json.loads(self.objects_json or "[]")

    @property
    def query(self) -> StagedQuery:
        return StagedQuery(*json.loads(self.query_json or "[]"))

    @property
    def sized_box(self) -> SizedBox:
        return self.box, self.check.real_width or self.width, self.check.real_height or self.height


class Stage:
    """A source that has been read. Nothing that is done with it changes its file."""

    def __init__(self, source: DataSource, folder: Path, database: sqlite3.Connection) -> None:
        self.source, self.folder, self._database = source, folder, database
        self.facts = SourceFacts(**json.loads((folder / "facts.json").read_bytes()))
        self.subset = ""  # stands for the images that it was cut to
        database.execute(
            f"CREATE TEMP TABLE image_checks (folder, image, {', '.join(ImageCheck._fields)}, "
            "PRIMARY KEY (folder, image))"
        )

    def cut_to(self, image_ids: Collection[Id]) -> None:
        """Temporary tables hide those of the same name, so the file and its ids stay whole."""
        ids = sorted(set(map(plain_id, image_ids)))
        self._database.create_function("plain", 1, plain_id)
        self._database.execute("CREATE TEMP TABLE wanted (id PRIMARY KEY)")
        self._database.executemany("INSERT INTO wanted VALUES (?)", zip(ids))
        self._database.executescript("""
            CREATE TEMP TABLE referents AS
                SELECT * FROM main.referents WHERE plain(image_id) IN wanted ORDER BY rowid;
            CREATE INDEX temp.wanted_in_order ON referents (split, first);
            CREATE TEMP TABLE problems AS
                SELECT * FROM main.problems WHERE image_id IS NULL OR plain(image_id) IN wanted;
        """)
        self.subset = digest(ids)

    def referents(self, split: str, limit: int | None) -> Iterator[StagedReferent]:
        """The first `limit`, with those of one image together."""
        return self._referents(_FIRST_ROWS, split, limit)

    def embedded_referents(self) -> Iterator[StagedReferent]:
        """Those whose image came inside their table. Its path counts from `folder`."""
        return self._referents("SELECT * FROM referents WHERE folder = ?", EMBEDDED)

    def objects(self, splits: Sequence[str], image_number: int) -> list[StagedReferent]:
        """Those of one image. An object that several referents share comes once."""
        query = "SELECT * FROM referents WHERE split = ? AND first = ?"
        distinct: dict[tuple[Any, ...], StagedReferent] = {}
        for split in splits:
            for referent in self._referents(query, split, image_number):
                if referent.box:
                    distinct.setdefault((referent.ann_id, *referent.box), referent)
        return list(distinct.values())

    def problems(self, split: str) -> list[str]:
        """Rows that could not be read, of this split or of no known one."""
        query = "SELECT place, problem FROM problems WHERE split = ? OR split IS NULL"
        return [f"{where}: {problem}" for where, problem in self._rows(query, split)]

    def count_referents(self) -> int:
        return self._value("SELECT count(*) FROM referents")

    def count_sound_records(self, split: str) -> int:
        return int(self._value("SELECT total(merged) FROM referents WHERE split = ?", split))

    def distinct_boxes(self, most: int) -> list[Sequence[float]]:
        """Of the whole source, even if it was cut."""
        query = "SELECT DISTINCT a, b, c, d FROM main.referents WHERE a NOT NULL LIMIT ?"
        return [*self._rows(query, most), *self.facts.partition_boxes[:most]]

    def segmentation(self, number: int) -> str:
        return self._value("SELECT text FROM segmentations WHERE rowid = ?", number)

    def segmentations(self) -> Iterator[str]:
        return (text for (text,) in self._rows("SELECT text FROM segmentations"))

    def image_ids(self) -> set[Id]:
        return {image_id for (image_id,) in self._rows("SELECT image_id FROM referents")}

    def images(self, split: str, limit: int | None) -> Iterator[tuple[str, str]]:
        """The folder and the name of each image that `referents` name."""
        return self._rows(_IMAGES, split, limit)

    def count_images(self, split: str, limit: int | None) -> int:
        return self._value(f"SELECT count(*) FROM ({_IMAGES})", split, limit)

    def all_images(self) -> Iterator[tuple[str, str]]:
        """As `images`, of the whole source, even if it was cut."""
        return self._rows("SELECT DISTINCT folder, image FROM main.referents WHERE image NOT NULL")

    def add_checks(self, images: Sequence[tuple[str, str]], checks: Sequence[ImageCheck]) -> None:
        self._database.executemany(
            "INSERT OR REPLACE INTO image_checks VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            [(*image, *check) for image, check in zip(images, checks, strict=True)],
        )

    def check_of(self, folder: str, image: str) -> ImageCheck:
        query = "SELECT * FROM image_checks WHERE folder = ? AND image = ?"
        return ImageCheck(*next(self._rows(query, folder, image), ())[2:])

    def query_files(self) -> list[Path]:
        """Items' further pictures and masks, among all files that were found for them."""
        rows = self._rows("SELECT DISTINCT path FROM image_checks WHERE path NOT NULL")
        return [Path(path) for (path,) in rows] if self.facts.has_queries else []

    def any_checked_image(self) -> str | None:
        return self._value("SELECT (SELECT image FROM image_checks)")

    def sound_images(self) -> list[tuple[str, str, tuple[int, int]]]:
        """The split, path and size of each that was checked and found sound."""
        rows = self._rows(
            "SELECT DISTINCT split, path, real_width, real_height FROM referents "
            "JOIN image_checks USING (folder, image) WHERE real_width"
        )
        return [(split, path, (width, height)) for split, path, width, height in rows]

    def _referents(self, query: str, *values: object) -> Iterator[StagedReferent]:
        # SQLite keeps the left side's order in an outer join.
        for row in self._rows(
            "SELECT place, first, folder, image, width, height, category, ref_id, image_id, "
            "ann_id, is_derived, segmentation, extra_cells, sentences, objects, query, "
            "a, b, c, d, "
            f"{', '.join(ImageCheck._fields)} FROM ({query}) "
            "LEFT JOIN image_checks USING (folder, image)",
            *values,
        ):
            box = () if row[16] is None else row[16:20]
            yield StagedReferent._make((*row[:16], box, ImageCheck._make(row[20:])))

    def _rows(self, query: str, *values: object) -> Iterator[Any]:
        return self._database.execute(query, values)

    def _value(self, query: str, *values: object) -> Any:
        return next(self._rows(query, *values))[0]
