"""COCO's names: of its image files, with the ids within them, and of its categories."""

import re

_STEM_2014, _COUNT = r"COCO_(?:train|val)2014_(\d{12})", r"(?:_\d+)?"
_COCO_NAME = re.compile(rf"(?:{_STEM_2014}{_COUNT}|(000000\d{{6}}))(?:\.\w+)?")
_COCO_FOLDER = re.compile(
    r"(ms|ref)?[-_ ]?coco(g|p|plus|images|dataset)?([^a-z].*)?"
    r"|(train|val|test|unlabeled)201[47](\.zip)?",
    re.IGNORECASE,
)
_PLAIN_FOLDERS = ("", ".", "..", "images", "train", "val")

# For copies of RefCOCO that keep only the number. In order of id; COCO leaves ten ids unused.
_CATEGORY_NAMES = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,"
    "backpack,umbrella,,,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,cup,"
    "fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,"
    "cake,chair,couch,potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,"
    "keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,,book,clock,vase,scissors,"
    "teddy bear,hair drier,toothbrush"
)
COCO_CATEGORIES = {
    number: name for number, name in enumerate(_CATEGORY_NAMES.split(","), 1) if name
}


def is_named_coco(name: str) -> bool:
    """For the name of a folder, a zip or a dataset."""
    return bool(_COCO_FOLDER.fullmatch(name))


def coco_id(image: str, anywhere: bool = False) -> int | None:
    """The id within a COCO file name of 2014 or 2017.

    Video frames are numbered like 2017's files, so in a folder that is not named as COCO's such
    a name counts only with `anywhere`.
    """
    member, _, archive = image.removeprefix("zip://").partition("::")
    folder, _, name = member.rpartition("/")
    match = _COCO_NAME.fullmatch(name)
    if match and match[2] and not anywhere:
        folders = [f for f in f"{archive}/{folder}".split("/") if f not in _PLAIN_FOLDERS]
        if folders and not is_named_coco(folders[-1]):
            return None
    return int(match[1] or match[2]) if match else None


def coco_file_name(image_id: int) -> str:
    return f"COCO_train2014_{image_id:012d}.jpg"


def without_count(image: str) -> str:
    """MiniGPT-v2 ends COCO's name in a count of the image's objects, in place of `.jpg`."""
    return re.sub(rf"({_STEM_2014}){_COUNT}$", r"\1.jpg", image)
