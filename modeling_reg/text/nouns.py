"""The kinds of thing that an open vocabulary can name, as `nouns.yaml` lists them."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

PERSON = "person"


class Kind(NamedTuple):
    words: tuple[str, ...]  # the plainest first
    caption: str  # what SigLIP is asked


@cache
def _listed() -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())


@cache
def kinds() -> tuple[Kind, ...]:
    parsed = []
    for entry in ",".join(_listed()["kinds"].values()).split(","):
        names = [name.strip() for name in entry.split("=")]
        article = "an" if names[0][0] in "aeiou" else "a"
        words = tuple(re.sub(r" \(.*\)", "", name) for name in names)
        parsed.append(Kind(words, f"a photo of {article} {names[0]}"))
    return tuple(parsed)


@cache
def kind_of(category: str | None) -> int | None:
    """The place in `kinds` of the first that has this word, as its plainest if any has."""
    word = (category or "").lower().replace("_", " ")
    having = [index for index, kind in enumerate(kinds()) if word in kind.words]
    return min(having, key=lambda index: kinds()[index].words[0] != word, default=None)


def words_for(category: str | None) -> tuple[str, ...]:
    """Empty for a category that the list lacks."""
    index = kind_of(category)
    return () if index is None else kinds()[index].words


@cache
def worn_words() -> frozenset[str]:
    """People say "red shirt" for the one who wears it."""
    return frozenset(word.strip() for word in _listed()["kinds"]["things to wear"].split(","))


@cache
def role_words() -> frozenset[str]:
    return frozenset(_listed()["unsaid"]["role"].split())


def unsaid_phrases(spared: Iterable[str] = ()) -> list[tuple[str, ...]]:
    """Words, and pairs of words, that would be a guess about a person."""
    words = set(" ".join(_listed()["unsaid"].values()).split()) - set(spared)
    people = [word for word in words_for(PERSON) if word != "baby"]  # "brown baby cow"
    pairs = [(colour, word) for colour in _listed()["unsaid_of_people"].split() for word in people]
    return [*((word,) for word in sorted(words)), *pairs]


@cache
def _kinds_of() -> dict[str, frozenset[int]]:
    places: dict[str, set[int]] = {}
    for number, kind in enumerate(kinds()):
        for word in kind.words:
            for form in (word, f"{word}s", f"{word}es"):
                places.setdefault(form, set()).add(number)
    return {word: frozenset(numbers) for word, numbers in places.items()}


def are_alike(noun: str, other: str) -> bool:
    """Whether they are two words for one kind."""
    known = _kinds_of()
    return noun == other or not known.get(noun, frozenset()).isdisjoint(known.get(other, ()))


def is_noun(word: str) -> bool:
    return word in _kinds_of()


def is_person(noun: str | None) -> bool:
    return noun in words_for(PERSON)
