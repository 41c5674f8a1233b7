"""The VGG Image Annotator: its JSON and CSV exports, and the projects of versions 2 and 3."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dataset_scripts.boxes import around_ellipse
from dataset_scripts.readers import cells
from dataset_scripts.readers.column_names import ROLES, columns_of
from dataset_scripts.readers.tables import InputRow, column_key
from dataset_scripts.readers.tools.shapes import (
    Shape,
    around_pairs,
    image_record,
    numbers,
    shape_records,
)
from dataset_scripts.records import BoxRecord, DataSource
from modeling_reg.core.boxes import Corners
from modeling_reg.core.errors import InputError

NAME = "VIA"
COLUMNS = frozenset(("regionshapeattributes", "regionattributes"))
_CATEGORY = (*ROLES["category"].split(), "name", "type", "object", "objects", "objecttype")
_SHAPES_OF_3 = {2: "rect x y width height", 3: "circle cx cy r", 4: "ellipse cx cy rx ry"}
_POLYGONS_OF_3 = (7, 8)


def entries(content: dict[str, Any]) -> Iterable[Any] | None:
    """A row for each picture, if the JSON object is VIA's."""
    if all(isinstance(content.get(key), dict) for key in ("project", "file", "metadata")):
        return _of_version_3(content)
    pictures = content.get("_via_img_metadata", content)
    values = list(pictures.values()) if isinstance(pictures, dict) else []
    is_via = any(
        isinstance(entry, dict) and {"filename", "regions"} <= set(entry) for entry in values
    )
    return values if is_via else None


def _of_version_3(project: dict[str, Any]) -> Iterator[Any]:
    regions = defaultdict(list)
    try:
        for item in project["metadata"].values():
            if item.get("xy"):  # else it is of the whole picture
                view = project.get("view", {}).get(str(item["vid"]), {"fid_list": [item["vid"]]})
                if len(view["fid_list"]) > 1:
                    raise InputError(
                        "A view of the VIA project has several pictures, and its regions do not "
                        "say on which they lie. Give each picture a view of its own."
                    )
                name = project["file"][str(view["fid_list"][0])]["fname"]
                regions[name].append(_region_of_3(item, project.get("attribute", {})))
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise InputError(cells.misshapen(NAME, error)) from None
    return ({"filename": name, "regions": listed} for name, listed in regions.items())


def _region_of_3(item: dict[str, Any], known: dict[str, Any]) -> dict[str, Any]:
    kind, *values = item["xy"]
    name, *parts = _SHAPES_OF_3.get(kind, "line").split()
    shape = {"name": name, **dict(zip(parts, values, strict=False))}
    if kind in _POLYGONS_OF_3:
        shape = {"name": "polygon", "all_points_x": values[::2], "all_points_y": values[1::2]}
    attributes = {
        known[key]["aname"]: (known[key].get("options") or {}).get(value, value)
        for key, value in item.get("av", {}).items()
    }
    return {"shape_attributes": shape, "region_attributes": attributes}


def _regions(row: InputRow) -> list[Any]:
    if "regionshapeattributes" in row.cells:
        shape = cells.nested(row.cells["regionshapeattributes"])
        attributes = cells.nested(row.cells.get("regionattributes"))
        return [{"shape_attributes": shape, "region_attributes": attributes}] if shape else []
    regions = row.cells.get("regions") or []
    return list(regions.values()) if isinstance(regions, dict) else regions


def is_entry(row: InputRow) -> bool:
    if "regionshapeattributes" in row.cells:
        return True
    regions = _regions(row)
    first = regions[0] if isinstance(regions, list) and regions else None
    return isinstance(first, dict) and "shape_attributes" in first


def records(row: InputRow, file: Path, source: DataSource) -> Iterator[BoxRecord]:
    picture = image_record(row.where, file, row.cells["filename"])
    return shape_records(
        picture, (_shape(region, source) for region in _regions(row) if region), source
    )


def _shape(region: dict[str, Any], source: DataSource) -> Shape:
    attributes = {
        # Check boxes are an object of those that are ticked.
        name: ", ".join(filter(value.get, value)) if isinstance(value, dict) else value
        for name, value in (region.get("region_attributes") or {}).items()
    }
    titles = {column_key(name): name for name in attributes}
    columns = columns_of(tuple(titles))
    rest = [key for key in titles if key not in columns.used]
    known = [key for key in _CATEGORY if key in titles] or (rest if len(rest) == 1 else [])
    label = attributes.pop(titles[known[0]]) if known else None
    if rest and not known:
        source.warn(f"If one of {', '.join(sorted(rest))[:200]} is the category, name it `class`.")
    shape = region["shape_attributes"]
    return Shape(partial(_corners, shape), label, attributes, None, shape["name"] != "rect")


def _corners(shape: dict[str, Any]) -> Corners | None:
    if shape["name"] == "rect":
        x, y, width, height = numbers(shape, "x y width height")
        return x, y, x + width, y + height
    if shape["name"] == "circle":
        return around_ellipse(*numbers(shape, "cx cy r r"))
    if shape["name"] == "ellipse":
        return around_ellipse(*numbers({"theta": 0} | shape, "cx cy rx ry theta"))
    if shape["name"] == "polygon":
        return around_pairs(list(zip(shape["all_points_x"], shape["all_points_y"], strict=True)))
    return None
