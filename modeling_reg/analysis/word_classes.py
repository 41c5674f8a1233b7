"""Lists of words whose shares are reported together: three built in, and the user's own."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from dataset_scripts.limits import load_json, load_yaml
from modeling_reg.model.errors import InputError
from modeling_reg.model.files import as_stored

_LOCATION = """left right top bottom middle center centre front back upper lower leftmost rightmost
topmost bottommost far farthest furthest near nearest closest closer corner side edge foreground
background rear"""
_COLOUR = """black white gray grey red green blue yellow orange purple pink brown tan beige gold
golden silver maroon navy teal cyan magenta violet turquoise blond blonde"""
LOCATION_WORDS, COLOUR_WORDS = frozenset(_LOCATION.split()), frozenset(_COLOUR.split())
# What people call COCO's categories besides their names.
_CATEGORY = """man woman guy girl boy lady kid child baby dude player people bike motorbike plane
sofa table phone doughnut hotdog teddy glass screen monitor computer fridge"""


def built_in_classes(categories: Iterable[str]) -> dict[str, list[str]]:
    """Category words are the last word of each of the data's categories, and common synonyms."""
    location, colour = LOCATION_WORDS, COLOUR_WORDS
    names = {word for name in categories for word in name.lower().split()[-1:]}
    category = (names | set(_CATEGORY.split())) - location - colour
    return {"location": sorted(location), "colour": sorted(colour), "category": sorted(category)}


def read_word_classes(path: Path) -> dict[str, list[str]]:
    """A YAML or JSON file of `name: [word, ...]`. Every word stays text, `on` and `15` too."""
    shape = "Write one class a line, such as: size: [big, small]"
    try:
        if path.suffix.lower() == ".json":
            classes = load_json(as_stored(path), parse_int=str, parse_float=str)
        else:
            classes = load_yaml(as_stored(path).read_bytes(), path, as_text=True)
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"--word-classes: there is no file {path}.") from None
    except InputError as error:
        raise InputError(f"{error} {shape}") from None
    if not isinstance(classes, dict) or not classes:
        raise InputError(f"{path} holds no word classes. {shape}")
    for name, words in classes.items():
        if not isinstance(words, list) or not words:
            raise InputError(f"{path}: the class '{name}' is not a list of words. {shape}")
        for word in words:
            if not isinstance(word, str) or len(word.split()) != 1:
                raise InputError(
                    f"{path}: {word!r} in the class '{name}' is not a single word. "
                    "Separate words with commas."
                )
    return {
        name: sorted({unicodedata.normalize("NFC", word).strip().lower() for word in words})
        for name, words in classes.items()
    }
