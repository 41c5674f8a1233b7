"""An expression's tokens, grouped into words. Needs no torch."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import regex

from modeling_reg.text.spelling import word_spans

# Closing quotes and brackets belong to it, since tokenisers join them with a full stop.
_CLOSING = regex.compile(r"[\p{Sentence_Terminal}\p{Pe}\p{Quotation_Mark}…*`\s]*")


def closing_length(words: Sequence[str]) -> int:
    """How many of a prompted answer's last words are final punctuation or its end, which is "".

    An answer of nothing else has no words to close, so all of it counts.
    """
    closes = [bool(_CLOSING.fullmatch(word)) for word in reversed(words)]
    return 0 if all(closes) else closes.index(False)


@dataclass(frozen=True)
class TokenizedText:
    """`tokens[i]` selects word i's ids and `spans[i]` its characters. The end is a word."""

    text: str
    ids: list[int]
    tokens: list[slice]
    spans: list[tuple[int, int]]
    has_end: bool
    has_unknown: bool = False  # the speaker lacks one of the words
    closing: int = 0  # how many of the last words only close the answer

    @property
    def counted(self) -> int:
        """The number of leading words that count in any figure: at least one.

        A prompted model has a habit of ending with or without a full stop, worth some 20 nats
        whatever the picture shows. So its closing is read out like any word, but does not count.
        """
        return len(self.tokens) - self.closing

    @property
    def counted_ids(self) -> list[int]:
        """The tokens of the words that count."""
        return self.ids[: self.tokens[self.counted - 1].stop]

    @classmethod
    def of(
        cls, text: str, ids: list[int], offsets: Sequence[tuple[int, int]], unknown: bool = False
    ) -> "TokenizedText":
        """`offsets` has each token's characters, less spaces. Any further ids are the end."""
        words = word_spans(text)
        firsts = [start for start, _ in words]
        owners = [bisect_right(firsts, start) - 1 for start, _ in offsets]
        tokens, spans = [], []
        for owner, group in groupby(range(len(offsets)), owners.__getitem__):
            indices = list(group)
            tokens.append(slice(indices[0], indices[-1] + 1))
            spans.append((words[owner][0], max(words[owner][1], offsets[indices[-1]][1])))
        if has_end := len(ids) > len(offsets):
            tokens.append(slice(len(offsets), len(ids)))
            spans.append((len(text), len(text)))
        return cls(text, ids, tokens, spans, has_end, unknown)
