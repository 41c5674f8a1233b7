"""A box's class as the noun of its expression, and the check of a class that a detector gave.

A detector must choose among its own classes, so its score says nothing of a thing that it never
learned: to one that knows COCO, a tiger is a sure zebra. So its class is set against every kind of
thing that has a name.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from dataset_scripts.readers.column_names import SCORES
from dataset_scripts.readers.tables import column_key
from dataset_scripts.schema import Referent
from modeling_reg.listeners.embedding.listener import EmbeddingListener
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.text.nouns import (
    PERSON,
    are_alike,
    is_noun,
    is_person,
    is_someone,
    kind_of,
    kinds,
    true_names,
    worn_words,
)
from modeling_reg.text.phrases import Phrase
from modeling_reg.text.relations import split_at_relation
from modeling_reg.text.word_lists import (
    AGES,
    ARTICLES,
    BASIC_COLOURS,
    IDIOMS,
    LINKS,
    NARROWER_KINDS,
    ORDINALS,
    PLACE_OF,
    TIES,
)

KIND_SLACK = 3.0  # in SigLIP's logits, by which another noun may suit the crop better
RIVALS = 3


def _is_on_someone(name: str) -> bool:
    return is_someone(name) or name.lower() in worn_words()


def _head(words: tuple[str, ...]) -> tuple[str, ...]:
    """What precedes the first link or relation, such as "on", "next to" or "left of"."""
    for place, word in enumerate(words):
        is_side = word in PLACE_OF and words[place + 1 : place + 2] == ("of",)
        if is_side or word in TIES or word in LINKS - {"and"}:
            return words[:place]
    return words


def _names_another(phrase: Phrase) -> bool:
    """As in "blue gizmo near dog", where the object's own noun is not known for one."""
    head = _head(phrase.before)
    is_tied = phrase.before[len(head) :][:1] not in ((), ("of",))  # unlike "half of sandwich"
    return is_tied and not {*head} <= {*PLACE_OF, *ORDINALS, *BASIC_COLOURS, "the", "far", "very"}


def is_called(noun: str | None, name: str) -> bool:
    return noun is not None and (are_alike(noun, name.lower()) or noun in true_names(name))


def renamed(text: str, name: str) -> Phrase:
    phrase = given = Phrase.of(text, name)
    if (noun := phrase.noun) is None or _names_another(phrase):
        head = _head(phrase.before)  # of "red thing on left", only what is surely no noun is kept
        kept = [w for w in head if w in PLACE_OF or w in ORDINALS]
        kept += [w for w in head if w in BASIC_COLOURS][:1]
        phrase = Phrase(tuple(kept), name, *split_at_relation(phrase.text.split()[len(head) :]))
    elif noun in worn_words() and is_someone(name):  # "red shirt" is her who wears it
        bare = phrase.without_places()
        worn = [word for word in bare.before if word not in ARTICLES]
        where = tuple(word for word in phrase.before if word in PLACE_OF)
        wearing = ("in", *worn, noun) if worn else ()  # "person in shoe" says nothing
        phrase = Phrase(where, name, (*wearing, *phrase.after), phrase.relations)
    elif _is_on_someone(noun) and is_noun(name.lower()) and not _is_on_someone(name):
        phrase = phrase.without_looks()  # those were of someone nearby
    name_words = set(name.lower().split())
    if (
        is_person(phrase.noun) and phrase.noun not in name_words
    ):  # a "little boy" is no "little person"
        phrase = replace(phrase, before=tuple(word for word in phrase.before if word not in AGES))
    before = [word for word in phrase.before if word not in name_words]
    while before and is_noun(before[-1]) and before[-1] not in (*BASIC_COLOURS, "baby"):
        before.pop()  # the rest of the old noun, as in "pizza slice"
    if before[-1:] in (["a"], ["an"]):
        before[-1] = "an" if name[0].lower() in "aeiou" else "a"
    named = replace(phrase, before=tuple(before), noun=name)
    later = (*named.without_places().after, *named.relations)
    is_swapped = name_words.intersection(later) and not is_called(given.noun, name)
    return named.without_looks() if is_swapped else named  # "cat on a couch" is no couch's name


def is_guessed(referent: Referent) -> bool:
    """Whether its category is a detector's: of `--detect`, or of a file that gives it a score."""
    columns = {*map(column_key, json.loads(referent.get("columns") or "{}"))}
    is_scored = not (SCORES.isdisjoint(columns) or referent.get("sentences"))
    return is_scored or "detector_score" in referent or "detectorscore" in columns


def likeliest_kinds(stimulus: Stimulus, listener: EmbeddingListener) -> list[str]:
    logits = listener.kind_logits(stimulus, [kind.caption for kind in kinds()])
    return [kinds()[index].words[0] for index in logits.topk(RIVALS).indices]


def beliefs_in(
    names: Sequence[str], stimulus: Stimulus, listener: EmbeddingListener, is_sought: bool = False
) -> list[float]:
    """For each class, the listener's probability that the box shows such a thing.

    A class `is_sought` if no detector has vouched for it. Its words must then fit the crop, too:
    else any would pass for a crop that shows nothing clearly.
    """
    logits = listener.kind_logits(stimulus, [kind.caption for kind in kinds()])
    beliefs = {name: logits.softmax(0)[_kinds_called(name)].sum() for name in names}
    # The list may have one under another word, so its words are compared with the likeliest kinds'.
    if unlisted := [name for name in names if not _kinds_called(name)]:
        named = listener.logits([stimulus], [*unlisted, *likeliest_kinds(stimulus, listener)])[:, 0]
        leads = named[:-RIVALS] - named[-RIVALS:].max() + KIND_SLACK
        if is_sought:
            leads = leads.minimum(named[:-RIVALS] - listener.config.fits_above)
        beliefs |= zip(unlisted, leads.sigmoid(), strict=True)
    return [float(beliefs[name]) for name in names]


@cache
def _kinds_called(name: str) -> list[int]:
    """Places in `kinds`: its own, and narrower ones. Empty for a name that the list lacks."""
    index = kind_of(PERSON if kind_of(name) is None and is_someone(name) else name)
    if index is None:
        return []
    word = kinds()[index].words[0]
    narrower = NARROWER_KINDS.get(word, "").split(", ")
    narrower += {kind.words[0] for kind in kinds() if kind.words[0].endswith(f" {word}")} - IDIOMS
    return sorted({index, *filter(None, map(kind_of, narrower))})
