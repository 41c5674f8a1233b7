"""What the terminal, the figure and the demo say in words about one description, and how shares
and lists stand in a sentence.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from modeling_reg.attribution.measures import NEGLIGIBLE
from modeling_reg.attribution.methods import METHODS
from modeling_reg.attribution.result import Description
from modeling_reg.partitions.entries import REST

HARDLY_AFFECTED = "the picture hardly affects it"
BASELINE = "The baseline is the part of the log-probability that no partition accounts for."
OUTSIDE = "Outside is the part of the weight that went to no partition. Shares leave it out."
REGIONS = (
    "A region's effect is how far the word's log-probability falls when it is repainted, and in "
    "brackets when its shape is repainted elsewhere."
)
LARGE_INTERACTION = 0.5  # nats
MOST_REMARKS = 2  # of one kind, so that they do not bury the table
LONGEST_NAME, LONGEST_RUN = 24, 100  # characters: of a partition's name, and of a question's part


def listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def printable(text: str, longest: int | None = None) -> str:
    """A user's text on one line, without characters that steer a terminal or turn a line round."""
    text = "".join(" " if c.isspace() else "?" if _steers(c) else c for c in text)
    if longest is None or len(text) <= longest:
        return text
    half = max(longest - 3, 2) // 2  # the end tells "person 1" from "person 2"
    return f"{text[:half]}...{text[-half:]}"


def _steers(character: str) -> bool:
    is_override = "\u202a" <= character <= "\u202e" or "\u2066" <= character <= "\u2069"
    return is_override or unicodedata.category(character) in ("Cc", "Cs")


def percent(fraction: float) -> str:
    return f"{fraction:.0%}"


def nats(value: float, error: float | None = None) -> str:
    return f"{value:+z.2f}" + ("" if error is None else f" ±{error:.2f}")


def strongest(values: np.ndarray, count: int) -> list[int]:
    """The places of the largest in size, from the largest down."""
    return np.argsort(-np.abs(values), kind="stable")[:count].tolist()


def subject(description: Description) -> str:
    """What tells one description from another of the same picture."""
    if description.box:
        return "box " + ",".join(f"{value:g}" for value in description.box)
    return f'question "{printable(description.question, 40)}"' if description.question else "no box"


def named(description: Description, name: str) -> str:
    """A partition, as it stands in a sentence."""
    if spans := [span for owner, span in description.spans if owner == name]:
        text = (description.question or "")[spans[0][0] : spans[-1][1]]
        if text == description.question:
            return "the question" if len(spans) == 1 else "the rest of the question"
        return f"“{printable(text.strip(), LONGEST_NAME)}” in the question"
    if re.fullmatch(r"image \d+", name):
        return name
    if name == REST:
        return "the rest of the picture"
    if name in (*description.layout.undivided.names, "target", "context", "image"):
        return f"the {printable(name)}"
    is_cell = description.grids and re.fullmatch(r"(image \d+ )?r\d+c\d+", name)
    return f"the cell {name}" if is_cell else f"the region “{printable(name, LONGEST_NAME)}”"


def hardly_affected_note(description: Description) -> str:
    return "the partitions hardly affect it" if description.spans else HARDLY_AFFECTED


def question_line(description: Description, position: int | None = None) -> str:
    """With the value of each of its spans: for that word, or the one that is set against a foil,
    or else the whole answer.
    """
    question, method = description.question or "", description.signed_method
    if not (description.spans and method):
        return f"Question: {printable(question, 3 * LONGEST_RUN)}"
    if position is None and description.foil:
        position = description.foil.position
    counted = [i for i, word in enumerate(description.words) if word.is_counted]
    values, errors = description.leading.total(counted if position is None else [position])
    texts = {
        name: " " + nats(values[i], None if errors is None else errors[i])
        for i, name in enumerate(description.layout.names)
    }
    line, end, runs = "", 0, [name for name, _ in description.spans]
    for name, (start, stop) in description.spans:
        text = question[start:stop]
        if text.isspace() and runs.count(name) > 1:
            continue
        is_plain = runs.count(name) == 1 and name.startswith(("question", "word:"))
        label = "" if is_plain or name == text else f"{printable(name, LONGEST_NAME)}: "
        line += printable(question[end:start], LONGEST_RUN)
        line += f"[{label}{printable(text, LONGEST_RUN)}{texts.pop(name, '')}]"
        end = stop
    what = "the whole answer" if position is None else _quoted(description, [position], method)
    return f"Question, with nats for {what}: {line}{printable(question[end:], LONGEST_RUN)}"


