"""What a short English expression claims: a kind of thing, looks and places. Needs no torch."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from modeling_reg.text.nouns import (
    forms_of,
    is_noun,
    is_person,
    is_someone,
    is_thing,
    judging_words,
    word_group,
    worn_words,
)
from modeling_reg.text.relations import Rank, split_at_relation, take_rank
from modeling_reg.text.word_lists import (
    AGES,
    ARTICLES,
    BASIC_COLOURS,
    COLOURS_AND_SHADES,
    DETERMINERS,
    EMPTY_NOUNS,
    LINKS,
    NO_KINDS,
    ORDINALS,
    PICTURE_WORDS,
    PLACE_NOUNS,
    PLACE_OF,
    TIES,
    TRANSITIVE_VERBS,
    VIEWPOINTS,
)

_RELATIONS = TIES | ORDINALS
_STRESS = "far|very|most|side|edge"
_PLACE = rf"(?:(?:{_STRESS}) )*(?:{'|'.join(PLACE_OF)}) (?:(?:{_STRESS}|hand|row|end) )*"
_WHERE = re.compile(
    rf"(?<= )(?:(?:on|in|at|to|near|towards?) (?:the )?)?(?:{_PLACE})+"
    rf"(?:(?:to|of|from) (?:the )?(?:{'|'.join(sorted(VIEWPOINTS))}) )?"
)
# As in "red top", "his left hand", "with a small dog", "facing right" and "back of a chair".
_NOT_ITS_PLACE = re.compile(
    rf"\b(?:(?:{'|'.join(BASIC_COLOURS)}|grey|tank) top"
    rf"|(?:his|her|its|their|whose|with|wearing|holding|(?<=\w )an?)(?: (?:{'|'.join(PLACE_OF)}))+"
    r"|(?:facing|looking|pointing|turned|heading)(?: to| towards?)?(?: the)? (?:left|right|back)"
    rf"|(?:{_PLACE})+(?:part |half )?of(?! (?:the )?(?:{'|'.join(sorted(VIEWPOINTS))})\b))\b"
)
_UNCHECKED = ORDINALS | {"not", "than", "next", "behind", "between", "beside", "near"}
_OF_THE_TASK = re.compile(
    r"\b(?:(?:red|bounding|black) (?:box|rectangle|outline|square)$|highlighted|marked|outlined"
    r"|coordinates?|crop(?:ped)?|0 \d+)\b"
)
_AMOUNTS = {"piece", "pieces", "pair", "bunch", "pile", "stack", "group", "set", "loaf"}
_SHORT = 5  # words, among which one that comes twice is a stutter
_LEADING = ("is", "and", "that", "which", "who")  # links that another may follow
_WORD = re.compile(r"\w+(?:[-'’]\w+)*")
_NO_NOUN = re.compile(r"\d|^.$|['’]|...(?:ing|ed|est|ly|ish|most|ful|less)$")
_LONGEST = 60  # words within which a head is sought

_LINKS = (LINKS - {"and"}) | TIES | TRANSITIVE_VERBS | {
    *("are", "was", "w", "for", "as", "inside", "into", "onto", "atop", "beneath", "underneath"),
    *("around", "across", "along", "among", "toward", "towards", "without", "whose", "where"),
    *("no", "while", "like", "what", "infront", "but", "about"),
}  # fmt: skip
_NO_NOUNS = frozenset().union(
    NO_KINDS, EMPTY_NOUNS, PICTURE_WORDS, PLACE_NOUNS, PLACE_OF, ORDINALS, COLOURS_AND_SHADES,
    DETERMINERS, AGES, _LINKS, {"and", "or"},
)  # fmt: skip
_OF_ANIMALS_TOO = ("baby", "kid", "child")
_SIDE = re.compile(r"\b(?:(?:left|right)(?:most|hand(?:ed)?|side|wards?)?|[lr]hs|o['’ ]?clock)\b")
_SEEMING_NOUNS = re.compile(r"\b(?:can(?= see| be\b)|off (?:the )?screen)")
_SPECIFIED = re.compile(
    r"\b(?:(?:is|are|be)(?= an? | \w+\W*$)|focus\w* on|specifically|namely|possibly|probably"
    r"|likely)\b"
)


def has_side_word(text: str) -> bool:
    """Whether mirroring the picture may make it false."""
    return bool(_SIDE.search(text.lower()))


def is_english(word: str) -> bool:
    """Whether these lists have it."""
    return word in _NO_NOUNS or is_thing(word)


def _noun_spans(words: Sequence[str], is_name: Callable[[str], bool]) -> list[tuple[int, int]]:
    """The nouns before any link, each with as many words as make one, as "hot dog" does."""
    spans: list[tuple[int, int]] = []
    for start, word in enumerate(words):
        ends = [n for n in (3, 2, 1) if is_name(" ".join(words[start : start + n]))]
        is_link = word in LINKS - {"and"} or word in _RELATIONS or word.endswith("ing")
        if spans and start < spans[-1][1]:
            continue
        if word in ("with", "wearing", "to") or (is_link and spans and not ends):
            break
        if ends:
            spans.append((start, min(start + ends[0], len(words))))
    return spans


def head_nouns(phrase: str, names: Collection[str] = ()) -> list[str]:
    """What any speaker's phrase calls its object: nothing in "second from left", a man in "man on a
    horse", and both things in "bowl of rice". `names` are nouns too.
    """

    def is_name(run: str) -> bool:
        return any(form in names for form in forms_of(run)) or (
            is_thing(run) and (run not in COLOURS_AND_SHADES or f"an {run}" in text)
        )

    text = _SEEMING_NOUNS.sub("that", phrase.lower())
    words = re.sub(r"['’]s\b", " 's", " ".join(_WORD.findall(text)[:_LONGEST])).split()
    words = [word for before, word in pairwise(["", *words]) if (before, word) != ("o", "clock")]
    heads: list[str] = []
    start, is_tied = 0, False
    for end, link in enumerate([*words, ""]):
        part = words[start:end]
        is_next_thing = link in DETERMINERS or link in ("and", "or")
        if is_next_thing and _noun_spans([w for w in part if w not in COLOURS_AND_SHADES], is_name):
            link = "and"
        elif link and link not in _LINKS:
            continue
        if is_tied and not _is_place(part[: 1 + (part[:1] == ["the"])]):
            break
        heads += _heads_of(part, "is" if end == len(words) - 1 else link, is_name)
        if link == "of" and not is_tied and part[-1:] not in (["left"], ["right"]):
            start = end + 1
        elif heads or link not in ("on", "in", "at", "to", "from"):
            break
        else:  # a place may come first, as in "second from left zebra"
            start, is_tied = end + 1, True
    is_vague = all(forms_of(head) & word_group("general") for head in heads)
    if is_vague and (specified := _SPECIFIED.search(text, 0, 10 * _LONGEST)):
        return head_nouns(text[specified.end() :], names) + heads  # "the animal is a zebra"
    return heads


def _is_place(words: Sequence[str]) -> bool:
    return any(word in PLACE_NOUNS or word in VIEWPOINTS for word in words)


def _heads_of(words: Sequence[str], link: str, is_name: Callable[[str], bool]) -> list[str]:
    """Of words that hold no link, and which `link` follows."""
    nouns = [" ".join(words[start:end]) for start, end in _noun_spans(words, is_name)]
    nouns = [noun for noun in nouns if noun not in COLOURS_AND_SHADES] or nouns
    if not nouns:  # the last word that is not known to be something else
        unknown = [word for word in words if word not in _NO_NOUNS and not _NO_NOUN.search(word)]
        is_top = words[-1:] == ["top"] and COLOURS_AND_SHADES.intersection(words[-2:-1])
        return ["shirt"] if is_top and not unknown else unknown[-1:] * (link != "of")
    *earlier, last = nouns
    if earlier and link == "is" and is_person(last) and earlier[-1] not in word_group("worn"):
        return earlier[-1:]  # "bench guy is on", "bench guy on"
    is_worn, is_body, is_part, is_general = (
        forms_of(last) & word_group(group) for group in ("worn", "body", "part", "general")
    )
    for noun in filter(is_person, earlier):
        if is_worn or not (noun in _OF_ANIMALS_TOO or "'s" in words):
            return [noun]  # "man white shirt"
    if link == "of" and (is_body or "slice" in forms_of(last)):
        return earlier[-1:]
    return earlier[-1:] if earlier and (is_body or is_part or is_general) else [last]


@dataclass(frozen=True)
class Phrase:
    """Its noun is one piece, whatever words it has: "red light" may be a user's class."""

    before: tuple[str, ...]
    noun: str | None  # None if no word is known to name a kind. All words are then `before`
    after: tuple[str, ...] = ()
    relations: tuple[str, ...] = ()  # the last words, which place it by other objects

    @classmethod
    def of(cls, text: str, name: str = "") -> "Phrase":
        """The noun is the last before any link, as in "baby giraffe on left"; but a person comes
        before their clothes, as in "man white shirt". `name` is a noun too.
        """
        words = tuple(_WORD.findall(text.lower()))
        names = {name.lower(), *filter(_is_narrower_name, head_nouns(text)[:1])}
        spans = _noun_spans(words, lambda run: is_noun(run) or run in names)
        nouns = [" ".join(words[start:end]) for start, end in spans]
        if not nouns:
            return cls(words, None)
        people = [n for n, noun in enumerate(nouns) if is_someone(noun)]
        chosen = people[-1] if people and nouns[-1] in worn_words() else -1
        start, end = spans[chosen]
        return cls(words[:start], nouns[chosen], *split_at_relation(words[end:]))

    @property
    def text(self) -> str:
        return " ".join(filter(None, (*self.before, self.noun, *self.after, *self.relations)))

    @property
    def places(self) -> frozenset[str]:
        """Places and sizes, which the boxes alone can confirm."""
        placed = self.without_looks()
        return frozenset(PLACE_OF[w] for w in (*placed.before, *placed.after) if w in PLACE_OF)

    def without_places(self) -> "Phrase":
        before, after = (
            tuple(_WHERE.sub("", _spaced(part)).replace("_", " ").split())
            for part in (self.before, self.after)
        )
        return replace(self, before=before, after=after)

    def without_looks(self) -> "Phrase":
        before, after = (
            tuple(" ".join(_WHERE.findall(_spaced(part))).split())
            for part in (self.before, self.after)
        )
        return replace(self, before=before, after=after, relations=())

    def unranked(self) -> tuple[Rank | None, "Phrase"]:
        """Of "second cup from left", its rank and "cup"."""
        rank, rest = take_rank(" ".join((*self.before, "|", *self.after)))
        before, _, after = rest.partition("|")
        return rank, replace(self, before=(*before.split(),), after=(*after.split(),))

    @property
    def looks(self) -> tuple[str, ...]:
        """The words that say more of the object than its kind and place."""
        bare = self.without_places()
        return tuple(w for w in (*bare.before, *bare.after) if w not in LINKS | ARTICLES)

    @property
    def can_be_checked(self) -> bool:
        """Whole, without a stutter, and with no claim but of looks, place and relation."""
        rank, phrase = self.unranked()
        words, bare = (*phrase.before, *phrase.after), phrase.without_places()
        every = [*re.split("[ -]", self.text)]
        content = [word for word in (*words, self.noun) if word not in LINKS | ARTICLES]
        is_amount = bare.before[-1:] == ("of",) and _AMOUNTS.intersection(bare.before[-2:-1])
        is_about_someone = any(map(is_someone, filter(None, every)))
        return not (
            (self.noun and is_someone(self.noun) and not _may_lead(bare.before, self.noun))
            or (is_about_someone and judging_words().intersection(every))
            or (len(set(content)) < len(content) and len(words) < _SHORT)
            or _UNCHECKED.intersection((*bare.before, *{*bare.after} - {"other"}))
            or _OF_THE_TASK.search(phrase.without_places().text)
            or (rank and set(bare.before) - ARTICLES)  # which of the red ones, or of all?
            or LINKS.intersection((*bare.before[:1], *bare.before[-1:] * (not is_amount)))
            or (bare.after[-1:] and _is_unfinished(bare.after) and not self.relations)
            or (self.relations and _is_unfinished(self.relations))
            or any(
                a in LINKS and b in LINKS - {"is"} and a not in _LEADING for a, b in pairwise(words)
            )
        )


