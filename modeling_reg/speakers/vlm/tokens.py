"""An answer's text to tokens, and any tokens back to text."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from modeling_reg.speakers.wording import Wording, closing_length

Span = tuple[int, int]
# Some tokenisers put a space before a text, and drop it again. After a line break none does.
_ANCHOR = "\n"


class Tokens:
    def __init__(self, tokenizer: Any) -> None:
        self.whole = tokenizer.backend_tokenizer
        self.plain = Tokenizer(self.whole.model)  # which knows no control token
        for step in ("normalizer", "pre_tokenizer"):
            if getattr(self.whole, step) is not None:
                setattr(self.plain, step, getattr(self.whole, step))
        self.anchor = self.plain.encode(_ANCHOR).ids

    def encode(self, text: str, controls: bool = False) -> tuple[list[int], list[Span]]:
        """As the continuation of a text. Unless `controls`, "<image>" and the like are letters."""
        tokenizer, skip = self.whole if controls else self.plain, len(self.anchor)
        found = tokenizer.encode(_ANCHOR + text, add_special_tokens=False)
        if found.ids[:skip] != self.anchor:  # the text begins with a line break of its own
            found = tokenizer.encode(text, add_special_tokens=False)
            return found.ids, found.offsets
        return found.ids[skip:], [(start - 1, end - 1) for start, end in found.offsets[skip:]]

    def decode(self, ids: Sequence[int]) -> tuple[str, list[Span]]:
        """The text, and each token's characters. The bytes of one character all span it."""
        stream, text = DecodeStream(skip_special_tokens=False), ""
        spans: list[Span] = []
        for count, token in enumerate(ids, 1):
            if piece := stream.step(self.whole, token):
                spans += [(len(text), len(text) + len(piece))] * (count - len(spans))
                text += piece
        return text, spans + [(len(text), len(text))] * (len(ids) - len(spans))

    def given(self, text: str, lead: str, end: int, most: int) -> Wording:
        """`lead` is the space that the chat template puts before an answer."""
        text = unicodedata.normalize("NFC", text).strip()
        ids, spans = self.encode(lead + text) if text else ([], [])
        spans = [(max(start - len(lead), 0), max(stop - len(lead), 0)) for start, stop in spans]
        return _wording(text, [*ids, end][:most], spans[:most])

    def generated(self, ids: list[int], ends: Collection[int]) -> Wording:
        count = next((place for place, token in enumerate(ids) if token in ends), len(ids))
        text, spans = self.decode(ids[:count])
        lead = len(text) - len(text.lstrip())
        spans = [(max(start - lead, 0), max(stop - lead, 0)) for start, stop in spans]
        return _wording(text.strip(), ids[: count + 1], spans)


def _wording(text: str, ids: list[int], spans: Sequence[Span]) -> Wording:
    """A token of nothing but space belongs to the next word, or else to the last."""
    if not text:
        return replace(Wording.of(text, ids, []), has_end=len(ids) > len(spans))
    offsets = []
    for start, stop in spans:
        letter = re.compile(r"\S").search(text, start)
        first = letter.start() if letter else len(text) - 1
        offsets.append((first, max(first + 1, len(text[:stop].rstrip()))))
    wording = Wording.of(text, ids, offsets)
    words = [text[start:stop] for start, stop in wording.spans]
    return replace(wording, closing=closing_length(words))
