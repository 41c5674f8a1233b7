"""The kinds of thing that an open vocabulary can name, as `nouns.yaml` lists them."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from modeling_reg.text.word_lists import IRREGULAR_PLURALS, NARROWER_KINDS, PEOPLE_CLASSES

PERSON = "person"
_CODE = re.compile(r"/[mg]/\w+|(?:n|(?:label|class|category)\W*)?[\d\W]*", re.IGNORECASE)
_PLURAL_ENDINGS = (
    *(("(?<!s)s", ""), ("(?<=[sxzho])es", ""), ("ies", "y")),
    *(("ves", "f"), ("ves", "fe"), ("men", "man")),
)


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


@cache
def judging_words() -> frozenset[str]:
    """Of a person these are a guess at origin or character."""
    unsaid = _listed()["unsaid"]
    return frozenset(f"{unsaid['character']} {unsaid['origin']} skin skinned complexion".split())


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


def is_someone(name: str) -> bool:
    """As `is_person`, with roles and detectors' words."""
    last = name.lower().split()[-1]
    return is_person(last) or last in role_words() or last in PEOPLE_CLASSES


def name_of(category: str | None) -> str | None:
    """`Traffic_Light` and `trafficlight` are "traffic light", and `USB cable` stays. A number or a
    code is no name.
    """
    if not category or _CODE.fullmatch(category) or _CODE.fullmatch(category.replace("_", " ")):
        return None
    words = category.replace("_", " ").split()
    words = [_run_together().get(word.lower(), word) for word in words]
    return " ".join(word.lower() if word[1:] == word[1:].lower() else word for word in words)


@cache
def _run_together() -> dict[str, str]:
    """As in the classes of PASCAL VOC and Darknet."""
    names = {name.replace(" ", ""): name for name in (*_things(), "tv monitor") if " " in name}
    return {joined: name for joined, name in names.items() if joined not in _things()}


def synonyms_in(category: str | None) -> list[str]:
    """A category may list names, as "couch, sofa" does, or give its sense in brackets."""
    listed = re.split("[,;/]", re.sub(r"\(.*?\)", "", name_of(category) or ""))
    return [" ".join(name.split()) for name in listed if name.strip()]


@lru_cache(maxsize=2**12)
def plain_kind(category: str | None) -> str | None:
    """The same for `Sofa` and `couches`. None for a category that is no name."""
    if not (names := synonyms_in(category)):
        return None
    name = names[0].lower()
    forms = name, *sorted(forms_of(name), key=lambda form: (-len(form), form))
    return next((words[0] for words in map(words_for, forms) if words), forms[-1])


@lru_cache(maxsize=2**16)
def forms_of(noun: str) -> frozenset[str]:
    """The noun, and whatever it may be the plural of."""
    singulars = (re.sub(f"{plural}$", singular, noun) for plural, singular in _PLURAL_ENDINGS)
    return frozenset({noun, IRREGULAR_PLURALS.get(noun, noun), *singulars})


def _entries(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, text.split(","))))


@cache
def word_group(name: str) -> frozenset[str]:
    """The words for what is `worn`, a `body`, a `part`, too `general`, or a `backdrop`."""
    return _entries(_listed()["unspoken"][name]) | (worn_words() if name == "worn" else set())


@cache
def true_names(noun: str) -> frozenset[str]:
    """Every word that is true of a thing of this kind. Empty for a kind that the list lacks."""
    words = words_for(noun)
    if not words:
        return frozenset()
    further = (_listed()["also"].get(words[0], ""), NARROWER_KINDS.get(words[0], ""))
    people = role_words() | PEOPLE_CLASSES if words[0] == PERSON else ()
    return frozenset({*words, *people, *_entries(",".join(further))})


@cache
def _things() -> frozenset[str]:
    groups = (*map(word_group, _listed()["unspoken"]), *map(true_names, _listed()["also"]))
    return frozenset(_kinds_of()).union(*groups)


def is_thing(noun: str) -> bool:
    """As `is_noun`, with the words that only other speakers use."""
    return not _things().isdisjoint(forms_of(noun))