def _is_narrower_name(noun: str) -> bool:
    """As "poodle" and "skier" are, which only other speakers use."""
    groups = map(word_group, ("worn", "body", "part", "general", "backdrop"))
    return is_thing(noun) and all(map(forms_of(noun).isdisjoint, groups))


def _is_unfinished(words: Sequence[str]) -> bool:
    """Unlike "with a hat on"."""
    is_worn = words[-1] == "on" and len(words) > 2 and is_thing(words[-2])
    return words[-1] in (LINKS | ARTICLES | {"his", "their"}) and not is_worn


def _may_lead(words: Sequence[str], person: str) -> bool:
    """As in "red shirt guy" and "old man". Nothing that could be meant of someone's skin."""
    content = [word for word in words if word not in ARTICLES]
    if len(content) > 1 and content[-1] in (*worn_words(), "hair", "haired", "headed"):
        return True
    is_garbled = is_person(person) and any(map(is_noun, {*content[-1:]} - {"baby", "baseball"}))
    return not is_garbled and (COLOURS_AND_SHADES - {"blond", "blonde"}).isdisjoint(content)


def _spaced(words: Sequence[str]) -> str:
    """A word of place or size that is not the object's own is joined to its neighbour."""
    text = _NOT_ITS_PLACE.sub(lambda match: match[0].replace(" ", "_"), " ".join(words))
    return f" {text} "
