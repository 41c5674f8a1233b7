"""Whether an expression names the right kind of thing, and if not, where its name may come from.

docs/concepts/scores.md#naming has the definitions. The rules are English, and need no model.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import nan

import pandas as pd

from modeling_reg.core.errors import InputError
from modeling_reg.text.answers import referring_phrase
from modeling_reg.text.language import ENGLISH, checked_language, language_of
from modeling_reg.text.nouns import (
    PERSON,
    forms_of,
    is_noun,
    is_thing,
    synonyms_in,
    true_names,
    word_group,
)
from modeling_reg.text.phrases import head_nouns, is_english
from modeling_reg.text.word_lists import NARROWER_KINDS

COLUMNS = ("naming", "names_scene", "names_absent")
_UNSEEN = re.compile(  # what is said to be missing is not named
    r"(?i)\b(?:i|we)\b[^,;]*(?:not|n['’]t|unable to) (?:see|find|spot|identify) (?:an?|any|the)\b.*"
)
_WORD = re.compile(r"[^\W\d_]+")


def naming(
    expressions: Sequence[str],
    categories: Sequence[str | None],
    sentences: Sequence[Sequence[str]],
    others: Sequence[Sequence[str | None] | None],
    language: str | None = None,
    transplanted: Sequence[bool] | None = None,
) -> pd.DataFrame:
    """Judge whether each expression names the right kind of object.

    It gives a DataFrame with the columns `naming`, `names_scene` and `names_absent`, which hold 1,
    0, or NaN where it cannot be told. See docs/concepts/scores.md#naming.

    Args:
        expressions: The texts to judge.
        categories, sentences: For each, its target's category and what people called the target.
        others: For each, the categories of the image's other objects, or None if they are unknown.
        language: Such as "de". By default it is told from the text, and only English is judged.
        transplanted: For each, whether the target was pasted into another scene, so that its
            sentences say nothing of what is around it.
    """
    if not len(expressions) == len(categories) == len(sentences) == len(others):
        raise InputError("Give a category, sentences and the other categories for each expression.")
    if any(isinstance(item, str) for item in (*sentences, *others)):
        raise InputError("Give each expression's sentences and other categories as lists.")
    language = checked_language(language)
    is_foreign = language != ENGLISH if language else _is_foreign(tuple(expressions))
    rows = [
        (nan, nan, nan)
        if is_foreign or (not language and _is_foreign((expression,)))
        else _judge(expression, category, _listed(references) or [], _listed(scene), is_moved)
        for expression, category, references, scene, is_moved in zip(
            expressions,
            categories,
            sentences,
            others,
            transplanted or [False] * len(others),
            strict=True,
        )
    ]
    return pd.DataFrame(rows, columns=list(COLUMNS), dtype=float)


def _listed(values: object) -> list[str] | None:
    """A table holds a list as an array, and a missing one as None or NaN."""
    return [v for v in values if isinstance(v, str)] if isinstance(values, Iterable) else None


def _judge(
    expression: str,
    category: object,
    sentences: list[str],
    others: list[str] | None,
    is_transplanted: bool,
) -> tuple[float, float, float]:
    category_names = _names_of(category)
    scene_names = frozenset().union(*map(_names_of, others or ()))
    known = frozenset(name for name in category_names | scene_names if not _is_listed(name))
    # The data may tell apart what the list takes for one kind, as with "player" and "referee".
    rivals = {form for name in others or () for form in forms_of(name.lower())}
    rivals -= {*forms_of(str(category).lower()), PERSON}
    right_names = set(category_names - rivals)
    for sentence in sentences:
        if not _is_foreign((sentence,)):
            right_names |= _peoples_names(sentence, known, category_names)
    if not right_names:
        return nan, nan, nan

    heads = _heads(expression, known)
    forms = frozenset().union(*map(forms_of, heads))
    is_worn, is_body = (bool(forms & word_group(group)) for group in ("worn", "body"))
    is_right = bool(forms & right_names) or (
        (is_worn or is_body) and PERSON in right_names and not forms & scene_names
    )
    if others is None:  # for every row alike, or the mean would be that of the right names
        return is_right, nan, nan
    if is_right or not heads:
        return is_right, False, False
    if forms & scene_names or (is_worn and PERSON in scene_names):
        return False, True, False
    if str(category).lower() in NARROWER_KINDS.get(heads[0], "").split(", "):
        return False, False, False  # a wider kind, as "bird" is for a duck
    words = [] if is_transplanted else _WORD.findall(" ".join(sentences).lower())
    mentioned = frozenset().union(*map(forms_of, words))
    may_be_there = mentioned.union(*map(word_group, ("general", "backdrop", "body", "part")))
    is_a_thing = is_thing(heads[0]) or re.search(r"\ban? ", expression, re.IGNORECASE)
    return False, False, bool(is_a_thing) and not forms_of(heads[0]) & may_be_there


def _is_listed(name: str) -> bool:
    """Whether it is taken for a noun wherever it stands. "Orange" and "box" need a category."""
    return is_thing(name) and name not in ("orange", "box", "lime", "peach", "marker", "arrow")


@lru_cache(maxsize=2**12)
def _names_of(category: object) -> frozenset[str]:
    names: set[str] = set()
    for synonym in map(str.lower, synonyms_in(category if isinstance(category, str) else None)):
        forms = forms_of(synonym)
        listed = frozenset().union(*map(true_names, forms))
        if not listed and forms & true_names(PERSON):
            listed = true_names(PERSON)
        names |= forms | (listed or forms_of(synonym.split()[-1]))
    return frozenset(names)


def _peoples_names(
    sentence: str, known: frozenset[str], category_names: frozenset[str]
) -> frozenset[str]:
    """A sentence about a chair can slip to someone nearby, as "man sitting here" does."""
    of_people = (true_names(PERSON) | word_group("worn")) - {"baby"}
    is_no_person = any(map(is_noun, category_names)) and of_people.isdisjoint(category_names)
    names: set[str] = set()
    for head in _heads(sentence, known):
        is_someone = not of_people.isdisjoint(forms_of(head))
        if not category_names:
            names |= _names_of(head) | (true_names(PERSON) if is_someone else set())
        elif not (is_someone and is_no_person):
            names |= forms_of(head)
    return frozenset(names)


@lru_cache(maxsize=2**16)
def _heads(text: str, known: frozenset[str]) -> list[str]:
    start, end = referring_phrase(text, known)
    return head_nouns(_UNSEEN.sub("", text[start:end]), known)


@lru_cache(maxsize=2**16)
def _is_foreign(texts: tuple[str, ...]) -> bool:
    """The identifier errs on terse English, so it is asked only where few words are listed ones."""
    words = _WORD.findall(" ".join(texts).lower())
    if 2 * sum(map(is_english, words)) >= len(words):
        return False
    has_no_latin = not re.search("[a-z]", "".join(words))
    return has_no_latin or language_of(texts) not in (None, ENGLISH)
