"""Which words of an expression are its head nouns, and which its subordinate nouns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from dataset_scripts.categories import COCO_CATEGORIES
from modeling_reg.analysis.phrases import EMPTY_NOUNS, referring_phrase
from modeling_reg.analysis.word_classes import COLOUR_WORDS, LOCATION_WORDS
from modeling_reg.text.language import ENGLISH

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc, Token

ROLES_VERSION = 2  # in version 1 a name was no noun, and a place or a colour could be one
# Alone, "left zebra" reads as a verb and its object. After these words it must be a noun phrase.
CARRIER, CARRIER_VERB, ARTICLE = "I see ", 1, "the "
_HAS_ARTICLE = re.compile(r"\s*(the|an?|this|that|these|those|his|her|their)\s", re.IGNORECASE)
_SUBJECTS = ("nsubj", "nsubjpass", "sb")  # the last is the German models'
_NOUNS = ("NOUN", "PROPN")  # spaCy takes "green train" for a name
# It also takes "oven" and "bear" for verbs.
_THINGS = {name.split()[-1] for name in COCO_CATEGORIES.values()} - COLOUR_WORDS
_MORE_PLACES = """row column end way distance forefront o'clock oclock area position quadrant spot
part portion section half rt lt lft rite"""
_PLACES = LOCATION_WORDS | set(_MORE_PLACES.split())
_PICTURE = {"picture", "pic", "photo", "photograph", "image", "frame", "screen", "shot"}
_ALSO_THINGS = {"orange", "blond", "blonde", "lime", "cream", "olive", "peach", "light"}
_COLOURS = COLOUR_WORDS | _ALSO_THINGS | {"dark", "khaki", "burgundy", "lavender", "aqua", "neon"}
_SKIPPED = ("the", "a", "an", "'", "-")
_GARMENT_KINDS = {"tank", "halter", "tube", "crop", "bikini", "striped", "plaid", "floral"}

Role = Literal["head", "subordinate", "other"]


class WordTag(NamedTuple):
    """A universal part of speech, or "END" for the end token, and the role."""

    pos: str
    role: Role


class _Piece(NamedTuple):
    start: int  # characters of the expression
    end: int
    tag: WordTag


class Parser:
    """A spaCy pipeline that tags and parses."""

    def __init__(self, pipeline: Language, name: str) -> None:
        self._pipeline = pipeline
        self.name = name
        self.version: str = pipeline.meta["version"]
        self.language: str = pipeline.lang

    def tag(
        self,
        expressions: Sequence[str],
        spans: Sequence[Sequence[tuple[int, int]]],
        protocol: str = "default",
    ) -> list[list[WordTag]]:
        """A tag for each (start, end) span of each expression.

        The default protocol parses English inside a carrier sentence. `original`, and any other
        language, take the bare expression and the parser's word for what is a noun.
        """
        distinct = list(dict.fromkeys(expressions))
        is_bare = protocol == "original" or self.language != ENGLISH
        carriers = ["" if is_bare else _carrier(text) for text in distinct]
        sentences = [
            text if is_bare else f"{carrier}{_lower(text)}{'.' * text[-1:].isalnum()}"
            for carrier, text in zip(carriers, distinct, strict=True)
        ]
        documents = self._pipeline.pipe(sentences, batch_size=256)
        pieces = {
            text: _pieces(document, len(carrier))
            for text, carrier, document in zip(distinct, carriers, documents, strict=True)
        }
        return [
            [_tag_of(pieces[text], start, end) for start, end in words]
            for text, words in zip(expressions, spans, strict=True)
        ]

    def tag_answers(
        self, answers: Sequence[str], spans: Sequence[Sequence[tuple[int, int]]]
    ) -> list[list[WordTag]]:
        """As `tag`, for answers in sentences: only the phrase that refers has roles."""
        if self.language != ENGLISH:
            return self.tag(answers, spans)
        phrases = [referring_phrase(answer) for answer in answers]
        within = self.tag(
            [answer[start:end] for answer, (start, end) in zip(answers, phrases, strict=True)],
            [[(a - p[0], b - p[0]) for a, b in own] for own, p in zip(spans, phrases, strict=True)],
        )
        found = []
        for answer, (start, end), words, inner, outer in zip(
            answers, phrases, spans, within, self.tag(answers, spans, "original"), strict=True
        ):
            tags = []
            for (a, b), own, bare in zip(words, inner, outer, strict=True):
                refers = a < end and start < b and answer[a:b].lower() not in EMPTY_NOUNS
                tags.append(own if refers else WordTag(bare.pos, "other"))
            found.append(tags)
        return found


def _carrier(expression: str) -> str:
    return CARRIER if _HAS_ARTICLE.match(expression) else CARRIER + ARTICLE


def _lower(text: str) -> str:
    """A model writes in lower case, and people's sentences must be read alike. Spans stay."""
    return "".join(letter.lower()[0] for letter in text)


