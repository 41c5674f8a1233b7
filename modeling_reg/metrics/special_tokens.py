"""A tokeniser's own symbols, left in text that is about to be scored."""

import re
from collections import Counter
from collections.abc import Iterable

_NAMES = "pad|unk|cls|sep|mask|bos|eos|sos|start|end|stop|inst"
_MARKER = re.compile(
    r"</?[a-z][\w-]{0,30}/?>|<[|｜][^<>\s]{1,40}[|｜]>"  # <end>, </s>, <|im_end|>
    rf"|\[/?(?:{_NAMES}|unused\d+)\]|\b_+(?:{_NAMES})_*\b|\b(?:start|end)seq\b"
    r"|\A[bs]os\b|\beos\Z|\bunk\b|(?-i:\ASTART\b(?=.*\bEND\Z))"
    r"|(?-i:\b(?:PAD|[BES]OS)\b|Ġ(?=[a-z]))|▁|(?<!\S)##(?=\w)|(?<=\w)@@(?!\S)",
    re.IGNORECASE,
)
_SCORED = (
    "They were scored as words, which lowers every score: remove them, or decode with "
    "skip_special_tokens=True."
)


def marker_note(texts: Iterable[str], what: str, remedy: str = _SCORED) -> str | None:
    by_text = [markers for text in texts if (markers := _MARKER.findall(text))]
    if not by_text:
        return None
    common = Counter(marker for markers in by_text for marker in markers).most_common(6)
    return (
        f"{len(by_text):,} of the {what} hold markers such as {', '.join(m for m, _ in common)}. "
        f"{remedy}"
    )
