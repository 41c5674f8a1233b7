"""The English word lists, but for the nouns of an open vocabulary, which `nouns` has;
and the word classes whose shares an analysis reports: three built in, and the user's own.

Several lists name much the same thing, such as places. They differ on purpose: each was tuned for
one reader, and a word more or less moves that reader's results.
"""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from dataset_scripts.coco_names import COCO_CATEGORIES
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.limits import load_json, load_yaml

_SHAPE = "Write one class a line, such as: size: [big, small]"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Small words

ARTICLES = _words("a an the")
DETERMINERS = ARTICLES | _words("this that these those his her their")
_COMMON_LINKS = _words("on in at to of from that is and")
# These join a noun to what is said of it.
LINKS = _COMMON_LINKS | _words("with wearing which who")
# These lead to a place, as in "on the very left", and the listener drops them with it.
LISTENER_LINKS = _COMMON_LINKS | ARTICLES | _words("us you very one up")
# These tie the object to another, or count others, which neither a crop nor a box can confirm.
TIES = _words("next near behind beside between above below under over by against touching than not")
_COMMON_ORDINALS = _words("first second third last 1st 2nd 3rd")
ORDINALS = _COMMON_ORDINALS | _words("fourth fifth 4th other")

# Places

EDGES = _words("left right top bottom")
_COMMON_PLACES = EDGES | _words(
    "middle center centre front back upper lower leftmost rightmost far farthest furthest nearest "
    "closest corner side edge foreground background"
)
# The word class `location` of an analysis.
LOCATION_WORDS = _COMMON_PLACES | _words("topmost bottommost near closer rear")
# These name no thing, even where the parser takes them for nouns.
PLACE_NOUNS = LOCATION_WORDS | _words(
    "row column end way distance forefront o'clock oclock area position quadrant spot part portion "
    "section half rt lt lft rite"
)
# The listener leaves these to the boxes, since no crop shows them.
LISTENER_PLACES = _COMMON_PLACES | _COMMON_ORDINALS | _words("most row")
# The places and sizes that boxes can confirm, with the words for each.
_WORDS_OF_PLACE = {
    "left": "left leftmost",
    "right": "right rightmost",
    "top": "top upper topmost highest higher",
    "bottom": "bottom lower lowest",
    "middle": "middle center centre",
    "corner": "corner",
    "front": "front foreground closest closer nearest nearer",
    "back": "back background rear farthest furthest",
    "big": "big bigger biggest large larger largest",
    "small": "small smaller smallest little tiny",
    "tall": "tall taller tallest",
    "short": "shorter shortest",
}
PLACE_OF = {word: place for place, words in _WORDS_OF_PLACE.items() for word in words.split()}
OPPOSITES = {"left": "right", "top": "bottom", "back": "front", "small": "big", "short": "tall"}
PLACE_PREPOSITIONS = dict.fromkeys(sorted(EDGES), "on") | {"middle": "in"}  # "dog on left"

# Colours

BASIC_COLOURS = (
    *("black", "white", "gray", "red", "orange", "yellow"),
    *("green", "blue", "purple", "pink", "brown"),
)
# The word class `colour` of an analysis.
COLOUR_WORDS = frozenset(BASIC_COLOURS) | _words(
    "grey tan beige gold golden silver maroon navy teal cyan magenta violet turquoise blond blonde"
)
COLOURS_THAT_NAME_THINGS = _words("orange blond blonde lime cream olive peach light")
# Any of these may be a colour where the parser sees a noun.
COLOURS_AND_SHADES = (
    COLOUR_WORDS | COLOURS_THAT_NAME_THINGS | _words("dark khaki burgundy lavender aqua neon")
)

# People

WORDS_OF_SEX = {"man": _words("man guy dude boy"), "woman": _words("woman lady girl")}
SEX_OF = {word: sex for sex, words in WORDS_OF_SEX.items() for word in words}
GENDERED_WORDS = frozenset(SEX_OF) | _words(
    "men male gentleman he his women female she her mom mother dad father"
)
CHILD_WORDS = _words("boy kid child baby")  # people say "girl" of women too
AGES = _words("little young younger old older")
PEOPLE_CLASSES = _words("human adult pedestrian persons men women")  # as detectors call them
TOP_KINDS = _words("tank halter tube crop bikini striped plaid floral")  # a "top" that is worn

