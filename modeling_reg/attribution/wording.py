"""Tokens grouped into words, for generated and for given expressions."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

CONTINUATION = "##"  # WordPiece's mark on a token that continues a word


@dataclass(frozen=True)
class Wording:
    """`tokens[i]` selects word i's ids and `spans[i]` its characters. The end token is a word."""

    text: str
    ids: list[int]
    tokens: list[slice]
    spans: list[tuple[int, int]]
    has_end: bool


def _close(
    text: str, ids: list[int], tokens: list[slice], spans: list[tuple[int, int]], has_end: bool
) -> Wording:
    if has_end:
        tokens, spans = [*tokens, slice(len(ids) - 1, len(ids))], [*spans, (len(text), len(text))]
    return Wording(text, ids, tokens, spans, has_end)


def generated_wording(ids: list[int], tokenizer: Any) -> Wording:
    has_end = ids[-1] == tokenizer.sep_token_id
    text = ""
    tokens: list[slice] = []
    spans: list[tuple[int, int]] = []
    for index, piece in enumerate(tokenizer.convert_ids_to_tokens(ids[:-1] if has_end else ids)):
        if tokens and piece.startswith(CONTINUATION):
            first, start = tokens.pop().start, spans.pop()[0]
        else:
            text += " " if text else ""
            first, start = index, len(text)
        text += piece.removeprefix(CONTINUATION)
        tokens.append(slice(first, index + 1))
        spans.append((start, len(text)))
    return _close(text, ids, tokens, spans, has_end)


def given_wording(text: str, processor: Any) -> Wording:
    """The text stays as it was typed."""
    encoding = processor.tokenize([text]).encodings[0]
    tokens, spans = [], []
    for _, group in groupby(range(len(encoding.ids)), key=encoding.word_ids.__getitem__):
        indices = list(group)
        tokens.append(slice(indices[0], indices[-1] + 1))
        spans.append((encoding.offsets[indices[0]][0], encoding.offsets[indices[-1]][1]))
    return _close(text, processor.labels([text])[0].tolist(), tokens, spans, has_end=True)
