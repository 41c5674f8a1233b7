"""A speaker's expression, with the user's own class as its noun. Needs no torch."""

import re
from dataclasses import replace
from itertools import takewhile

from modeling_reg.training.nouns import role_words, worn_words
from modeling_reg.verifying.phrases import (
    AGES,
    COLOURS,
    LINKS,
    PLACE_OF,
    Phrase,
    is_noun,
    is_person,
)

_CODE = re.compile(r"/[mg]/\w+|(?:n|(?:label|class|category)\W*)?[\d\W]*", re.IGNORECASE)
_PEOPLE = ("human", "adult", "pedestrian", "persons", "men", "women")


def name_of(category: str | None) -> str | None:
    """`Traffic_Light` is "traffic light", and `USB cable` stays. A number or a code is no name."""
    if not category or _CODE.fullmatch(category) or _CODE.fullmatch(category.replace("_", " ")):
        return None
    words = category.replace("_", " ").split()
    return " ".join(word.lower() if word[1:] == word[1:].lower() else word for word in words)


def is_someone(name: str) -> bool:
    last = name.lower().split()[-1]
    return is_person(last) or last in role_words() or last in _PEOPLE


def _is_on_someone(name: str) -> bool:
    return is_someone(name) or name.lower() in worn_words()


def renamed(text: str, name: str) -> Phrase:
    said = Phrase.of(text, name)
    if (noun := said.noun) is None:  # "red thing on left": of its head, only what is surely no noun
        head = tuple(takewhile(lambda word: word not in LINKS, said.before))
        kept = [w for w in head if w in PLACE_OF] + [w for w in head if w in COLOURS][:1]
        said = Phrase(tuple(kept), name, said.before[len(head) :])
    elif noun in worn_words() and is_someone(name):  # "red shirt" is her who wears it
        bare = said.without_places()
        worn = [word for word in bare.before if word not in ("the", "a", "an")]
        where = tuple(word for word in said.before if word in PLACE_OF)
        wearing = ("in", *worn, noun) if worn else ()  # "person in shoe" says nothing
        said = Phrase(where, name, (*wearing, *said.after))
    elif _is_on_someone(noun) and is_noun(name.lower()) and not _is_on_someone(name):
        said = said.without_looks()  # those were of someone nearby
    own = set(name.lower().split())
    if is_person(said.noun) and said.noun not in own:  # a "little boy" is no "little person"
        said = replace(said, before=tuple(word for word in said.before if word not in AGES))
    before = [word for word in said.before if word not in own]
    while before and is_noun(before[-1]) and before[-1] not in (*COLOURS, "baby"):
        before.pop()  # the rest of the old noun, as in "pizza slice"
    if before[-1:] in (["a"], ["an"]):
        before[-1] = "an" if name[0].lower() in "aeiou" else "a"
    named = replace(said, before=tuple(before), noun=name)
    return named.without_looks() if own.intersection(named.without_places().after) else named
