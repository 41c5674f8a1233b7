"""The words that place an object by others: "left of the sofa", "second from right". No torch."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from modeling_reg.text.word_lists import PICTURE_WORDS, PLACE_OF, VIEWPOINTS

NEAR = "near"
_SIDE_OF = r"(?:(?:to|on|at|in) )?(?:the )?(?:far |immediate )?{}(?: hand)?(?: side| end)? of"
_WORDS_OF_RELATION = {  # by the place in which the object leads its landmark
    "left": _SIDE_OF.format("left"),
    "right": _SIDE_OF.format("right"),
    "front": "in ?front of|ahead of",
    "back": "behind|in back of",
    "top": "on top of|atop|above|over",
    "bottom": "below|under|underneath|beneath",
    NEAR: "(?:right )?(?:next to|beside|by)|alongside|(?:close|closer|closest|nearest|near) to"
    "|near|nearest|against|touching|(?:in )?between|in the (?:middle|center|centre) of",
}
# "Left of the picture" and "near the top" are places, and have no landmark.
_NO_LANDMARKS = {*VIEWPOINTS, *PICTURE_WORDS, *PLACE_OF, "scene", "viewer", "edge", "far", "itself"}
_NO_LANDMARKS -= {word for word, place in PLACE_OF.items() if place in ("big", "small", "tall")}
_RELATION = re.compile(
    r"\b(?:(?:that|which|who) (?:is|are) )?(?:(?:just|directly) )?(?:"
    + "|".join(f"(?P<{name}>{words})" for name, words in _WORDS_OF_RELATION.items())
    + rf") (?!(?:the |this )?(?:{'|'.join(sorted(_NO_LANDMARKS))})\b|to\b)"
)
_NUMBERS = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5}
_NUMBERS |= {"1st": 1, "2nd": 2, "3rd": 3, "4th": 4, "5th": 5}
_RANK = re.compile(
    rf"\b({'|'.join(_NUMBERS)}) (.*?)(?:from|to) (?:the )?(left|right|top|bottom|front|back)\b"
)


class Relation(NamedTuple):
    place: str  # or `NEAR`
    landmark: str  # the words for the other object


class Rank(NamedTuple):
    number: int  # from 1
    place: str  # where the count begins


def split_at_relation(words: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The words before the first relation, and those from there on."""
    text = " ".join(words)
    cut = match.start() if (match := _RELATION.search(text)) else len(text)
    return tuple(text[:cut].split()), tuple(text[cut:].split())


def relations_in(words: Sequence[str]) -> list[Relation]:
    matches = [*_RELATION.finditer(text := " ".join(words))]
    ends = [match.start() for match in matches[1:]] + [len(text)]
    return [
        Relation(str(match.lastgroup), text[match.end() : end].strip().removesuffix(" and"))
        for match, end in zip(matches, ends, strict=False)
    ]


def take_rank(text: str) -> tuple[Rank | None, str]:
    """Of "second cup from the left", its rank and "cup"."""
    if not (match := _RANK.search(text)):
        return None, text
    rest = f"{text[: match.start()]} {match[2]} {text[match.end() :]}"
    return Rank(_NUMBERS[match[1]], match[3]), " ".join(rest.split())
