"""Which words of an expression are its head nouns, and which its subordinate nouns, by a spaCy
model; and finding, fetching and loading one.
"""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from filelock import FileLock

from modeling_reg.core.errors import InputError
from modeling_reg.text.answers import referring_phrase
from modeling_reg.text.language import ENGLISH
from modeling_reg.text.word_lists import (
    ARTICLES,
    COCO_NOUNS,
    COLOURS_AND_SHADES,
    COLOURS_THAT_NAME_THINGS,
    DETERMINERS,
    EMPTY_NOUNS,
    PICTURE_WORDS,
    PLACE_NOUNS,
    TOP_KINDS,
)

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc, Token

logger = logging.getLogger(__name__)

ROLES_VERSION = 2  # in version 1 a name was no noun, and a place or a colour could be one
# Alone, "left zebra" reads as a verb and its object. After these words it must be a noun phrase.
CARRIER, CARRIER_VERB, ARTICLE = "I see ", 1, "the "
_HAS_ARTICLE = re.compile(rf"\s*({'|'.join(sorted(DETERMINERS))})\s", re.IGNORECASE)
_SUBJECTS = ("nsubj", "nsubjpass", "sb")  # the last is the German models'
_NOUNS = ("NOUN", "PROPN")  # spaCy takes "green train" for a name
_SKIPPED = ARTICLES | {"'", "-"}

Role = Literal["head", "subordinate", "other"]


DEFAULT_MODEL = "en_core_web_sm"
FETCH_TIMEOUT = 600  # seconds
_OFFICIAL_NAME = re.compile(r"[a-z]{2,3}_(core|dep|ent)_[a-z]+_(sm|md|lg|trf)")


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
            [
                [(a - p[0], b - p[0]) for a, b in of_answer]
                for of_answer, p in zip(spans, phrases, strict=True)
            ],
        )
        tagged = []
        for answer, (start, end), words, inner, outer in zip(
            answers, phrases, spans, within, self.tag(answers, spans, "original"), strict=True
        ):
            tags = []
            for (a, b), tag, bare in zip(words, inner, outer, strict=True):
                refers = a < end and start < b and answer[a:b].lower() not in EMPTY_NOUNS
                tags.append(tag if refers else WordTag(bare.pos, "other"))
            tagged.append(tags)
        return tagged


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
        # As in "teddy bear".
        heads |= {t.i for t in document if t.i - 1 in heads and t.text in COCO_NOUNS}
    else:
        nouns = {token.i for token in document if token.pos_ == "NOUN"}
    pieces = []
    for token in document:
        role: Role = "other"
        if token.i in nouns:
            role = "head" if token.i in heads else "subordinate"
        pos = token.pos_
        if offset and (token.i in nouns or pos == "PROPN"):  # in lower case it knows no name
            pos = "ADJ" if token.text in COLOURS_AND_SHADES and token.i not in nouns else "NOUN"
        start = token.idx - offset
        pieces.append(_Piece(start, start + len(token), WordTag(pos, role)))
    return pieces


def _names_a_thing(token: Token) -> bool:
    """Whether it is a noun, and names neither a place nor a colour. For English."""
    # spaCy takes "oven" and "bear" for verbs.
    if token.pos_ not in _NOUNS and token.text not in COCO_NOUNS:
        return False
    word, document = token.text, token.doc
    earlier = [t.text for t in document[: token.i] if t.text not in _SKIPPED]
    second, before = ["", "", *earlier][-2:]
    after = document[token.i + 1] if token.i + 1 < len(document) else None
    following = "" if after is None else after.text
    if word == "top":  # a garment in "pink top", but not in "pink top left"
        return (
            before in COLOURS_AND_SHADES | TOP_KINDS | {"wearing"} and following not in PLACE_NOUNS
        )
    if word in COLOURS_AND_SHADES:
        modifies = after is not None and after.pos_ in _NOUNS and following not in PLACE_NOUNS
        is_shade = following in COLOURS_AND_SHADES or following.startswith(("colo", "skin", "hair"))
        is_worn = before in ("in", "wearing") or modifies or is_shade
        return word in COLOURS_THAT_NAME_THINGS and (
            not is_worn or (before, word) == ("ice", "cream")
        )
    if word in PICTURE_WORDS:  # "left of the picture", but not "in front of the screen"
        is_within = second in PLACE_NOUNS | {"out"} and (second, word) != ("front", "screen")
        return not (before in ("in", "off") or (before == "of" and is_within))
    is_hour = (word, following) == ("o", "clock") or (before, word) == ("o", "clock")
    is_side = word == "hand" and before in ("left", "right") and following in PLACE_NOUNS
    return not (word in PLACE_NOUNS or is_hour or is_side)


def _first_nouns(document: Doc, offset: int, nouns: set[int]) -> set[int]:
    """Where the parse gives no head: the first run of nouns, unless a preposition comes before."""
    run: set[int] = set()
    for token in document:
        if token.i in nouns:
            run.add(token.i)
        elif run or (token.idx >= offset and token.pos_ in ("ADP", "SCONJ")):
            break
    return run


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


def load_parser(name: str = DEFAULT_MODEL) -> Parser:
    """The spaCy model of that name or folder."""
    import spacy

    if not ensure_installed(name):
        raise InputError(missing_model_message(name))
    try:
        pipeline = spacy.load(name, exclude=["ner", "lemmatizer"])
    except (OSError, ValueError, ImportError, AttributeError, TypeError) as error:
        raise InputError(
            f"spaCy cannot load '{name}': {error} Reinstall it, or choose another --spacy-model."
        ) from None
    probe = pipeline("I see the dog.")
    if not (probe.has_annotation("POS") and probe.has_annotation("DEP")):
        raise InputError(
            f"The spaCy model '{name}' lacks a tagger or a parser. "
            f"Choose one with both, such as --spacy-model {DEFAULT_MODEL}."
        )
    return Parser(pipeline, name)


def _is_present(name: str) -> bool:
    importlib.invalidate_caches()
    return Path(name).is_dir() or bool(name.isidentifier() and importlib.util.find_spec(name))


def ensure_installed(name: str) -> bool:
    """Whether the model is at hand. One of spaCy's own is fetched if it is missing."""
    if _is_present(name):
        return True
    if not _OFFICIAL_NAME.fullmatch(name):
        raise InputError(
            f"'{name}' is neither an installed spaCy model nor a folder. "
            f"Check --spacy-model; the default is {DEFAULT_MODEL}."
        )
    from huggingface_hub import constants, is_offline_mode

    if is_offline_mode():
        return False
    lock = Path(constants.HF_HOME) / "refexp-spacy.lock"  # other jobs may get here too
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            if not _is_present(name):
                logger.info(f"Fetching spaCy's model {name}.")
                command = [sys.executable, "-m", "spacy", "download", name]
                subprocess.run(command, capture_output=True, timeout=FETCH_TIMEOUT, check=False)
    return _is_present(name)


def missing_model_message(name: str) -> str:
    return (
        f"spaCy's model {name} is missing and could not be fetched. Install it with "
        f"`python -m spacy download {name}` or `conda install -c conda-forge "
        f"spacy-model-{name}`, or pass the folder of a copy as --spacy-model."
    )
