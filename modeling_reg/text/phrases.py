"""The phrase that refers, within an answer such as "The object in the image is a red couch."."""

import re

from modeling_reg.text.word_lists import EMPTY_NOUNS

_TASK = rf"(?:{'|'.join(EMPTY_NOUNS)}|picture|photo|photograph|box|subject|name|region|area)"
_QUALIFIER = (
    r"(?:in|on|at|inside|within|from|of|to|behind|shown|depicted|described|marked|that|you)\b"
)
_SUBJECT = (
    rf"(?:(?:the|this|that|these)\s+)?(?:[\w-]+\s+){{0,2}}?{_TASK}(?:\s+{_QUALIFIER}.*?)??"
    r"|it|this|that|these|they|there|here|we|i|you"
)
_VERB = (
    r"(?:\s+(?:(?:appears?|seems?)\s+to\s+be|looks?\s+like|is|are|was|(?:can\s+)?see"
    r"|shows|depicts|contains|features|displays|captures|consists\s+of|has)|['’]s)\b:?"
)
_VIEW = r"(?:an?|the)\s+(?:[\w-]+\s+){0,2}?(?:close-up|view|image|photo|photograph|picture|type)"
_FRAME = re.compile(
    rf"""[\W_]*(?:(?:{_TASK}|box)\s*:[\W_]*)*
    (?:(?:{_QUALIFIER}[^.]*?\s)??(?:{_SUBJECT}){_VERB}\s+(?:(?:likely|probably|called|of)\s+)*)?
    (?:{_VIEW}\s+of\s+)?["“'*]*""",
    re.IGNORECASE | re.VERBOSE,
)
_SENTENCE_END = re.compile(r"""["”*]*(?:[.!?]["”*]*(?:\s|\Z)|\n|\Z)""")


def referring_phrase(answer: str) -> tuple[int, int]:
    """Its characters: the first sentence, less any frame that only announces the object."""
    label = re.match(rf"[\W_]*(?:{_TASK}\s*:[\W_]*)*", answer, re.IGNORECASE)
    end = _SENTENCE_END.search(answer, label.end() if label else 0)
    assert end is not None
    frame = _FRAME.match(answer, 0, end.start())
    return frame.end() if frame else 0, end.start()
