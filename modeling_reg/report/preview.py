"""A page of a source's first boxes on their pictures. Needs no torch."""

import base64
import io
import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from dataset_scripts.boxes import FormatError, fits, unchecked_box
from dataset_scripts.readers.locate import locate
from dataset_scripts.records import DataSource, counted
from dataset_scripts.schema import split_name
from dataset_scripts.sources import count_referents, first_rows, read_source
from dataset_scripts.spec import DataSpec
from dataset_scripts.store.stage import StagedReferent
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import open_image
from modeling_reg.core.outputs import atomic_file, refuse_existing, refuse_inputs
from modeling_reg.core.private_paths import anonymous_referent, short_name, text_without_folders

logger = logging.getLogger(__name__)

FIRST_BOXES = 30  # of each split, unless --limit says otherwise
_MOST_FILES = 1000  # of a source that is read whole
_SIDE = 720  # pixels of an embedded picture, at most


class Reading(NamedTuple):
    pictures: list[list[dict[str, Any]]]  # each in every format that is drawn
    notes: list[str]
    warnings: list[str]
    files: list[Any]
    refusal: InputError | None = None


def write_preview(spec: DataSpec, output: Path, overwrite: bool = False) -> None:
    """Boxes that are refused are drawn too, beside each format that they may have instead."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output {output}: the preview is a page. End its name in .html.")
    refuse_existing(output, overwrite)
    spec = replace(spec, limit=spec.limit or FIRST_BOXES)
    with spec.reading():
        source = locate(os.fspath(spec.source), spec.name, spec.split_by, spec.wanted("all"))
        total = f"The source has {len(source.files):,} files, of which only the first were read."
        if len(source.files) > _MOST_FILES:
            source = _beginning(source, spec)
        else:
            total = f"The source has {counted(count_referents(source, spec), 'referent')}."
        total = "Only these rows were fetched." if spec.streaming else total
        reading = _reading(source, spec)
    refuse_inputs(output, reading.files)
    environment = Environment(
        loader=PackageLoader("modeling_reg.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters["without_folders"] = text_without_folders
    page = environment.get_template("preview.html.jinja").render(
        source=short_name(spec.source),
        limit=spec.limit,
        total=total,
        reading=reading,
    )
    with atomic_file(output) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="xmlcharrefreplace")
        refuse_existing(output, overwrite)  # something may have been put there meanwhile
    formats = [picture["format"] for picture in reading.pictures[0] if picture["format"]]
    logger.info(f"Wrote {output}{', as ' * bool(formats)}{' and as '.join(formats)}. {total}")
    if isinstance(reading.refusal, FormatError):
        logger.warning(reading.refusal)
    elif reading.refusal:
        raise reading.refusal


def _beginning(source: DataSource, spec: DataSpec) -> DataSource:
    """Of a source with a file for each picture."""
    splits = {*map(split_name, spec.splits)}
    wanted = (r for r in source.read() if not splits or not r.split or r.split in splits)
    records = [*islice(wanted, max(_MOST_FILES, 10 * (spec.limit or 0)))]
    return replace(source, files=[], read=records.__iter__, variant=digest(repr(records)))


def _reading(source: DataSource, spec: DataSpec) -> Reading:
    try:
        selection = read_source(source, spec, need_images=True, default="all", need_sentences=False)
    except InputError as refusal:
        rows, assumed = first_rows(source, spec)
        if not rows:
            raise
        formats = dict.fromkeys([assumed, *getattr(refusal, "formats", ())])
        pictures = [
            _alternatives(
                path, "", {name: [_unchecked(row, name) for row in group] for name in formats}
            )
            for path, group in _grouped(rows, lambda row: row.check.path)
        ]
        files = [*source.files, *(row.check.path for row in rows)]
        return Reading(pictures, [], [str(refusal)], files, refusal)
    selection.require_boxes("`refexp preview`")
    pictures = [
        _alternatives(path, split, {"": group})
        for split, referents in selection.splits.items()
        for path, group in _grouped(referents, lambda row: row["image"]["path"])
    ]
    return Reading(pictures, [selection.summary], [*selection.warnings], [*selection.inputs()])


def _grouped(rows: Iterable[Any], key: Callable[[Any], Any]) -> list[tuple[str, list[Any]]]:
    return [(path, [*group]) for path, group in groupby(rows, key)]


def _unchecked(row: StagedReferent, box_format: str) -> dict[str, Any]:
    values, width, height = row.sized_box
    x, y, w, h = unchecked_box(values, box_format, width, height)
    box = min(x, x + w), min(y, y + h), abs(w), abs(h)
    return {
        **{name: getattr(row, name) for name in ("ref_id", "category", "sentences")},
        **{"bbox": box, "width": width, "height": height, "objects": []},
        "is_misfit": not fits(row.sized_box, box_format),
    }


def _jpeg(path: str) -> str:
    image = open_image(path)
    image.thumbnail((_SIDE, _SIDE))
    image.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()


def _alternatives(path: str, split: str, by_format: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """One picture, with its rows as each format has them."""
    shared = {"name": Path(path.partition("::")[0]).name, "split": split, "jpeg": _jpeg(path)}
    return [shared | {"format": name} | _boxes(rows) for name, rows in by_format.items()]


def _boxes(rows: list[Any]) -> dict[str, Any]:
    referents = [*map(anonymous_referent, rows)]
    drawn = {tuple(row["bbox"]) for row in referents}
    others = {tuple(other["bbox"]) for row in referents for other in row["objects"]} - drawn
    return {"referents": referents, "others": sorted(others)}
