"""Writing systems, for all that cuts text into words."""

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""Those that put no spaces between their words, for use within a character class."""
