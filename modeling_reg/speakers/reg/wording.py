"""Whole words or WordPiece's tokens to a wording, and a text to those tokens."""

import unicodedata
from functools import partial
from typing import Any

from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.speakers.wording import Wording

CONTINUATION = "##"  # WordPiece's mark on a token that continues a word
_composed = partial(unicodedata.normalize, "NFC")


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
    return Wording.of(_composed(text), ids, offsets, tokenizer.unk_token_id in ids)


def given_wording(text: str, processor: RegProcessor, most: int | None = None) -> Wording:
    """The text stays as it was typed, but with its accents composed. `most` tokens are kept."""
    text, tokenizer, offsets = _composed(text), processor.tokenizer, []
    (encoding,) = processor.tokenize([text]).encodings
    for start, end in encoding.offsets[:most]:
        token = text[start:end]
        offsets.append((end - len(token.lstrip()), start + len(token.rstrip())))
    ids = (
        [*encoding.ids, tokenizer.sep_token_id][:most]
        if most
        else processor.labels([text])[0].tolist()
    )
    return Wording.of(text, ids, offsets, tokenizer.unk_token_id in ids)
