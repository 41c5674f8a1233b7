"""Text to words and tokens, and tokens back to the text as it was written.

A *sign* is a punctuation mark, or a character of a script that puts no spaces between its words.
It is a token by itself. In our own vocabularies it carries the spaces beside it: "dog, left" is
`dog` `, ` `left`, and "t-shirt" is `t` `-` `shirt`. BERT's tokens and those of release f35214b have
lost their spaces, so there the signs are set as usual in English.
"""

import unicodedata
from collections.abc import Iterable
from typing import Any

import regex
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""Those that put no spaces between their words, for use within a character class."""

_SIGNS = rf"\p{{P}}$+<=>^`|~{UNSPACED}"
_SPECIAL = r"\[(?:PAD|UNK|CLS|SEP|MASK)\]"
_LETTER = rf"[^{_SIGNS}\s]"
_WORD = regex.compile(
    rf"{_SPECIAL}|{_LETTER}+(?:(?:[-'’_/&]|(?<=\d)[.,:](?=\d)){_LETTER}+)*|\S\p{{M}}*"
)
_COMPOUND = regex.compile("[a-z]+(?: [a-z]+)+")

_CLITIC, _EVEN_QUOTES = r"(?:s|t|d|m|re|ve|ll|all)\b", r'(?:[^"]*"[^"]*")*[^"]*\z'
_UNWRITTEN_SPACES = (  # between tokens that have lost their spacing; removed in this order
    rf" (?=['’] {_CLITIC})|(?<=\b[cdjlmo]) (?=['’])",  # man's, o'clock
    r"(?<=[^ ]['’]) ",
    r"(?<=') (?=[^']* '(?: |\z))|(?<=\d [.,:]) (?=\d)",  # 'stop', 3.5
    r" (?='(?: |\z)|[,.;:!?%)\]}”’»/_-])|(?<=[(\[{“‘«¿¡$#@/_-]) ",
    rf'(?<=") (?=[^"]*"{_EVEN_QUOTES})| (?="{_EVEN_QUOTES})',
    rf"(?<=[{UNSPACED}]) (?=[{UNSPACED}])| (?=[，。、！？：；])|(?<=[，。、！？：；]) ",
)


def word_spans(text: str) -> list[tuple[int, int]]:
    """Such as man's, t-shirt and 3.5 are one word each. Any other sign is a word by itself."""
    return [match.span() for match in _WORD.finditer(text)]


def keep_spacing(backend: Any, words: Iterable[str] = ()) -> None:
    """Make a tokeniser of whole words lose nothing but case and repeated spaces.

    Any of `words` with a space inside, such as "sea lion", stays one token.
    """
    backend.normalizer = normalizers.Sequence(
        [
            normalizers.Replace(Regex(r"\s+"), " "),
            normalizers.Replace(Regex("[\\p{Cc}\u00ad\u200b\ufeff]"), ""),
            normalizers.Replace(Regex("  +"), " "),
            normalizers.Strip(),
            normalizers.Replace(Regex(r"(?<=\p{L})Σ(?!\p{L})"), "ς"),
            normalizers.Lowercase(),
            normalizers.NFC(),
        ]
    )
    compounds = sorted({word for word in words if _COMPOUND.fullmatch(word)}, reverse=True)
    whole = f"(?:{'|'.join(compounds)})(?![^{_SIGNS} ])|" if compounds else ""
    tokens = Regex(f"{whole} ?[{_SIGNS}] ?|[^{_SIGNS} ]+")
    backend.pre_tokenizer = pre_tokenizers.Split(tokens, "removed", invert=True)


def keeps_spacing(backend: Any) -> bool:
    return isinstance(backend.pre_tokenizer, pre_tokenizers.Split)


def set_spelling(backend: Any) -> None:
    """Give any of our tokenisers its way back to text. Saved ones may have none, or an old one."""
    if keeps_spacing(backend):
        # A line break, which no token holds, marks each end of a word. Two in a row are a space.
        steps = [
            _replace(f"\\A(?![{_SIGNS} ])|\\A(?={_SPECIAL})", "\n"),
            _replace(f"(?<![{_SIGNS} ])\\z|(?<={_SPECIAL})\\z", "\n"),
            decoders.Fuse(),
            _replace(f"\n\n|\n(?={_SPECIAL})|(?<={_SPECIAL})\n", " "),
            _replace("\n", ""),
            _replace("  +", " "),
            _replace(r"\A | \z", ""),
        ]
    else:
        steps = [decoders.WordPiece(cleanup=False), decoders.Fuse()]
        steps += [_replace(spaces, "") for spaces in _UNWRITTEN_SPACES]
        if isinstance(backend.model, models.WordLevel):
            _match_accents(backend)
    backend.decoder = decoders.Sequence(steps)


def _replace(pattern: str, content: str) -> Any:
    return decoders.Replace(Regex(pattern), content)


def _match_accents(backend: Any) -> None:
    """Such a vocabulary has its accents composed or not, as its training sentences had."""
    words = backend.get_vocab()
    fitting = {f: sum(unicodedata.is_normalized(f, w) for w in words) for f in ("NFC", "NFD")}
    form = normalizers.NFD() if fitting["NFD"] > fitting["NFC"] else normalizers.NFC()
    bert = normalizers.BertNormalizer(lowercase=True, strip_accents=False)
    backend.normalizer = normalizers.Sequence([bert, form])
