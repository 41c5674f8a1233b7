"""Lists of words whose shares are reported together: three built in, and the user's own."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.limits import load_json, load_yaml
from modeling_reg.text.word_lists import COLOUR_WORDS, LOCATION_WORDS, SYNONYMS

_SHAPE = "Write one class a line, such as: size: [big, small]"


def built_in_classes(categories: Iterable[str]) -> dict[str, list[str]]:
    """Category words are the last word of each of the data's categories, and common synonyms."""
    location, colour = LOCATION_WORDS, COLOUR_WORDS
    names = {word for name in categories for word in name.lower().split()[-1:]}
    category = (names | set(" ".join(SYNONYMS.values()).split())) - location - colour
    return {"location": sorted(location), "colour": sorted(colour), "category": sorted(category)}


def read_word_classes(path: Path) -> dict[str, list[str]]:
    """A YAML or JSON file of `name: [word, ...]`. Every word stays text, `on` and `15` too."""
    try:
        if path.suffix.lower() == ".json":
            classes = load_json(as_stored(path), parse_int=str, parse_float=str)
        else:
            classes = load_yaml(as_stored(path).read_bytes(), path, as_text=True)
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"--word-classes: there is no file {path}.") from None
    except InputError as error:
        raise InputError(f"{error} {_SHAPE}") from None
    return checked_classes(classes, path)


def checked_classes(classes: object, path: str | Path) -> dict[str, list[str]]:
    if not isinstance(classes, dict) or not classes:
        raise InputError(f"{path} holds no word classes. {_SHAPE}")
    for name, words in classes.items():
        if not isinstance(words, list | tuple | set) or not words:
            raise InputError(f"{path}: the class '{name}' is not a list of words. {_SHAPE}")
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
