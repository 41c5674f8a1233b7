"""The phrase that refers, within an answer such as "The object in the image is a red couch."; and
what a short English expression claims: a kind of thing, looks and places. Needs no torch.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from modeling_reg.text.nouns import is_noun, is_person, worn_words
from modeling_reg.text.word_lists import (
    AGES,
    ARTICLES,
    BASIC_COLOURS,
    EMPTY_NOUNS,
    LINKS,
    ORDINALS,
    PLACE_OF,
    TIES,
    VIEWPOINTS,
)

_TASK = rf"(?:{'|'.join(EMPTY_NOUNS)}|picture|photo|photograph|box|subject|name|region|area)"
_QUALIFIER = (
    r"(?:in|on|at|inside|within|from|of|to|behind|shown|depicted|described|marked|that|you)\b"
)
_SUBJECT = (
    rf"(?:(?:the|this|that|these)\s+)?(?:[\w-]+\s+){{0,2}}?{_TASK}(?:\s+{_QUALIFIER}.*?)??"
    r"|it|this|that|these|they|there|here|we|i|you"
)
_VERB = (
    r"(?:\s+(?:(?:appears?|seems?)\s+to\s+be|looks?\s+like|is|are|was|(?:can\s+)?see"
    r"|shows|depicts|contains|features|displays|captures|consists\s+of|has)|['’]s)\b:?"
)
_VIEW = r"(?:an?|the)\s+(?:[\w-]+\s+){0,2}?(?:close-up|view|image|photo|photograph|picture|type)"
_FRAME = re.compile(
    rf"""[\W_]*(?:(?:{_TASK}|box)\s*:[\W_]*)*
    (?:(?:{_QUALIFIER}[^.]*?\s)??(?:{_SUBJECT}){_VERB}\s+(?:(?:likely|probably|called|of)\s+)*)?
    (?:{_VIEW}\s+of\s+)?["“'*]*""",
    re.IGNORECASE | re.VERBOSE,
)
_SENTENCE_END = re.compile(r"""["”*]*(?:[.!?]["”*]*(?:\s|\Z)|\n|\Z)""")

_RELATIONS = TIES | ORDINALS
_STRESS = "far|very|most|side|edge"
_PLACE = rf"(?:(?:{_STRESS}) )*(?:{'|'.join(PLACE_OF)}) (?:(?:{_STRESS}|hand) )*"
_WHERE = re.compile(
    rf"(?<= )(?:(?:on|in|at|to) (?:the )?)?(?:{_PLACE})+"
    rf"(?:(?:to|of|from) (?:the )?(?:{'|'.join(sorted(VIEWPOINTS))}) )?"
)
_WORD = re.compile(r"\w+(?:[-'’]\w+)*")


def referring_phrase(answer: str) -> tuple[int, int]:
    """Its characters: the first sentence, less any frame that only announces the object."""
    label = re.match(rf"[\W_]*(?:{_TASK}\s*:[\W_]*)*", answer, re.IGNORECASE)
    end = _SENTENCE_END.search(answer, label.end() if label else 0)
    assert end is not None
    frame = _FRAME.match(answer, 0, end.start())
    return frame.end() if frame else 0, end.start()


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
        return replace(self, before=before, after=after)

    @property
    def looks(self) -> tuple[str, ...]:
        """The words that say more of the object than its kind and place."""
        bare = self.without_places()
        return tuple(w for w in (*bare.before, *bare.after) if w not in LINKS | ARTICLES)

    @property
    def can_be_checked(self) -> bool:
        """Whole, without a stutter, and about this object alone."""
        words, bare = (*self.before, *self.after), self.without_places()
        content = [word for word in (*words, self.noun) if word not in LINKS | ARTICLES]
        joints = (*bare.before[-1:], *bare.after[-1:])
        return not (
            (is_person(self.noun) and not _may_lead_a_person(bare.before))
            or len(set(content)) < len(content)
            or _RELATIONS.intersection(words)
            or "of" in bare.after
            or {"to", "from"}.intersection((*bare.before, *bare.after))
            or LINKS.intersection((*bare.before[:1], *joints))
            or ARTICLES.intersection(bare.after[-1:])
            or any(a in LINKS and b in LINKS - {"is"} for a, b in pairwise(words))
        )

    def recoloured(self) -> list[list["Phrase"]]:
        """For each colour that it names, the same words with each other colour."""
        words = [word.replace("grey", "gray") for word in (*self.before, *self.after)]
        cut = len(self.before)
        return [
            [
                Phrase(tuple(new[:cut]), self.noun, tuple(new[cut:]))
                for new in ([*words[:n], other, *words[n + 1 :]] for other in BASIC_COLOURS)
                if new[n] not in words
            ]
            for n, word in enumerate(words)
            if word in BASIC_COLOURS
        ]


def _may_lead_a_person(words: Sequence[str]) -> bool:
    """As in "red shirt guy" and "old man". Nothing that could be meant of someone's skin."""
    content = [word for word in words if word not in ARTICLES]
    is_clothing = len(content) > 1 and content[-1] in worn_words()
    return is_clothing or all(
        w in (*AGES, "bald", "blond", "blonde") or w.endswith("ing") for w in content
    )


def _spaced(words: Sequence[str]) -> str:
    """A top that is worn is joined to its colour, so that it is taken for no place."""
    return re.sub(rf"({'|'.join(BASIC_COLOURS)}|tank) top ", r"\1_top ", f" {' '.join(words)} ")
