"""Label Studio's JSON, JSON-MIN and CSV. Its numbers are percentages of the picture's sides."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dataset_scripts.boxes import around_ellipse, around_hinged
from dataset_scripts.distractors import SAME_OBJECT
from dataset_scripts.readers import cells
from dataset_scripts.readers.column_names import ROLES, TEXT
from dataset_scripts.readers.tables import InputRow, by_key, column_key
from dataset_scripts.readers.tools.shapes import (
    Shape,
    around_pairs,
    image_record,
    numbers,
    shape_records,
)
from dataset_scripts.records import NO_TARGET, SEVERAL_TARGETS, BoxRecord, DataSource
from modeling_reg.core.boxes import Corners, overlap
from modeling_reg.core.errors import InputError

NAME = "Label Studio"
_PLACE = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation", "points", "rle")
_OF_THE_PICTURE = ("original_width", "original_height", "to_name", "item_index")
_ANNOTATIONS = ("annotations", "completions")
_TEXT = (*TEXT, "transcription")
_MOST_PERCENT = 150  # a box may reach past the border, but not so far

_RegionValue = dict[str, Any]  # a result's `value`, with the picture's size and its `attributes`


def _is_region(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint(("x", "points", "rle"))


def _short_regions(value: Any) -> list[Any]:
    """In a cell of JSON-MIN or CSV, which has only the values of the results."""
    listed = cells.nested(value)
    is_ours = isinstance(listed, list) and any(
        _is_region(item) and ("original_width" in item or _labels(item, plain=False))
        for item in listed
    )
    return listed if is_ours else []


def is_entry(row: InputRow) -> bool:
    values = row.cells
    if isinstance(values.get("data"), dict):
        lists = [values.get(key) for key in (*_ANNOTATIONS, "predictions")]
        lists = [listed for listed in lists if isinstance(listed, list)]
        entries = [entry for listed in lists for entry in listed or () if isinstance(entry, dict)]
        return bool(lists) and (not entries or any("result" in entry for entry in entries))
    if isinstance(values.get("task"), dict):  # one annotation, as a cloud storage gets it
        return isinstance(values.get("result"), list)
    return any(map(_short_regions, values.values()))


def records(row: InputRow, file: Path, source: DataSource) -> Iterator[BoxRecord]:
    values = row.cells
    if isinstance(values.get("task"), dict):
        values = {"data": values["task"]["data"], "annotations": [values]}
    if isinstance(values.get("data"), dict):
        data = by_key(values["data"])
        task_sentences = [
            line for key in TEXT if key in data for line in cells.sentences(data[key])
        ]
        annotations = [
            _of_results(annotation["result"], task_sentences)
            for annotation in _annotations(values, source)
        ]
    else:
        data, annotations = values, [_of_cells(values, source)]
    objects: list[BoxRecord] = []
    for regions, sentences in annotations:
        if len(regions) == 1 and sentences:
            regions[0]["attributes"].setdefault("sentences", sentences)
        elif sentences:
            what = SEVERAL_TARGETS if regions else NO_TARGET
            yield BoxRecord(row.where, sentences=sentences, left_out=what)
        by_picture = defaultdict(list)
        for region in regions:
            by_picture[_image(data, region)].append(region)
        drawn_records: list[BoxRecord] = []
        for image, shown in by_picture.items():
            size = (shown[0].get(f"original_{side}") for side in ("width", "height"))
            picture = image_record(row.where, file, image, *size)
            picture.box_format = "xyxy-percent"
            drawn_records += shape_records(picture, map(_shape, shown), source)
        objects += _new_objects(drawn_records, objects)
    yield from objects


def _new_objects(drawn_records: list[BoxRecord], earlier: list[BoxRecord]) -> list[BoxRecord]:
    """An object that an earlier annotation of the task has only gains the sentences."""

    def shared_area(record: BoxRecord, other: BoxRecord) -> float:
        is_alike = (record.image, record.category) == (other.image, other.category)
        if not (is_alike and record.box and other.box):
            return 0
        return overlap(*((a, b, c - a, d - b) for a, b, c, d in (record.box, other.box)))

    new, free = [], list(earlier)
    for record in drawn_records:
        same = max(free, key=partial(shared_area, record), default=None)
        if same and not record.problem and shared_area(record, same) >= SAME_OBJECT:
            same.sentences = [*same.sentences, *record.sentences]
            free.remove(same)
        else:
            new.append(record)
    return new


def _annotations(task: dict[str, Any], source: DataSource) -> list[Any]:
    given = [annotation for key in _ANNOTATIONS for annotation in task.get(key) or ()]
    if not given and (made := [p for p in task.get("predictions") or () if isinstance(p, dict)]):
        source.warn("Tasks that nobody has annotated were read from their last prediction.")
        return made[-1:]
    kept = [
        annotation
        for annotation in given
        if not (annotation.get("was_cancelled") or annotation.get("skipped"))
    ]
    return [annotation for annotation in kept if annotation.get("ground_truth")] or kept


def _of_results(
    results: list[Any], task_sentences: list[str]
) -> tuple[list[_RegionValue], list[str]]:
    """The regions, and the sentences that belong to none. A region's results share its id."""
    regions: dict[Any, _RegionValue] = {}
    texts: dict[Any, dict[str, list[str]]] = defaultdict(dict)
    for number, result in enumerate(results):
        value, name = result.get("value") or {}, str(result.get("from_name", ""))
        key = result.get("id", number)
        if _is_region(value):
            region = regions.setdefault(key, {"attributes": {"ann_id": result.get("id")}})
            region |= {k: v for k, v in result.items() if k in _OF_THE_PICTURE} | value
            if note := (result.get("meta") or {}).get("text"):
                region["attributes"]["meta"] = " ".join(cells.sentences(note))
        if "text" in value:
            texts[key][name] = cells.sentences(value["text"])
        elif "choices" in value and key in regions:
            regions[key]["attributes"][name] = ", ".join(value["choices"])
    loose: list[str] = []
    for key, fields in texts.items():
        # Beside a field that is named as sentences are, others hold remarks.
        named = [name for name in fields if column_key(name) in _TEXT] or list(fields)
        sentences = [line for name in named for line in fields.pop(name)]
        if key in regions:
            remarks = {name: " ".join(lines) for name, lines in fields.items()}
            regions[key]["attributes"] |= remarks | {"sentences": sentences}
        else:
            loose += sentences
    is_described = any("sentences" in region["attributes"] for region in regions.values())
    return list(regions.values()), [] if is_described else loose or task_sentences


