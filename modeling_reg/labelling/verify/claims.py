"""What a phrase claims of an object's looks, as captions for SigLIP to compare on a crop."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from modeling_reg.text.nouns import PERSON, is_person
from modeling_reg.text.phrases import Phrase
from modeling_reg.text.word_lists import ARTICLES, BASIC_COLOURS, CHILD_WORDS, LINKS, SEX_OF

# These are differences of SigLIP's logits.
SLACK = 0.5  # by which another colour or sex may suit the crop better
MIXED_SLACK = 4.0  # the same, where several colours are named
FALSE_BY = 1.5  # a claim is false of another object if a different one suits it so much better
ADDED, LEAST_ADDED = 1.5, -2.5  # by further words: see `_of_further_words`
CONTRAST = 2.0  # by which those words must suit another object less

USUAL_WORDS = 4  # as in "man in red shirt"


class Claim(NamedTuple):
    """Its margin is by how much a caption of `captions` suits a crop better than all `others`."""

    captions: Sequence[str]
    others: Sequence[str]
    least: float = -SLACK  # the margin from which it is true
    contrast: float | None = None  # by which another's must be lower, in place of `FALSE_BY`

    def is_false(self, margin: float, target_margin: float) -> bool:
        """Of another object, where it is true of the target."""
        if self.contrast:
            return margin < target_margin - self.contrast
        return margin < min(-FALSE_BY, target_margin - FALSE_BY + SLACK)


def claims_of(phrase: Phrase, is_named: bool) -> Iterator[Claim]:
    """`is_named` if the noun is the box's class, and so claims nothing."""
    bare, noun = phrase.without_places(), phrase.noun or ""
    if is_person(noun) and not is_named:
        if sex := SEX_OF.get(noun):
            male, female = ("man", "boy"), ("woman", "girl")
            yield Claim(male, female) if sex == "man" else Claim(female, male)
        if noun in CHILD_WORDS:
            yield Claim(("boy", "girl", "baby"), ("man", "woman"))
        noun = PERSON
    plain = Phrase(tuple(w for w in bare.before if w not in ARTICLES), noun, bare.after)
    yield from _of_colours(plain)
    if set(plain.looks) - set(BASIC_COLOURS):
        yield _of_further_words(plain, len(bare.text.split()))


def landmark_claim(phrase: Phrase, landmark: str) -> Claim:
    """For a crop that is wide enough to show both."""
    return Claim([f"{phrase.noun} near {landmark}"], [f"{phrase.noun}"], -FALSE_BY)


def _of_colours(phrase: Phrase) -> Iterator[Claim]:
    """Each is tried with the few words that it belongs to, since it is lost in a long caption."""
    before, after = ([w.replace("grey", "gray") for w in p] for p in (phrase.before, phrase.after))
    noun, named = str(phrase.noun), [word for word in before + after if word in BASIC_COLOURS]
    captions = [("", w, " ".join([*before[n + 1 :], noun])) for n, w in enumerate(before)]
    for word, following in zip(after, [*after[1:], "in"], strict=False):
        is_alone = following in (*LINKS, *named)  # as in "man in red"
        captions.append((f"{noun} in", word, "" if is_alone else following))
    rest = [colour for colour in BASIC_COLOURS if colour not in named]
    for lead, colour, end in (parts for parts in captions if parts[1] in named and rest):
        true, *others = (f"{lead} {word} {end}".strip() for word in (colour, *rest))
        yield Claim([true], others, -SLACK if len(named) == 1 else -MIXED_SLACK)


def _of_further_words(phrase: Phrase, length: int) -> Claim:
    """A word or two must suit the crop better than the noun alone does. SigLIP scores a long
    caption lower even if it is true, so one logit less is asked for each further word.
    """
    least = max(LEAST_ADDED, ADDED - max(0, length - USUAL_WORDS))
    return Claim([phrase.text], [str(phrase.noun)], least, CONTRAST)
