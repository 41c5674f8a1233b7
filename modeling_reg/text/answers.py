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

# I is a picture, B a mark on it, O an object of no kind, and M a word of the task. C is a copula,
# X an auxiliary, S a verb of showing, and V one of seeing or saying. A is an aside, N a negation,
# and F, J and R are prepositions. Besides these, K is a kind of thing, L a place, Q a colour, c the
# verb of a relative clause, G a word in -ing, s one in -s, w any other, and "," any pause.
_WORDS_OF_CLASS = {
    "I": "image picture photo photograph pic scene shot snapshot view close-up closeup crop "
    "depiction type kind sort example instance",
    "B": "box bbox rectangle region area outline frame border boundary selection highlight marker "
    "mark patch overlay annotation arrow coordinates location",
    "O": "object objects thing things item items one subject entity element something",
    "M": "answer response reply description expression phrase caption user name question target "
    "referent result output prediction choice attention interest opinion request task query "
    "conclusion verdict solution match candidate reference analysis inspection glance bet vote "
    "summary doubt problem sentence word words content",
    "P": "i we you let let's",
    "Y": "my your our",
    "T": "it this that these those they there here what",
    "W": "which who whose whos where",
    "D": "the a an some",
    "C": "is are was were be been am 's 're 'm seems seem appears appear looks resembles",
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
    "mean meant want need ask asked asking suppose reckon suspect tell help helps hope try "
    "behold as",
    "A": "sure okay ok yes yeah yep well so hmm hm um uh oh ah alright please thanks sorry hello "
    "hi hey now then also just maybe perhaps indeed course quite rather however therefore thus "
    "overall easy anyway again too barely",
    "N": "no not never cannot cant dont unable nothing without",
    "F": "of about around",
    "J": "in on within inside",
    "R": "at to from with into for upon after if based according toward towards "
    "like out up since because when while over by than",
}
_CLASS_OF = {word: key for key, words in _WORDS_OF_CLASS.items() for word in words.split()}
_ANYONE = re.compile(  # who speaks in "most people would call it"
    r"(?:(?:some|any)one (?:\w+ )*?|(?:most |many |some )?people |(?:a )?person (?=would)|one )"
    r"(?:would|might|could|can) (?!be)"
)
_TOKEN = re.compile(
    r"picture frame|(?:look|seem|sound)s like|(?:to|for) me\b|all right|most (?:like|probab)ly"
    r"|at hand|as far as|(?:my|y?our) eyes?|none other than|no doubt|without (?:a )?doubt"
    r"|(?<!\bon )(?<!the )(?<!far )(?<!from )right (?:t?here|now|away)\b|\d+:\d+"
    r"|\w+(?:-\w+|['’](?!(?:s|re|m|d|ll|ve)\b)\w+)*"
    r"|(?<=\w)['’]\w+|[,;:=()→–—]|-+>|\s-+\s",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(
    r"(?<!\b[a-z])(?<!\b[a-z] )(?<!\b[md]r)(?<!\bst)\.(?=[^\w\s]*\s)|\.{2,}|[!?…\n]+|</?\w+>"
    r"|(?-i:(?<!St|Mr|Dr)\.(?=\s+[A-Z][a-z]))|^\s*\d+[.)]\s",
    re.IGNORECASE,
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
        (r"(?<![^DYT])[wVG]*([LQ]+|Qw+Q)(?=[wVG]?M|[VG]?B|IF)", "w"),  # "the right answer"
        (r"VJ(Q)(?![wKQ])", "w"),  # "outlined in red"
        (r"[KOBIMwLQG](T)(?=[AX]*[CSsP])", "W"),  # "guy that is"
        (r"(?:W[^CSsVXP,]*|[OBMW]P)[XA]*([CSs])", "c"),
    )
]
_TASK = r"[DYT]?[wVGALQ]{0,3}[OIBM]+"  # a noun phrase about the task
_INTRO = r"[A,]*T?(?:[RGV][^,:]*?,?|(?:[^KLQ,:]{1,4}|L),)??A*"
_IS = r"(?<!P)(?<!P[XA])[XA]*(?:[wVX]R)?C[A,]*(?:(?:R|TA*|wR)?C[A,]*)*"  # "would appear to be"
_LEADING = [  # where R stands for J too
    r"[^KLQ:]*:",  # Answer:
    r"(?:A+|[RF]A|[RGVAPT][^KLQ,]*?[IBMPV][^KLQ,]*),",  # Looking at the picture,
    rf"(?:A+|[RV]+[DTY][wV]*[IM]|(?:{_TASK}|[^DKLQO][^KLQ,]*),)(?=D)",  # To be brief, the
    rf"{_INTRO}PA*(?=[XCcVwSs])[^KLQND,:]*(?:(?=D)|[XCcV](?:T?R|T|))",  # I would go with
    # The box is drawn around, the picture shows
    rf"{_INTRO}[DYT][wVGAL]{{0,3}}[IBM]+(?:[RFVWP][^KLQCS,]*?)??[XA]*"
    r"(?:[Ss]A*[RF]*|X|XC?A*[wV][RF]*|CA*[wVG]A*[RF]+|CA*F)(?=D)",
    # The object in the image appears to be, there is
    rf"{_INTRO}(?:{_TASK}(?:[RFVWPGDTw,][^CSKLQ:]*?)??|T+)"
    rf"(?:{_IS}(?:V+[RC]*(?=[DKLQ]))?|[XA]*S[RF]?)",
    rf"{_INTRO}{_TASK}[RFVWPGDT][^CS:]*?(?:{_IS}|S)(?=D)",  # The thing that the man holds is a
    rf"{_INTRO}(?:[^KLQNC]+?|[RVG][^C]*?|){_IS}(?=D)",  # Shown here is a
    r"A*(?:XP)?V+A*R*(?=D)|A*[wVX][DY]w*[MIB]R+(?=D)",  # Click on, take a look at
    r"[DY][wVGA]*I+(?:F|V(?=D))|[wV]*I+[FV](?=D)",  # A close-up of
]
# In a sentence, any other clause about the task, up to the last article before the scene's words.
# It does not begin with a thing and what is said of it, as "tapir we see on the grass" does.
_ANY_CLAUSE = (
    r"(?!D?[wGV]*[wGO][WPRG]|[DT]*O?A*[swG]R)(?=[^KLQ]*?(?:[PYMVSCT]|[IB]A*s)[^KLQ]*D)"
    r"[^KLQN]*(?:(?<![GWXT])|(?<=VT))(?=D[^D]*?[KLQ])"
)
# Once a frame has begun: "I would describe | the marked object as".
_GOING_ON = rf"(?<=.)(?:{_TASK}(?:[RFV]+[DT][wVL]*[IBM])*(?:R?C|V)?(?=D)|[TA]+(?=[DKLQ]))"
_FRAMES_BEFORE = [*map(re.compile, (*_LEADING, _GOING_ON))]
_FRAMES_BEFORE_IN_SENTENCE = [*_FRAMES_BEFORE, re.compile(_ANY_CLAUSE)]
_VERB = r"(?<![PXAT])[XA]*(?:[wVX]R)?[CS]"
_TRAILING = [
    r"[,:](?:[RFJAw]{0,2}[A,]+|[^N]*[PYM].*|[RJTW][^NG]*[IBVO].*|V.*|)",  # , I think
    rf"{_VERB}(?:A*(?:[TW].+|D[wV]*O.*)|[^N]*(?:[YM]|[DT]w*I|VB|P[XA]*[VCcw]).*)",  # is what I mean
    r"(?<![PW])(?:sA*R?|X[^N]*)(?:Y.*|[DT][wV]*[IBM].*)",  # fills the box
    # in the image, shown in the red box
    r"(?<![NAcCV])(?:W?cA*)?(?:W?P[XCcA]*)?(?:V*J[DTY](?:[wV]*I|w*V+B)|V+[JR][DT]w*B|V+T)",
]
# People end a plain expression so, as in "zebra we can see". These are frames of a sentence only.
_TRAILING_IN_SENTENCE = [
    rf"{_VERB}A*(?:V.*|J?T|JDB)",
    r"(?<![NW])[WT]?P[XCcA]*V[GV]?[RJFT]*",
    r"(?<![RJFQLDPW])s[^JNCX][^N]*[DT][wV]*[IBM].*",  # takes up most of the box
    r"(?<![RJFGV])T|A+|,.*[CSPM].*|,NT",
]
_FRAME_AFTER, _FRAME_AFTER_IN_SENTENCE = (
    re.compile(rf"(?=[^KLQ]*$)(?:{'|'.join(patterns)})$")
    for patterns in (_TRAILING, _TRAILING + _TRAILING_IN_SENTENCE)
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
    """What a listener hears. A plain expression is returned as it is; a sentence's article goes.

    A side that the frame gives ("The object on the left is") is added to the phrase, and so are the
    next sentences while they give its side or colour ("It is red").
    """
    clause, *later = _clauses_from_phrase(answer, ())
    phrase = answer[clause.start : clause.end]
    has_no_frame = not re.search(r"[^\W_]", answer[clause.end :]) and not answer[: clause.start]
    if has_no_frame and not re.match("(?:The|An?) ", answer):
        return answer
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
    return 0 if clause.frame or re.search("[PYTMIANV]", clause.classes) else 2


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
    of_scene = [tokens[match.start()].start() for match in re.finditer("[KLQ]", classes)]
    for quoted in _QUOTED.finditer(answer, start, end) if of_scene else ():
        if quoted.start() < of_scene[0] and of_scene[-1] < quoted.end():
            places = [n for n, token in enumerate(tokens) if token.start() in range(*quoted.span())]
            if re.search("[PTOIBMV:]", classes[: places[0]] + classes[places[-1] + 1 :]):
                first, last = places[0], places[-1] + 1

    is_sentence = not re.fullmatch(r"[^A-Z!?:]*[^A-Z.!?:]", answer.strip())
    leading, limit = classes.replace("J", "R"), min(last, first + _FRAME_WORDS)
    while (
        ends := [
            frame.end()
            for pattern in (_FRAMES_BEFORE_IN_SENTENCE if is_sentence else _FRAMES_BEFORE)
            if (frame := pattern.match(leading, first, limit))
            # "Left, I think" and "tapir, I think" have no frame before them.
            and not (frame.end() == last and re.match("w+,", frame[0]))
            and (
                re.search("[KLQD]", classes[frame.end() : last]) or not re.search("[KLQ]", frame[0])
            )
        ]
    ):
        first = ends[0]

    trailing = _FRAME_AFTER_IN_SENTENCE if is_sentence or first else _FRAME_AFTER
    earliest = max(first + 1, last - _FRAME_WORDS)
    while cuts := [
        cut
        for cut in range(earliest, last)
        if trailing.match(classes, cut, last) and not re.search("W[KwQL]*$", classes[first:cut])
    ]:
        joints = [cut for cut in cuts if classes[cut] in "CS,"]
        # As in "bench guy is on | is what I see".
        last = joints[-1] if classes[cuts[0]] in "CS" else cuts[0]
    if first == last:
        return _Clause(end, end, "", "", "")
    span = tokens[first].start(), tokens[last - 1].end()
    return _Clause(*span, classes[first:last], answer[start:end], answer[start : span[0]].strip())


def _classes(tokens: list[str], names: Collection[str]) -> str:
    words = [token.lower().replace("’", "'") for token in tokens]
    letters = ["K" if word in names else _class_of(word) for word in words]
    for n, (word, following) in enumerate(zip(words, [*words[1:], ""], strict=False)):
        before, after = letters[n - 1] if n else " ", _class_of(following) if following else " "
        if word == "red" and after == "B":
            letters[n] = "V"  # the mark that a prompt draws
        elif word in ("camera", "lens", "spotlight", "signs") and after in "SV":
            letters[n] = "M"
        elif word in ORDINALS and after == "I":
            letters[n] = "w"  # a prompt's second picture
        elif word in ("above", "below") and before in "IV" and after in " ,:CS":
            letters[n] = "A"
        elif word in ("and", "but") and following in ("i", "you", "we"):
            letters[n] = ","
        elif _ANYONE.match(" ".join(words[n : n + 7])):
            letters[n] = "A" if following in ("people", "person") else "P"
        elif word in ("us", "me") and before == "S":
            letters[n] = "A"
        elif word == "'s" and before not in "TtWPOM":
            letters[n] = "w"  # a possessive
        elif letters[n] == "T" and word != "that":
            letters[n] = "t"  # until it is clear which words begin a relative clause
        elif tokens[n] == "i" and after not in "XCVAN":
            letters[n] = "w"  # a word of another language
        elif not n and letters[n] == "w" and tokens[n].istitle() and following in ("the", "out"):
            letters[n] = "V"  # an imperative
    classes = "".join(letters)
    for pattern, new in _IN_CONTEXT:
        for match in pattern.finditer(classes if new == "W" else classes.replace("t", "T")):
            classes = classes[: match.start(1)] + new * len(match[1]) + classes[match.end(1) :]
    return classes.replace("t", "T")


@lru_cache(maxsize=2**16)
def _class_of(word: str) -> str:
    if not re.search(r"\w", word):
        return ":" if word[-1:] in (":", "=", ">", "→") else ","
    if word in _CLASS_OF:
        return _CLASS_OF[word]
    if word.endswith("n't"):
        return "N"
    if word in COLOUR_WORDS:
        return "Q"
    if word in LOCATION_WORDS or word in ORDINALS or word in TIES:
        return "L"
    if is_thing(word):
        return "K"
    if " " in word or word.endswith("ly"):
        return "C" if word.endswith(" like") else "M" if " eye" in word else "A"
    return "G" if word.endswith("ing") else "s" if re.search("[^su]s$", word) else "w"