def _of_cells(values: dict[str, Any], source: DataSource) -> tuple[list[_RegionValue], list[str]]:
    """Here a region's results share only their place, and its text is a bare entry of a list."""
    regions: dict[str, _RegionValue] = {}
    for value in values.values():
        for item in filter(_is_region, _short_regions(value)):
            region = regions.setdefault(repr([item.get(key) for key in _PLACE]), {"attributes": {}})
            region |= item
            if "text" in item:
                region["attributes"]["sentences"] = cells.sentences(item["text"])
    listed = list(regions.values())
    key = next((key for key in _TEXT if not cells.is_missing(values.get(key))), "?")
    if values.keys().isdisjoint(_TEXT):
        for name in values:
            if isinstance(cell := cells.nested(values[name]), list) and str in map(type, cell):
                source.warn(f"If {name:.60} holds the boxes' sentences, name it `sentence`.")
    texts = cells.nested(values.get(key))
    if not (isinstance(texts, list) and len(texts) == len(listed)):
        bare = (
            [item for item in texts if not _is_region(item)] if isinstance(texts, list) else texts
        )
        return listed, cells.sentences(bare)
    for region, text in zip(listed, texts, strict=True):
        if not _is_region(text):
            region["attributes"]["sentences"] = cells.sentences([text])
    return listed, []


def _image(data: dict[str, Any], region: _RegionValue) -> Any:
    """A task's keys are the project's own choice. Of several pictures, a region names its own."""
    pictures = {
        key: names
        for key, value in data.items()
        if (names := _picture_names(value, key in ROLES["image"].split()))
    }
    if not pictures:
        raise InputError("It names no image. Export a project whose tasks are pictures.")
    tag = column_key(str(region.get("to_name", "")))
    files = {key: names for key, names in pictures.items() if cells.is_picture_name(names[0])}
    names, *others = [pictures[tag]] if tag in pictures else (files or pictures).values()
    # A further key may only repeat the file's name, without its folder.
    is_alone = all(names[0].endswith(other[0]) or other[0].endswith(names[0]) for other in others)
    if not is_alone or (len(names) > 1 and "item_index" not in region):
        raise InputError(
            f"Its task has several pictures ({', '.join(pictures)[:200]}), and a region does not "
            "say on which it lies. Export the full JSON, with each picture under the name of its "
            "<Image> tag (`to_name`), or remove the pictures that were not drawn on."
        )
    return names[region.get("item_index") or 0]


def _picture_names(value: Any, is_named_so: bool) -> list[str]:
    listed = cells.nested(value)
    names = listed if isinstance(listed, list) else [value]
    is_text = all(isinstance(name, str) and name for name in names)
    return names if is_text and (is_named_so or all(map(cells.is_picture_name, names))) else []


def _labels(region: _RegionValue, plain: bool = True) -> list[Any]:
    """Under `rectanglelabels`, `polygonlabels` and the like, or under plain `labels`."""
    keys = [key for key in region if key.endswith("labels") and (plain or key != "labels")]
    return [region[key] for key in keys if region[key]]


def _shape(region: _RegionValue) -> Shape:
    label = next(iter(_labels(region)), None)
    return Shape(partial(_corners, region), label, region["attributes"])


def _corners(region: _RegionValue) -> Corners | None:
    if "points" in region:
        return around_pairs(region["points"])
    if "radiusX" not in region and "height" not in region:  # a key point, or a brush's strokes
        return None
    angle = math.radians(cells.number(region.get("rotation") or 0))
    # A turn keeps lengths in pixels, so y is brought to the scale of x.
    aspect = 1.0
    if angle:
        width, height = region.get("original_width"), region.get("original_height")
        if not (width and height):
            raise InputError("It is turned, but lacks original_width. Export the project again.")
        aspect = cells.number(height) / cells.number(width)
    if "radiusX" in region:
        x, y, across, down = numbers(region, "x y radiusX radiusY")
        a, b, c, d = around_ellipse(x, y * aspect, across, down * aspect, angle)
    else:
        x, y, across, down = numbers(region, "x y width height")
        a, b, c, d = around_hinged(x, y * aspect, across, down * aspect, angle)
    if max(x, y, across, down) > _MOST_PERCENT:
        raise InputError("Its numbers are no percentages, as Label Studio's are. Convert them.")
    return a, b / aspect, c, d / aspect
