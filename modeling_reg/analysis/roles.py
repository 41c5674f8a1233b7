"""Which words of an expression are its head nouns, and which its subordinate nouns."""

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

from modeling_reg.model.inputs import InputError

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc, Token

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "en_core_web_sm"
FETCH_TIMEOUT = 600  # seconds
# Alone, "left zebra" reads as a verb and its object. After these words it must be a noun phrase.
CARRIER, CARRIER_VERB, ARTICLE = "I see ", 1, "the "
_HAS_ARTICLE = re.compile(r"\s*(the|an?|this|that|these|those|his|her|their)\s", re.IGNORECASE)
_OFFICIAL_NAME = re.compile(r"[a-z]{2,3}_(core|dep|ent)_[a-z]+_(sm|md|lg|trf)")
_SUBJECTS = ("nsubj", "nsubjpass")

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

    def tag(
        self,
        expressions: Sequence[str],
        spans: Sequence[Sequence[tuple[int, int]]],
        protocol: str = "default",
    ) -> list[list[WordTag]]:
        """A tag for each (start, end) span of each expression.

        The `original` protocol parses the bare expression; the default, a carrier sentence.
        """
        distinct = list(dict.fromkeys(expressions))
        carriers = ["" if protocol == "original" else _carrier(text) for text in distinct]
        sentences = [
            f"{carrier}{text}{'.' if carrier and text[-1:].isalnum() else ''}"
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


def _carrier(expression: str) -> str:
    return CARRIER if _HAS_ARTICLE.match(expression) else CARRIER + ARTICLE


def _pieces(document: Doc, offset: int) -> list[_Piece]:
    heads = _heads(document, offset)
    pieces = []
    for token in document:
        role: Role = "other"
        if token.pos_ == "NOUN":
            role = "head" if token.i in heads else "subordinate"
        start = token.idx - offset
        pieces.append(_Piece(start, start + len(token), WordTag(token.pos_, role)))
    return pieces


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
    """The spaCy model of that name or folder. One of spaCy's own is fetched if it is missing."""
    import spacy

    if not _is_present(name):
        _fetch(name)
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


def _fetch(name: str) -> None:
    if not _OFFICIAL_NAME.fullmatch(name):
        raise InputError(
            f"'{name}' is neither an installed spaCy model nor a folder. "
            f"Check --spacy-model; the default is {DEFAULT_MODEL}."
        )
    from huggingface_hub import constants, is_offline_mode

    if not is_offline_mode():
        lock = Path(constants.HF_HOME) / "refexp-spacy.lock"  # a job's processes all get here
        lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock), contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if not _is_present(name):
                logger.info(f"Fetching spaCy's model {name}.")
                command = [sys.executable, "-m", "spacy", "download", name]
                subprocess.run(command, capture_output=True, timeout=FETCH_TIMEOUT, check=False)
    if not _is_present(name):
        raise InputError(
            f"spaCy's model {name} is missing and could not be fetched. Install it with "
            f"`python -m spacy download {name}` or `conda install -c conda-forge "
            f"spacy-model-{name}`, or pass the folder of a copy as --spacy-model."
        )
