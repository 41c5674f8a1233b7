"""The phrase that refers, within an answer such as "Sure! The object in the image is a red couch."

A frame is the words around it that speak of the task and not of the scene. To find one, each word
is replaced by a letter for its class, and patterns over those letters give the frame's structure.
"""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from modeling_reg.text.nouns import is_thing
from modeling_reg.text.word_lists import COLOUR_WORDS, EDGES, LOCATION_WORDS, ORDINALS, TIES

FRAMES_VERSION = 1
"""Outputs record it with a listener. Raise it with any change to what a listener hears."""

_SENTENCES = 12  # those that are searched
_FRAME_WORDS = 40  # the most that a frame may have

# Besides these: K is a kind of thing, L a place, Q a colour, G a word in -ing, s one in -s, c the
# verb of a relative clause, and w any other word. Commas, dashes and brackets are "," and ":" is.
_WORDS_OF_CLASS = {
    "I": "image picture photo photograph pic scene shot snapshot view close-up closeup crop "
    "depiction type kind sort example instance",
    "B": "box bbox rectangle region area outline frame border boundary selection highlight marker "
    "mark patch overlay annotation arrow coordinates location",
    "O": "object objects thing things item items one subject entity element something",
    "M": "answer response reply description expression phrase caption label name question target "
    "referent result output prediction choice attention interest opinion request task query "
    "conclusion verdict solution match candidate reference analysis inspection glance bet vote "
    "summary doubt problem sentence word words content",
    "P": "i we you let let's",
    "Y": "my your our",
    "T": "it this that these those they there here what",
    "W": "which who whose where",
    "D": "the a an some",
    "C": "is are was were be am 's 're 'm seems seem appears appear looks resembles",
    "X": "would will can could must might may should shall do does did has have had 'd 'll 've",
    "S": "shows depicts contains features displays captures consists highlights marks indicates "
    "represents corresponds refers denotes identifies matches fits surrounds encloses outlines "
    "frames focuses points includes reveals presents portrays illustrates means describes",
    "V": "see seen seeing saw show shown showing depict depicted depicting pictured displayed "
    "displaying featured featuring captured highlighted marked outlined boxed bounding framed "
    "circled enclosed indicated selected specified given provided requested mentioned visible "
    "describe described describing refer referred referring call called named known labeled "
    "labelled identify identified recognize recognise find found locate select pick choose click "
    "tap look notice note observe spot consider check focus point go think believe guess say "
    "mean meant want need ask asked asking suppose reckon suspect tell help helps hope try behold",
    "A": "sure okay ok yes yeah yep well so hmm hm um uh oh ah alright please thanks sorry hello "
    "hi hey now then also just maybe perhaps indeed course quite rather however therefore thus "
    "overall easy anyway again too",
    "N": "no not never cannot can't cant don't dont doesn't isn't aren't unable nothing without "
    "half barely partly partially",
    "F": "of",
    "R": "in on at to from with within inside into for as about around upon after if based "
    "according toward towards like out up since because when while " + " ".join(TIES - {"not"}),
}
_CLASS_OF = {word: key for key, words in _WORDS_OF_CLASS.items() for word in words.split()}
_TOKEN = re.compile(
    r"picture frame|all right|most likely|none other than|right (?:t?here|now|away)\b|n['’]t\b"
    r"|\d+:\d+|\w+(?:-\w+|['’](?!(?:s|re|m|d|ll|ve)\b)\w+)*|(?<=\w)['’]\w+|[,;:=()→]|[–—]|-+>|\s-+\s",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Za-z])(?<!\b[MmDd]r)(?<!\b[Ss]t)(?<!\b[Nn]o)\.+(?=[\W_]*(?:\s|\Z))|\.{2,}|[!?…\n]+"
    r"|\.\Z|\.(?=\s+[A-Z])|</?\w+>|^\s*\d+[.)]\s"
)
_QUOTED = re.compile(r"""["“*`\[]+([^"“”*`\[\]]+)["”*`\]]|(?<!\w)['‘](.+?)['’](?!\w)""")
_SIDE = re.compile(
    rf"\b(?:on|at|in|to) the(?:[ -](?:far|upper|lower|{'|'.join(sorted(EDGES))}))+\b"
    r"(?! (?:image|picture|photo|answer))",
    re.IGNORECASE,
)

