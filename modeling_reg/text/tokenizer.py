"""coco-caption's tokenisation without Java: Penn Treebank tokens, lower case, no punctuation."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import regex

from modeling_reg.text.spelling import UNSPACED

TOKENIZER = "ptb-1"
"""Named in every signature. Raise the number with any change that can move a score."""

_TYPOGRAPHY = str.maketrans(
    {"’": "'", "‘": "'", "“": '"', "”": '"', "…": "...", "—": "--", "–": "--", "\u00ad": None}
)
# What the Treebank lexer was not made for. A signature says where these rules applied.
_CHARACTER = regex.compile(rf"([{UNSPACED}]\p{{M}}*)")  # one token each, as is usual for Chinese
_PUNCTUATION_MARK = regex.compile(r"(?![\x00-\x7f])\p{P}")  # dropped, like ASCII's
_WITH_MARKS = regex.compile(  # vowel signs and letters that `_ALNUM` lacks stay within their word
    r"[\p{L}\p{M}]*(?![\u0300-\u036f\u0900-\u0eff\ufe0f\u20e3])"
    r"(?:(?<=\p{L}\p{M}*)\p{M}|(?=[\U00010000-\U0010ffff])\p{L})[\p{L}\p{M}]*"
)
# Control characters, zero-width marks and emoji, which the Treebank lexer discards.
_UNREADABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u200b-\u200f\ufe0f\ufeff\ud800-\udfff\U00010000-\U0010ffff]"
)
_ASSIMILATION = re.compile(
    r"(can)(not)|(gon|wan)(na)|(got)(ta)|(lem|gim)(me)", re.IGNORECASE
)  # two tokens each
_NUMBER_SIGN = re.compile(r"\b(nos?\.)(?=\d)", re.IGNORECASE)

_ALNUM = r"(?:[^\W_]|[\u0300-\u036f\u0900-\u0eff])"  # `\w` leaves out vowel signs
_CLITIC = r"(?:'(?:s|m|d|re|ve|ll)|n't)(?![a-z])"
_ABBREVIATIONS = "mr mrs ms dr st jr sr mt ft ave blvd rd inc co corp ltd etc vs"
_TOKENS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?:[dlo]'(?={_ALNUM}{{2}}))?{_ALNUM}+(?:[-/_](?:[dlo]')?{_ALNUM}+)*",  # t-shirt, o'clock
        r"[a-z][a-z0-9]*(?:[.!?][a-z][a-z0-9]*)+",  # example.com
        rf"(?:[a-z]\.)+|(?:{_ABBREVIATIONS.replace(' ', '|')})\.",
        r"[-+]?\d*(?:[.,:]\d+)+|[-+]\d+",
        r"\d+(?:[.,]\d+)+(?:-[a-z0-9]+)+",  # 2.5-inch
        rf"{_CLITIC}|'n'|'em\b|'\d\ds?\b|y'(?=all)",
        r"(?-i:[A-Z]+(?:&[A-Z]+)+)",  # AT&T
        r"</?[a-z][a-z0-9]*/?>|[@#][a-z_]\w*|-[lr][rsc]b-",
        r"\.{3,}|-+|[?!]+|.",
    )
]
_BEFORE_NOT = re.compile(r"[a-z]+(?=n't(?![a-z]))", re.IGNORECASE)
# coco-caption means to drop brackets too, but looks for them in capitals after lower-casing.
_BRACKETS = dict(zip("()[]{}", ("-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"), strict=True))
_PUNCTUATION = re.compile(r"""['"`?!,:;]|\.+|-+""")


def tokenize(text: str) -> list[str]:
    """The tokens that every score is computed from. None holds white space."""
    if text.isascii():
        return _treebank(text)
    tokens = []
    # Splitting on a group puts what it matched at the odd places.
    for place, part in enumerate(_CHARACTER.split(_PUNCTUATION_MARK.sub(" ", _plain(text)))):
        start = 0
        for word in () if place % 2 else _WITH_MARKS.finditer(part):
            tokens += [*_treebank(part[start : word.start()]), word[0].lower()]
            start = word.end()
        tokens += [part] if place % 2 else _treebank(part[start:])
    return tokens


def tokenizer_name(texts: Iterable[str]) -> str:
    """For a signature."""
    plain = _plain("\n".join(text for text in texts if not text.isascii()))
    if _CHARACTER.search(plain):
        return f"{TOKENIZER}+chars"
    has_marks = _PUNCTUATION_MARK.search(plain) or _WITH_MARKS.search(plain)
    return f"{TOKENIZER}+marks" if has_marks else TOKENIZER


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)


def _treebank(text: str) -> list[str]:
    text = _UNREADABLE.sub(" ", text)
    pieces = _NUMBER_SIGN.sub(r"\1 ", text).split()
    tokens: list[str] = []
    for piece, following in zip(pieces, [*pieces[1:], ""], strict=False):
        if piece.lower() in ("no.", "nos.") and following[:1].isdigit():
            tokens.append(piece.lower())
        else:
            tokens.extend(_split(piece))
    return tokens


@lru_cache(maxsize=2**16)
def _split(piece: str) -> tuple[str, ...]:
    """As in the Treebank lexer, the longest match at each position wins."""
    tokens: list[str] = []
    start = 0
    while start < len(piece):
        if verb := _BEFORE_NOT.match(piece, start):
            end = verb.end()
        else:
            end = max(match.end() for rule in _TOKENS if (match := rule.match(piece, start)))
        token, start = piece[start:end].lower(), end
        if parts := _ASSIMILATION.fullmatch(token):
            tokens.extend(filter(None, parts.groups()))
        elif not _PUNCTUATION.fullmatch(token):
            tokens.append(_BRACKETS.get(token, token))
    return tuple(tokens)


def ngrams(tokens: list[str], n: int) -> list[tuple[str, ...]]:
    return [tuple(tokens[start : start + n]) for start in range(len(tokens) - n + 1)]
