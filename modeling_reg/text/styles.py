"""A style is the wording of one of a model's training sets."""

import unicodedata
from collections.abc import Sequence

from modeling_reg.core.errors import InputError


def style_number(styles: Sequence[str], style: str) -> int:
    style = unicodedata.normalize("NFC", str(style))
    if style not in styles:
        known = f"Choose from: {', '.join(styles)}" if styles else "Leave it out"
        raise InputError(f"The model has no style '{style}'. {known}.")
    return styles.index(style)
