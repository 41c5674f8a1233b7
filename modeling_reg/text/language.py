"""The language of a set of sentences. METEOR and the word roles are made for English."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from itertools import islice
from typing import Any

from modeling_reg.core.errors import InputError

ENGLISH = "en"
ODDS = 50  # by which another language must beat English: a few short phrases resemble many
_SAMPLE = 500  # distinct sentences
_NOT_FOREIGN = ("zxx", "pcm")  # no language, and Nigerian Pidgin, which terse English resembles


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def language_of(sentences: Iterable[str]) -> str | None:
    """An ISO 639 code, or None where there is too little text to tell."""
    distinct = list(dict.fromkeys(unicodedata.normalize("NFC", s).lower() for s in sentences))
    text = "\n".join(islice(distinct, 0, None, 1 + len(distinct) // _SAMPLE))
    chances = dict(_identifier().rank(text))
    best = next(code for code in chances if code not in _NOT_FOREIGN)
    if best == ENGLISH:
        return best if chances[best] > 0.5 else None
    return best if chances[best] > ODDS * chances[ENGLISH] else None


def checked_language(code: str | None) -> str | None:
    """What the user gave. `en-GB` is en."""
    if code is None:
        return None
    if not (match := re.fullmatch(r"([a-z]{2,3})([-_]\w+)*", code.strip().lower())):
        raise InputError(f"--language {code}: give an ISO 639 code, such as en, de or zh.")
    return ENGLISH if match[1] == "eng" else match[1]
