"""Why this word and not that one? The signed methods are linear in what they explain, so the
values of log p(word) − log p(foil's word) are the differences of the two words' own.
"""

from collections.abc import Callable, Sequence

import numpy as np

from modeling_reg.attribution.methods import METHODS
from modeling_reg.attribution.result import Attribution, Effect
from modeling_reg.core.errors import InputError
from modeling_reg.core.layout import normalise
from modeling_reg.text import word_lists
from modeling_reg.text.tokenized import TokenizedText

_LINEAR = (
    "signed", "baseline", "hidden_log_probs", "influences", "interactions", "signed_maps",
    "from_baseline",
)  # fmt: skip
# Words that can stand in each other's place. All that are in none of these are one more kind.
_KINDS = (
    word_lists.LOCATION_WORDS,
    word_lists.COLOUR_WORDS,
    word_lists.PLACE_OF.keys() - word_lists.LOCATION_WORDS,  # mostly sizes
    word_lists.ORDINALS,
    word_lists.AGES,
    word_lists.DETERMINERS,
    word_lists.LINKS | word_lists.TIES,
    word_lists.GENDERED_WORDS | word_lists.CHILD_WORDS | {"person"},
    {"yes", "no"},
)


def check_methods(methods: Sequence[str]) -> None:
    if not any(METHODS[name].signed for name in methods):
        able = " or ".join(name for name, method in METHODS.items() if method.signed)
        raise InputError(
            f"The method {methods[0]} reads the same weights for a word and its foil, so it cannot "
            f"tell them apart. Choose the method {able}."
        )


def written_out(
    expression: TokenizedText, foil: TokenizedText, tokenize: Callable[..., TokenizedText]
) -> TokenizedText | None:
    """The foil as a wording from the first word on, which one of several words is already.

    A single word takes the place of the expression's only word of its kind: "left" that of the
    place word, and "blue" that of the colour. None if the expression has no such word, or several.
    """
    words, foil_words = _words(expression), [*_words(foil).values()]
    if len(foil_words) != 1 or len(words) < 2:
        return foil
    (word,) = foil_words
    same = [position for position, text in words.items() if text.lower() == word.lower()]
    alike = same[:1] or [position for position, text in words.items() if _kind(text) == _kind(word)]
    if len(alike) != 1:
        return None
    if alike == [0]:
        return foil
    start, end = expression.spans[alike[0]]
    return tokenize(expression.text[:start] + word + expression.text[end:], truncate=True)


def check_foil(
    expression: TokenizedText, foil: TokenizedText, tokenize: Callable[..., TokenizedText]
) -> None:
    if (whole := written_out(expression, foil, tokenize)) is None:
        raise InputError(
            f"It is not clear which word of {expression.text!r:.60} the foil {foil.text!r:.60} "
            "should replace. Give the whole expression as the foil, with that word changed."
        )
    if parting(expression, whole) is None:
        raise InputError(
            f"To this model the foil {whole.text!r:.60} does not differ from "
            f"{expression.text!r:.60}. Change a word, to one that it knows."
        )


def _words(sentence: TokenizedText) -> dict[int, str]:
    """By position, without punctuation and the end."""
    texts = (sentence.text[start:end] for start, end in sentence.spans)
    return {position: text for position, text in enumerate(texts) if any(map(str.isalnum, text))}


def _kind(word: str) -> int | None:
    return next((number for number, kind in enumerate(_KINDS) if word.lower() in kind), None)


def parting(expression: TokenizedText, foil: TokenizedText) -> int | None:
    """The first word in which they differ. None if there is none, or the model cannot see it."""

    def words(sentence: TokenizedText) -> list[tuple[str, list[int]]]:
        pairs = zip(sentence.spans, sentence.tokens, strict=True)
        return [
            (sentence.text[slice(*span)].lower(), sentence.ids[tokens]) for span, tokens in pairs
        ]

    for position, (ours, theirs) in enumerate(zip(words(expression), words(foil), strict=False)):
        if ours != theirs:
            return None if ours[1] == theirs[1] else position
    return None


def contrast_effect(effect: Effect, foil: Effect, position: int) -> None:
    """Turn a region's effect on that word into its effect on the difference."""
    for values, rival in ((effect.effect, foil.effect), (effect.control, foil.control)):
        if values is not None and rival is not None:
            values[position] -= rival[position]


def contrast(attribution: Attribution, foil: Attribution, position: int) -> None:
    """Turn that word's account into its difference from the foil's."""
    for name in _LINEAR:
        if (values := getattr(attribution, name)) is not None:
            values[position] -= getattr(foil, name)[position]
    for shown, signed in (
        (attribution.decoder.shares, attribution.signed),
        (attribution.decoder.maps, attribution.signed_maps),
    ):
        if shown is not None and signed is not None:
            shown[position] = normalise(np.abs(signed[position]))
    if attribution.faithfulness is not None:  # it was of the word's own map
        attribution.faithfulness[position] = np.nan
