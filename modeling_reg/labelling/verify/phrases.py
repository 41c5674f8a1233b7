"""What a short English expression claims: a kind of thing, looks and places. Needs no torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

from modeling_reg.text.nouns import PERSON, kinds, words_for, worn_words

COLOURS = ("black", "white", "gray", "red", "orange", "yellow", "green", "blue", "purple", "pink",
           "brown")  # fmt: skip
AGES = ("little", "young", "younger", "old", "older")
_PLACES = {
    "left": "left leftmost", "right": "right rightmost", "top": "top upper topmost highest higher",
    "bottom": "bottom lower lowest", "middle": "middle center centre", "corner": "corner",
    "front": "front foreground closest closer nearest nearer",
    "back": "back background rear farthest furthest",
    "big": "big bigger biggest large larger largest",
    "small": "small smaller smallest little tiny",
    "tall": "tall taller tallest", "short": "shorter shortest",
}  # fmt: skip
PLACE_OF = {word: place for place, words in _PLACES.items() for word in words.split()}
_ARTICLES = frozenset(["a", "an", "the"])
LINKS = frozenset(
    ["on", "in", "at", "to", "of", "from", "with", "wearing", "that", "which", "who", "is", "and"]
)
# These tie the object to another, or count others, which neither a crop nor a box can confirm.
TIES = frozenset(["next", "near", "behind", "beside", "between", "above", "below", "under", "over",
                  "by", "against", "touching", "than", "not"])  # fmt: skip
ORDINALS = frozenset(["first", "second", "third", "fourth", "fifth", "last", "1st", "2nd", "3rd",
                      "4th", "other"])  # fmt: skip
_RELATIONS = TIES | ORDINALS
_STRESS = "far|very|most|side|edge"
_PLACE = rf"(?:(?:{_STRESS}) )*(?:{'|'.join(PLACE_OF)}) (?:(?:{_STRESS}|hand) )*"
_WHERE = re.compile(
    rf"(?<= )(?:(?:on|in|at|to) (?:the )?)?(?:{_PLACE})+"
    r"(?:(?:to|of|from) (?:the )?(?:us|you|me|camera|screen|picture|pic|photo|image|frame) )?"
)
_WORD = re.compile(r"\w+(?:[-'’]\w+)*")


@cache
def _kinds_of() -> dict[str, frozenset[int]]:
    found: dict[str, set[int]] = {}
    for number, kind in enumerate(kinds()):
        for word in kind.words:
            for form in (word, f"{word}s", f"{word}es"):
                found.setdefault(form, set()).add(number)
    return {word: frozenset(numbers) for word, numbers in found.items()}


def are_alike(noun: str, other: str) -> bool:
    """Whether they are two words for one kind."""
    known = _kinds_of()
    return noun == other or not known.get(noun, frozenset()).isdisjoint(known.get(other, ()))


def is_noun(word: str) -> bool:
    return word in _kinds_of()


def is_person(noun: str | None) -> bool:
    return noun in words_for(PERSON)


@dataclass(frozen=True)
class Phrase:
    """Its noun is one piece, whatever words it has: "red light" may be a user's class."""

    before: tuple[str, ...]
    noun: str | None  # None if no word is known to name a kind. All words are then `before`
    after: tuple[str, ...] = ()

    @classmethod
    def of(cls, text: str, name: str = "") -> "Phrase":
        """The noun is the last before any link, as in "baby giraffe on left"; but a person comes
        before their clothes, as in "man white shirt". `name` is a noun too.
        """
        words, spans = tuple(_WORD.findall(text.lower())), list[tuple[int, int]]()
        for start, word in enumerate(words):
            runs = {n: " ".join(words[start : start + n]) for n in (3, 2, 1)}
            ends = [n for n, run in runs.items() if is_noun(run) or run == name.lower()]
            is_link = word in LINKS - {"and"} or word in _RELATIONS or word.endswith("ing")
            if spans and start < spans[-1][1]:
                continue
            if word in ("with", "wearing", "to") or (is_link and spans and not ends):
                break
            if ends:
                spans.append((start, min(start + ends[0], len(words))))
        nouns = [" ".join(words[start:end]) for start, end in spans]
        if not nouns:
            return cls(words, None)
        people = [n for n, noun in enumerate(nouns) if is_person(noun)]
        chosen = people[-1] if people and nouns[-1] in worn_words() else -1
        return cls(words[: spans[chosen][0]], nouns[chosen], words[spans[chosen][1] :])

    @property
    def text(self) -> str:
        return " ".join(filter(None, (*self.before, self.noun, *self.after)))

    @property
    def places(self) -> frozenset[str]:
        """Places and sizes, which the boxes alone can confirm."""
        said = self.without_looks()
        return frozenset(PLACE_OF[w] for w in (*said.before, *said.after) if w in PLACE_OF)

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
        return replace(self, before=before, after=after)

    @property
    def looks(self) -> tuple[str, ...]:
        """The words that say more of the object than its kind and place."""
        bare = self.without_places()
        return tuple(w for w in (*bare.before, *bare.after) if w not in LINKS | _ARTICLES)

    @property
    def can_be_checked(self) -> bool:
        """Whole, without a stutter, and about this object alone."""
        words, bare = (*self.before, *self.after), self.without_places()
        content = [word for word in (*words, self.noun) if word not in LINKS | _ARTICLES]
        joints = (*bare.before[-1:], *bare.after[-1:])
        return not (
            (is_person(self.noun) and not _may_lead_a_person(bare.before))
            or len(set(content)) < len(content)
            or _RELATIONS.intersection(words)
            or "of" in bare.after
            or {"to", "from"}.intersection((*bare.before, *bare.after))
            or LINKS.intersection((*bare.before[:1], *joints))
            or _ARTICLES.intersection(bare.after[-1:])
            or any(a in LINKS and b in LINKS - {"is"} for a, b in pairwise(words))
        )

    def recoloured(self) -> list[list["Phrase"]]:
        """For each colour that it names, the same words with each other colour."""
        words = [word.replace("grey", "gray") for word in (*self.before, *self.after)]
        cut = len(self.before)
        return [
            [
                Phrase(tuple(new[:cut]), self.noun, tuple(new[cut:]))
                for new in ([*words[:n], other, *words[n + 1 :]] for other in COLOURS)
                if new[n] not in words
            ]
            for n, word in enumerate(words)
            if word in COLOURS
        ]


def _may_lead_a_person(words: Sequence[str]) -> bool:
    """As in "red shirt guy" and "old man". Nothing that could be meant of someone's skin."""
    said = [word for word in words if word not in _ARTICLES]
    is_clothing = len(said) > 1 and said[-1] in worn_words()
    return is_clothing or all(
        w in (*AGES, "bald", "blond", "blonde") or w.endswith("ing") for w in said
    )


def _spaced(words: Sequence[str]) -> str:
    """A top that is worn is joined to its colour, so that it is taken for no place."""
    return re.sub(rf"({'|'.join(COLOURS)}|tank) top ", r"\1_top ", f" {' '.join(words)} ")