# Things

# The last words of COCO's categories.
COCO_NOUNS = frozenset(name.split()[-1] for name in COCO_CATEGORIES.values()) - COLOUR_WORDS
_COMMON_PICTURES = _words("picture pic photo image frame screen")
# The picture itself, as in "left of the picture".
PICTURE_WORDS = _COMMON_PICTURES | _words("photograph shot")
# What a place is seen from or lies within, as in "closest to us".
VIEWPOINTS = _COMMON_PICTURES | _words("us you me camera")
# A prompted model's words for its task and its pictures, which name nothing in the scene.
EMPTY_NOUNS = ("object", "objects", "image", "scene", "thing", "item", "answer")
IRREGULAR_PLURALS = {
    "children": "child", "mice": "mouse", "geese": "goose", "feet": "foot", "oxen": "ox",
}  # fmt: skip
# These stand where a noun could, and name no kind of thing.
NO_KINDS = _words(
    """one ones it this that these those them he she him her his their its my your i we you us me
    something anything nothing none stuff thingy piece pieces bit bunch pile stack group pair set
    lot number kind type sort view close-up closeup blur blob noise static pattern texture shape
    color colors colour colours pixel pixels mess mix mixture collection variety array series
    reflection shadow design sorry yes unknown two three four five six all both any some only just
    very most more less almost whole full partial entire main plain empty open close clear blurry
    fuzzy noisy grainy abstract unclear visible hidden bright darker lighter pale colorful long
    longer short huge medium wide thin thick fat round flat straight vertical horizontal wooden
    metal plastic leather plaid stripe stripes bald new cut off out up down away upside there here
    alone same different they things space place whatever anywhere further"""
)
# What follows these is another thing, even where no noun went before, as in "holding a cup".
TRANSITIVE_VERBS = _words(
    "holding wearing riding carrying using touching cutting throwing catching hitting pulling "
    "pushing feeding petting playing covering containing has have holds wears"
)
# What people call COCO's categories besides their names.
SYNONYMS = {
    "person": "man woman guy girl boy lady kid child baby dude player people",
    "bicycle": "bike",
    "motorcycle": "bike motorbike",
    "airplane": "plane",
    "couch": "sofa",
    "dining table": "table",
    "cell phone": "phone",
    "donut": "doughnut",
    "hot dog": "hotdog",
    "teddy bear": "teddy",
    "wine glass": "glass",
    "tv": "screen monitor",
    "laptop": "computer",
    "refrigerator": "fridge",
}
# Listed kinds of which a class is true as well, since a duck is a bird.
NARROWER_KINDS = {
    "ball": "baseball, basketball, football, golf ball, soccer ball, tennis ball, volleyball",
    "bear": "polar bear, panda",
    "bed": "bunk bed",
    "bird": "chicken, cockatoo, crane, crow, duck, eagle, finch, flamingo, goose, grouse, gull, "
    "hawk, heron, hummingbird, jay, kingfisher, magpie, ostrich, owl, parrot, peacock, pelican, "
    "penguin, pheasant, pigeon, puffin, quail, robin, rooster, sandpiper, sparrow, stork, swan, "
    "toucan, turkey, vulture, woodpecker",
    "boat": "canoe, ferry, gondola, kayak, raft, sailboat, ship, speedboat, yacht",
    "cake": "cupcake",
    "car": "convertible, jeep, limousine, police car, race car, taxi",
    "chair": "armchair, high chair, rocking chair",
    "cow": "ox",
    "sandwich": "burger",
    "sheep": "ram",
    "table": "desk",
    "tie": "bow tie",
    "train": "locomotive, tram",
    "truck": "fire truck, garbage truck, tow truck",
}
# A soccer ball is a ball, but these are not what their last word says.
IDIOMS = frozenset({
    "hot dog", "teddy bear", "guinea pig", "red panda", "sea lion", "cable car", "jet ski",
    "satellite dish", "punching bag", "ferris wheel", "quad bike",
})  # fmt: skip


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