# A word's class can depend on its neighbours. The group of each pattern gets the new class.
_IN_CONTEXT = [
    (re.compile(pattern), new)
    for pattern, new in (
        (r"[DYLQ]w?(X)(?![CVA])", "K"),  # "the left can"
        (r"[DY][wLAG]*(V)(?![wKLQOIBMVG])", "M"),  # "a closer look"
        (r"(?<![^DYTRF])[wVG]*([LQ]+|Qw+Q)(?=[wVG]?[IM]|[VG]?B)", "w"),  # "the second image"
        (r"VR(Q)(?![wKQ])", "w"),  # "outlined in red"
        (r"[KOBIMwLQG](T)(?=[AX]*[CSsP])", "W"),  # "guy that is"
        (r"W[^CSsVXP,]*[XA]*([CSs])", "c"),
    )
]
_TASK = r"[DYT]?[wVGALQ]{0,3}[OIBM]+"  # a noun phrase about the task
_INTRO = r"[A,]*(?:[RGV][^,:]*?,?|[^K,:]{1,4},)??A*"
_HEDGE = r"[A,]*(?:(?:R|TA*)?C[A,]*|T(?=P))*"
_IS = rf"(?<!P)(?<!P[XA])[XA]*(?:[wVX]R)?CA*{_HEDGE}"
_LEADING = re.compile(
    "|".join(
        (
            r"[^KLQ:]*:",  # "Answer:"
            r"(?:A+|[RF]A|[RGVAPT][^KLQ,]*?[IBMPV][^KLQ,]*),",  # "Looking at the picture,"
            rf"A+(?=D)|[RV]+[DTY][wV]*[IM](?=D)|{_TASK},(?=D)",
            # "I would go with"
            rf"{_INTRO}PA*(?=[XCVw])(?:[^KLQND,:]*(?=D)|[^KLQND,:]*[XCV](?:T?R|T|))",
            # "The box is drawn around", "the picture shows"
            rf"{_INTRO}[DYT][wVGA]{{0,3}}[IBM]+(?:[RFV][^KLQCSc,]*?)??[XA]*"
            r"(?:[Ss]A*[RF]*|XC?A*[wV]R+|CA*[wVG]A*R+)(?=D)",
            # "The object in the image appears to be", "there is"
            rf"{_INTRO}(?:{_TASK}(?:[RFVWPGDTw,][^CS:]*?)??|T+)"
            rf"(?:{_IS}(?:V+[RC]*(?=[DKLQ]))?|[XA]*S[RF]?|X(?=D))",
            rf"{_INTRO}(?:[^KLQNC]+?|[RVG][^C]*?|){_IS}(?=D)",  # "Shown here is"
            r"A*(?:XP)?V+A*R*(?=D)|A*[wVX][DY]w*[MIB]R+(?=D)",  # "Click on", "Take a look at"
            r"[DY][wVGA]*I+(?:F|V(?=D))|[wV]*I+[FV](?=D)",  # "a close-up of"
        )
    )
)
# Once a frame has begun: "I would describe | the marked object as".
_CONTINUED = re.compile(rf"{_TASK}(?:[RFV]+[DT][wV]*[IBM])*(?:R?C|V)?(?=D)|[TA]+(?=[DKLQ])")
_ASIDE = r"(?=[^KLQ]*$)"
_TRAILING = re.compile(
    "|".join(
        (
            rf"[,:]{_ASIDE}(?:[RFAw]{{0,2}}[A,]+|[^N]*[PYM].*|[RTW][^NG]*[IBVO].*|V.*|)$",  # ", I think"
            # "is what you are looking for"
            rf"(?<![PXAT])[XA]*(?:[wVX]R)?[CS]{_ASIDE}(?:[^N]*[PYMIBVT].*|A*DO)$",
            rf"(?<![PW])[sX]{_ASIDE}(?:[^N]*[YM].*|A*R?[DT]w*[IB])$",  # "fills the box"
            # "in the image", "shown in the red box"
            r"(?<![NAcCV])(?:W?cA*)?(?:W?P[XCA]*)?(?:V*R[DTY][wV]*I|V*R[DTY]w*V+B|V+R[DT]w*B|V+T)$",
            r"(?<![NW])W?PX?A*[VC]A*[VG]?[RT]*$",
        )
    )
)


class _Clause(NamedTuple):
    """What is left of a sentence without its frame."""

    start: int  # characters of the answer
    end: int
    classes: str
    sentence: str
    frame: str  # the words that went before


def referring_phrase(answer: str, names: Collection[str] = ()) -> tuple[int, int]:
    """Its characters. `names` are words that name things, besides those of `nouns.yaml`."""
    clause, *_ = _clauses_from_phrase(answer, names)
    return clause.start, clause.end


@lru_cache(maxsize=2**14)
def without_frame(answer: str) -> str:
    """What a listener hears. A plain expression is returned as it is.

    A side that the frame gives ("The object on the left is") is added to the phrase, and so are the
    next sentences while they give its side or colour ("It is red").
    """
    clause, *later = _clauses_from_phrase(answer, ())
    phrase = answer[clause.start : clause.end]
    if not re.search(r"[^\W_]", answer[: clause.start] + answer[clause.end :]):
        return answer if re.fullmatch(r"[\w\s]*", answer[: clause.start]) else phrase
    parts = [re.sub(r"^(?:(?:the|an?)\s+)+", "", phrase, flags=re.IGNORECASE)]
    parts += _SIDE.findall(clause.frame)
    for following in later:
        text = answer[following.start : following.end]
        goes_on = re.match(r"\W*(?:it|s?he|they)\b", following.sentence, re.IGNORECASE)
        is_fragment = not re.search("[CSPTsX]", following.classes) and not following.frame
        if (EDGES | COLOUR_WORDS).isdisjoint(text.lower().split()) or not (goes_on or is_fragment):
            break
        parts.append(text)
    return " ".join(parts)


