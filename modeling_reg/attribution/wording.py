"""Tokens grouped into words, for generated and for given expressions."""

import unicodedata
from bisect import bisect_right
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from modeling_reg.model.spelling import word_spans

CONTINUATION = "##"  # WordPiece's mark on a token that continues a word


@dataclass(frozen=True)
class Wording:
    """`tokens[i]` selects word i's ids and `spans[i]` its characters. The end token is a word."""

    text: str
    ids: list[int]
    tokens: list[slice]
    spans: list[tuple[int, int]]
    has_end: bool


def _wording(text: str, ids: list[int], offsets: list[tuple[int, int]]) -> Wording:
    """`offsets` has each token's characters, less spaces. The end token has none."""
    words = word_spans(text)
    firsts = [start for start, _ in words]
    owners = [bisect_right(firsts, start) - 1 for start, _ in offsets]
    tokens, spans = [], []
    for owner, group in groupby(range(len(offsets)), owners.__getitem__):
        indices = list(group)
        tokens.append(slice(indices[0], indices[-1] + 1))
        spans.append((words[owner][0], max(words[owner][1], offsets[indices[-1]][1])))
    if has_end := len(ids) > len(offsets):
        tokens, spans = [*tokens, slice(len(ids) - 1, len(ids))], [*spans, (len(text), len(text))]
    return Wording(text, ids, tokens, spans, has_end)


def generated_wording(ids: list[int], tokenizer: Any) -> Wording:
    pieces = tokenizer.convert_ids_to_tokens(ids[:-1] if ids[-1] == tokenizer.sep_token_id else ids)
    if pieces:
        pieces[0] = pieces[0].removeprefix(CONTINUATION)
    text, end, offsets = tokenizer.convert_tokens_to_string(pieces), 0, []
    for piece in pieces:
        letters = piece.removeprefix(CONTINUATION).strip()
        start = text.index(letters, end)
        end = start + len(letters)
        offsets.append((len(_composed(text[:start])), len(_composed(text[:end]))))
    return _wording(_composed(text), ids, offsets)


def given_wording(text: str, processor: Any) -> Wording:
    """The text stays as it was typed, but with its accents composed."""
    text, offsets = _composed(text), []
    for start, end in processor.tokenize([text]).encodings[0].offsets:
        token = text[start:end]
        offsets.append((end - len(token.lstrip()), start + len(token.rstrip())))
    return _wording(text, processor.labels([text])[0].tolist(), offsets)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