def _quoted(description: Description, positions: Sequence[int], method: str | None = None) -> str:
    """With a `method`, a word that it sets against a foil says so."""
    labels = description.labels(method) if method else [word.label for word in description.words]
    return listed(dict.fromkeys(f"“{printable(labels[i])}”" for i in positions))


def heading(method: str) -> str:
    """Only a signed method may be worded as a cause."""
    if values := METHODS[method].signed:
        return f"What each word depended on ({values}, in nats)"
    return f"Where the model looked ({method})"


def in_short(description: Description) -> str:
    """The table of signed values as one sentence."""
    words = defaultdict(list)
    labels = description.labels(description.signed_method or description.shares_method)
    for position, word in enumerate(description.words):
        if word.is_counted and not word.is_end and (cause := description.depended_on(position)):
            words[named(description, cause)].append(f"“{printable(labels[position])}”")
    parts = [
        f"{listed(quoted)} {'depended most ' * (index == 0)}on {cause}"
        for index, (cause, quoted) in enumerate(words.items())
    ]
    return f"In short: {'; '.join(parts)}." * bool(parts)


def foil_note(description: Description) -> str:
    assert description.foil
    position, other = description.foil.position, printable(description.foil.word.label)
    word = printable(description.words[position].label)
    return (
        f"The values for “{word}” are set against the foil. With the baseline they add up to "
        f"log p({word}) - log p({other}), which is {description.explained(position):+.2f}. A "
        f"positive one favours “{word}”, and a negative one “{other}”."
    )


def disagreement(description: Description, positions: list[int]) -> str:
    """Of words that depended on one partition while the model looked at another."""
    cause, looked_at = (
        named(description, find(positions[0]) or "")
        for find in (description.depended_on, description.looked_elsewhere)
    )
    return (
        f"The two measures disagree: {_quoted(description, positions)} depended most on {cause}, "
        f"but the model looked most at {looked_at}."
    )


def large_interaction(description: Description, position: int) -> tuple[int, int, float] | None:
    """A word's strongest, if both partitions speak for the word alike and it is as large as
    either's value. Each then adds about three times as much alone as with the other, or a third.
    """
    result = description.leading
    for a, b, value in result.strongest_pairs(position)[:1]:
        assert result.signed is not None
        least, most = sorted(result.signed[position, [a, b]])
        if least >= most / 2 >= NEGLIGIBLE and abs(value) >= max(most, LARGE_INTERACTION):
            return a, b, value
    return None


def interaction_notes(description: Description, positions: Iterable[int]) -> list[str]:
    """The largest few among those words."""
    large = {i: pair for i in positions if (pair := large_interaction(description, i))}
    notes = []
    for position in sorted(sorted(large, key=lambda i: -abs(large[i][2]))[:MOST_REMARKS]):
        a, b, value = large[position]
        both = listed(named(description, description.layout.names[place]) for place in (a, b))
        word = _quoted(description, [position], description.signed_method)
        verdict = "either would do" if value < 0 else "both are needed"
        notes.append(f"{word} depended on {both}: {verdict} (interaction {nats(value)}).")
    return notes


def measuring_notes(description: Description) -> Iterator[str]:
    """How the values of an item's own partitions were measured."""
    result, small = description.leading, description.layout.too_small
    if description.is_divided and result.absence:
        way = "tokens are hidden" if result.absence == "hide" else "pixels are repainted"
        way += ", or its words taken away" * (result.absence != "hide" and bool(description.spans))
        kind = "exact, from" if result.errors is None else "estimates ± a standard error, from"
        yield (
            f"An absent partition's {way}. The values are {kind} {result.coalitions:,} coalitions."
        )
    if "small_partition" in description.flags:
        names = [f"“{printable(name, LONGEST_NAME)}”" for name in small[:8]]
        names += [f"{len(small) - 8} more"] * (len(small) > 8)
        yield f"Smaller than the model's tokens: {listed(names)}."


def notes_on(description: Description) -> list[str]:
    """What is particular to these words."""
    counted = [position for position, word in enumerate(description.words) if word.is_counted]
    groups = defaultdict(list)
    for position in counted:
        if looked_at := description.looked_elsewhere(position):
            groups[description.depended_on(position), looked_at].append(position)
    notes = [disagreement(description, positions) for positions in groups.values()]
    notes += interaction_notes(description, counted)
    if description.foil:
        notes.append(foil_note(description))
    if closing := [i for i, word in enumerate(description.words) if not word.is_counted]:
        left_out = _quoted(description, closing)
        notes.append(f"The answer's log-probability leaves out its closing, {left_out}.")
    return [*notes, *measuring_notes(description)]