def _clauses_from_phrase(answer: str, names: Collection[str]) -> list[_Clause]:
    """The first sentence that tells of the scene, and those after it."""
    clauses = [_unframed(answer, start, end, names) for start, end in _sentences(answer)]
    clauses = [clause for clause in clauses if clause.classes] or [_Clause(0, 0, "", "", "")]
    ranks = [_rank(clause) for clause in clauses]
    return clauses[ranks.index(max(ranks)) :]


def _rank(clause: _Clause) -> int:
    if re.match(r"[^NP]*[KLQ]|D[wG]+(?![wGOIBM])", clause.classes):
        return 1 if clause.frame and clause.classes[0] in "RG" else 3
    return 0 if re.search("[PYTMIANV]", clause.classes) else 2


def _sentences(answer: str) -> Iterator[tuple[int, int]]:
    start = 0
    for stop in islice(_SENTENCE_END.finditer(answer), _SENTENCES):
        yield start, stop.start()
        start = stop.end()
    yield start, len(answer)


def _unframed(answer: str, start: int, end: int, names: Collection[str]) -> _Clause:
    tokens = list(_TOKEN.finditer(answer, start, end))
    classes = _classes([token[0] for token in tokens], names)
    first, last = 0, len(tokens)
    of_scene = [tokens[match.start()] for match in re.finditer("[KLQ]", classes)]
    for quoted in _QUOTED.finditer(answer, start, end) if of_scene else ():
        inside = [
            n for n, token in enumerate(tokens) if quoted.start() < token.start() < quoted.end()
        ]
        holds_all = quoted.start() < of_scene[0].start() and of_scene[-1].end() < quoted.end()
        if holds_all and re.search("[PTOIBMV:]", classes[: inside[0]] + classes[inside[-1] + 1 :]):
            first, last = inside[0], inside[-1] + 1
    while frame := _LEADING.match(classes, first, min(last, first + _FRAME_WORDS)) or (
        first and _CONTINUED.match(classes, first, min(last, first + _FRAME_WORDS))
    ):
        first = frame.end()
    while cuts := [
        n
        for n in range(max(first + 1, last - _FRAME_WORDS), last)
        if _TRAILING.match(classes, n, last)
    ]:
        last = cuts[-1] if classes[cuts[0]] in "CS" and classes[cuts[-1]] in "CS" else cuts[0]
    if first == last:
        return _Clause(end, end, "", "", "")
    span = tokens[first].start(), tokens[last - 1].end()
    return _Clause(*span, classes[first:last], answer[start:end], answer[start : span[0]].strip())


def _classes(tokens: list[str], names: Collection[str]) -> str:
    words = [token.lower().replace("’", "'") for token in tokens]
    letters = ["K" if word in names else _class_of(word) for word in words]
    for n, (word, following) in enumerate(zip(words, [*words[1:], ""], strict=False)):
        if word == "red" and _class_of(following) == "B":
            letters[n] = "V"  # the mark that a prompt draws
        elif word == "'s" and letters[n - 1] not in "TWP":
            letters[n] = "w"  # a possessive
        elif word in ("it", "this", "there", "here", "what", "they") and letters[n] == "T":
            letters[n] = "t"  # unlike "that", these begin no relative clause
        elif tokens[n] == "i" and _class_of(following) not in "XCVAN":
            letters[n] = "w"  # a word of another language
    classes = "".join(letters)
    for pattern, new in _IN_CONTEXT:
        for match in pattern.finditer(classes.replace("t", "T") if new != "W" else classes):
            classes = classes[: match.start(1)] + new * len(match[1]) + classes[match.end(1) :]
    return classes.replace("t", "T")


@lru_cache(maxsize=2**16)
def _class_of(word: str) -> str:
    if not re.search(r"\w", word):
        return ":" if word[-1:] in (":", "=", ">", "→") else ","
    if word in _CLASS_OF:
        return _CLASS_OF[word]
    if word in COLOUR_WORDS:
        return "Q"
    if word in LOCATION_WORDS or word in ORDINALS:
        return "L"
    if is_thing(word):
        return "K"
    if " " in word or word.endswith("ly"):
        return "A"
    return "G" if word.endswith("ing") else "s" if re.search("[^su]s$", word) else "w"