def _pieces(document: Doc, offset: int) -> list[_Piece]:
    heads = _heads(document, offset)
    if offset:
        nouns = {token.i for token in document if token.idx >= offset and _names_a_thing(token)}
        heads = heads & nouns or _first_nouns(document, offset, nouns)
        heads |= {t.i for t in document if t.i - 1 in heads and t.text in _THINGS}  # "teddy bear"
    else:
        nouns = {token.i for token in document if token.pos_ == "NOUN"}
    pieces = []
    for token in document:
        role: Role = "other"
        if token.i in nouns:
            role = "head" if token.i in heads else "subordinate"
        pos = token.pos_
        if offset and (token.i in nouns or pos == "PROPN"):  # in lower case it knows no name
            pos = "ADJ" if token.text in _COLOURS and token.i not in nouns else "NOUN"
        start = token.idx - offset
        pieces.append(_Piece(start, start + len(token), WordTag(pos, role)))
    return pieces


def _names_a_thing(token: Token) -> bool:
    """Whether it is a noun, and names neither a place nor a colour. For English."""
    if token.pos_ not in _NOUNS and token.text not in _THINGS:
        return False
    word, document = token.text, token.doc
    earlier = [t.text for t in document[: token.i] if t.text not in _SKIPPED]
    second, before = ["", "", *earlier][-2:]
    after = document[token.i + 1] if token.i + 1 < len(document) else None
    following = "" if after is None else after.text
    if word == "top":  # a garment in "pink top", but not in "pink top left"
        return before in _COLOURS | _GARMENT_KINDS | {"wearing"} and following not in _PLACES
    if word in _COLOURS:
        modifies = after is not None and after.pos_ in _NOUNS and following not in _PLACES
        is_shade = following in _COLOURS or following.startswith(("colo", "skin", "hair"))
        is_worn = before in ("in", "wearing") or modifies or is_shade
        return word in _ALSO_THINGS and (not is_worn or (before, word) == ("ice", "cream"))
    if word in _PICTURE:  # "left of the picture", but not "in front of the screen"
        is_within = second in _PLACES | {"out"} and (second, word) != ("front", "screen")
        return not (before in ("in", "off") or (before == "of" and is_within))
    is_hour = (word, following) == ("o", "clock") or (before, word) == ("o", "clock")
    is_side = word == "hand" and before in ("left", "right") and following in _PLACES
    return not (word in _PLACES or is_hour or is_side)


def _first_nouns(document: Doc, offset: int, nouns: set[int]) -> set[int]:
    """Where the parse gives no head: the first run of nouns, unless a preposition comes before."""
    found: set[int] = set()
    for token in document:
        if token.i in nouns:
            found.add(token.i)
        elif found or (token.idx >= offset and token.pos_ in ("ADP", "SCONJ")):
            break
    return found


def _heads(document: Doc, offset: int) -> set[int]:
    """The positions of the phrase's head and of its compounds."""
    if not len(document):
        return set()
    root = _carried_root(document) if offset else next(document.sents).root
    if root is not None and root.pos_ in ("VERB", "AUX"):
        root = _child(root, _SUBJECTS)
    heads, waiting = set(), [] if root is None else [root]
    while waiting:
        token = waiting.pop()
        heads.add(token.i)
        waiting += [child for child in token.children if child.dep_ == "compound"]
    return heads


def _carried_root(document: Doc) -> Token | None:
    """The carrier verb's object, or the subject of its complement."""
    verb = document[CARRIER_VERB]
    for child in verb.rights:
        if child.dep_ == "dobj":
            return child
        if child.dep_ in ("ccomp", "xcomp"):
            subject = _child(child, _SUBJECTS)
            return child if subject is None else subject
    return None


def _child(token: Token, relations: Sequence[str]) -> Token | None:
    return next((child for child in token.children if child.dep_ in relations), None)


def _tag_of(pieces: list[_Piece], start: int, end: int) -> WordTag:
    """spaCy may cut a word further ("man's", "t-shirt"): its most important piece speaks for it."""
    if start == end:
        return WordTag("END", "other")
    tags = [piece.tag for piece in pieces if piece.start < end and start < piece.end]
    order = ("head", "subordinate", "other")
    return min(
        tags,
        key=lambda tag: (order.index(tag.role), tag.pos == "PUNCT"),
        default=WordTag("X", "other"),
    )
