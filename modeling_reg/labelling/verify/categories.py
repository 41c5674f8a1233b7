"""A speaker's expression, with the user's own class as its noun. Needs no torch."""

import re
from dataclasses import replace

from modeling_reg.labelling.verify.phrases import (
    AGES,
    COLOURS,
    LINKS,
    ORDINALS,
    PLACE_OF,
    TIES,
    Phrase,
    is_noun,
    is_person,
)
from modeling_reg.text.nouns import role_words, worn_words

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


def _head(words: tuple[str, ...]) -> tuple[str, ...]:
    """What precedes the first link or relation, such as "on", "next to" or "left of"."""
    for place, word in enumerate(words):
        is_side = word in PLACE_OF and words[place + 1 : place + 2] == ("of",)
        if is_side or word in TIES or word in LINKS - {"and"}:
            return words[:place]
    return words


def _names_another(said: Phrase) -> bool:
    """As in "blue gizmo near dog", where the object's own noun is not known for one."""
    head = _head(said.before)
    is_tied = said.before[len(head) :][:1] not in ((), ("of",))  # unlike "half of sandwich"
    return is_tied and not {*head} <= {*PLACE_OF, *ORDINALS, *COLOURS, "the", "far", "very"}


def renamed(text: str, name: str) -> Phrase:
    said = Phrase.of(text, name)
    if (noun := said.noun) is None or _names_another(said):
        head = _head(said.before)  # of "red thing on left", only what is surely no noun is kept
        kept = [w for w in head if w in PLACE_OF or w in ORDINALS]
        kept += [w for w in head if w in COLOURS][:1]
        said = Phrase(tuple(kept), name, tuple(said.text.split()[len(head) :]))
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
