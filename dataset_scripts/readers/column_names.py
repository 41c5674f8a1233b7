"""Which of a row's columns means what. Names are `column_key`s, the likeliest first."""

import functools
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain

from dataset_scripts.boxes import EITHER, QWEN

NUMBERED_CATEGORY = ("categoryid", "classid", "labelid")
ROLES = {
    "image": "image imagepath imgpath imagefile imgfile imagefilename filepath filename imagename "
    "imgname img file path photo picture imageurl cocourl url sourceref",
    "image_id": "imageid imgid cocoid",
    "ref_id": "refid referentid referenceid",
    "row_id": "id",
    "ann_id": "annid annotationid objectid regionid detectionid",
    "split": "split splitname subset set partition",
    "category": "category categoryname classname class labelname label objectclass objectname "
    "displayname tagname rectanglelabels categories labels bboxeslabels classes "
    + " ".join(NUMBERED_CATEGORY),
    "width": "imagewidth imgwidth imagew imgw width originalwidth",
    "height": "imageheight imgheight imageh imgh height originalheight",
    "objects": "objects",
    "crowd": "iscrowd crowd isgroupof groupof",
    "box_format": "boxformat bboxformat boxmode bboxmode",
}
TEXT = (  # noqa: SIM905
    "sentences sentence sents sent expressions expression referringexpressions "
    "referringexpression refexps refexp captions caption phrases phrase descriptions description "
    "references reference refs answers answer texts text query utterance raw"
).split()
TEXT_IDS = frozenset(name + ending for name in TEXT for ending in ("id", "ids")) - {
    *ROLES["ref_id"].split(),
    *("queryid", "answerid"),  # these usually number the rows
}
SCORES = frozenset(("score", "scores", "confidence", "conf", "probability"))

_PARTS = {
    "x": "x x1 x0 xmin minx left xtl xleft topleftx",
    "y": "y y1 y0 ymin miny top ytl ytop toplefty",
    "x2": "x2 xmax maxx right xbr xright bottomrightx",
    "y2": "y2 ymax maxy bottom ybr ybottom bottomrighty",
    "cx": "cx xc xcenter xcentre centerx centrex xmid",
    "cy": "cy yc ycenter ycentre centery centrey ymid",
    "w": "w width",
    "h": "h height",
}
_SHAPES = {"xyxy": "x y x2 y2", "cxcywh": "cx cy w h", "xywh": "x y w h"}
_BOX = ("bbox", "box", "boundingbox", "bboxes", "boxes", "rect", "region", "coordinates", "coords")
_UNITS = {
    "": "",
    **dict.fromkeys(("norm", "normalized", "normalised", "rel", "relative"), "-norm"),
    **dict.fromkeys(("percent", "pct"), "-percent"),
    "1000": "-1000",
}
_FOUR_CORNERS = tuple(f"{axis}{corner}" for corner in "1234" for axis in "xy")
_ANGLE = re.compile(r"(?:b?box)?(?:rotation|angle|theta)(deg|rad|)(?:rees?|ians?)?")

_PART_NAMES = {  # column -> part, and the format's suffix; plain `width` comes last
    column: (part, suffix)
    for prefix in ("bbox", "box", "")
    for part, names in _PARTS.items()
    for name in names.split()
    for unit, suffix in _UNITS.items()
    for column in (prefix + name + unit, unit + prefix + name)
}
_PART_RANKS = {column: rank for rank, column in enumerate(_PART_NAMES)}
_BOX_NAMES = {  # column -> format, or "" where it names no shape
    column: shape and shape + suffix
    for shape in (*_SHAPES, "yxyx", "")
    for unit, suffix in _UNITS.items()
    for name in (*_BOX, *([""] if shape else []))
    for column in (name + shape + unit, unit + name + shape)
} | {
    "detectionboxes": "yxyx",  # TensorFlow's
    "box2d": "yxyx-1000",  # Gemini's
    "bbox2d": QWEN,
}
KNOWN_COLUMNS = frozenset(
    chain(
        *map(str.split, ROLES.values()),
        TEXT,
        (f"{name}{number}" for name in TEXT for number in range(10)),
        _PART_NAMES,
        _BOX_NAMES,
    )
)
SEGMENTATION_COLUMNS = ("segmentation", "segmentations")


@dataclass(frozen=True)
class ColumnRoles:
    roles: dict[str, str]
    box: tuple[str, ...]  # one column, four, or eight for four corners; none if it has no box
    box_format: str | None
    text: tuple[str, ...]
    angle: tuple[str, str] | None  # its column, and "deg", "rad" or "" as that says

    @functools.cached_property
    def used(self) -> frozenset[str]:
        return frozenset((*self.roles.values(), *self.box, *self.text))


def _box_parts(keys: Collection[str]) -> tuple[tuple[str, ...], str | None]:
    if all(key in keys for key in _FOUR_CORNERS):
        return _FOUR_CORNERS, "xyxy"
    if all(key in keys for key in ("x0", "y0", "x1", "y1")):
        return ("x0", "y0", "x1", "y1"), "xyxy"
    parts: dict[str, str] = {}
    for key in sorted(set(keys) & _PART_NAMES.keys(), key=_PART_RANKS.__getitem__):
        parts.setdefault(_PART_NAMES[key][0], key)
    for shape, needed in _SHAPES.items():
        if all(part in parts for part in needed.split()):
            columns = tuple(parts[part] for part in needed.split())
            return columns, shape + _PART_NAMES[columns[0]][1]
    return (), None


def _tools_format(keys: Collection[str]) -> str:
    """Several tools write x, y, width and height, and only their other keys tell which."""
    if "rectanglelabels" in keys or ("originalwidth" in keys and "originalheight" in keys):
        return "xywh-percent"  # Label Studio
    if "confidence" in keys and "class" in keys:
        is_roboflow = "predictiontype" in keys or "detectionid" in keys
        return "cxcywh" if is_roboflow else f"xywh{EITHER}cxcywh"
    return "xywh"


@functools.lru_cache(maxsize=256)
def columns_of(keys: tuple[str, ...]) -> ColumnRoles:
    box, box_format = _box_parts(keys)
    whole = [name for name in _BOX_NAMES if name in keys]
    # Beside a `bbox`, x and y may be a point, and width and height the image's.
    if whole and (not box or (whole[0] == "bbox" and box_format == "xywh")):
        chosen = min(whole, key=lambda name: any(unit and unit in name for unit in _UNITS))
        box, box_format = (chosen,), _BOX_NAMES[chosen] or None
    elif box == ("x", "y", "width", "height"):
        box_format = _tools_format(keys)
    free = set(keys) - set(box)
    roles = {}
    for role, names in ROLES.items():
        if present := [name for name in names.split() if name in free]:
            roles[role] = present[0]
    numbered = ([key for key in keys if re.fullmatch(rf"{name}\d*", key)] for name in TEXT)
    angles = ((key, match[1]) for key in keys if (match := _ANGLE.fullmatch(key)))
    text = tuple(next(filter(None, numbered), ()))
    return ColumnRoles(roles, box, box_format, text, next(angles, None))
