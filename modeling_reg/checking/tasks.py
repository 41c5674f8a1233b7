"""What a speaker is asked about a pair, and how far each method's answer points the right way.

A picture gives each task two cases with opposite answers. So whatever points to a region for its
size, its place or its order, and not for the word, is right in exactly half of them.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch

from dataset_scripts.schema import Referent
from modeling_reg.attribution.result import Attribution, Description
from modeling_reg.checking.pairs import Pair
from modeling_reg.checking.results import (
    ABSENT,
    AFTER,
    LAYER,
    NEUTRAL,
    NO_SINKS,
    OBJECT,
    PER_TOKEN,
    PLACE,
    PLAIN,
    SHUFFLED,
    Lead,
)
from modeling_reg.core.errors import InputError
from modeling_reg.inference.readouts import Reader, Utterance
from modeling_reg.inference.settings import Settings
from modeling_reg.speakers.abilities import NeutralRequest, Prompted
from modeling_reg.speakers.absence import check_item, encode
from modeling_reg.speakers.base import HIDE, Speaker
from modeling_reg.speakers.stimuli import open_stimuli

QUESTION, BOX = "question", "box"  # the ways to ask
QUESTIONS = {QUESTION: "Name one thing in the picture.", BOX: "Name the object in a few words."}
REGIONS = {QUESTION: ("first", "second"), BOX: ("target", "context")}
TIMED = 3  # pictures. On later ones the methods share their passes
SLOW = 15  # seconds for the first picture, from which the first task needs all the time
LONG_PROMPT = 400  # tokens. At 1,100, `alti` takes a CPU minutes for one picture
OFF_CENTRE = 0.15  # of the width, for an object to be called left or right


class Case(NamedTuple):
    text: str
    phrase: str  # the words of it that are traced
    right: tuple[str, ...]  # the partitions that together must lead
    wrong: tuple[str, ...]


def default_ask(speaker: Speaker, pair: Pair, settings: Settings) -> str:
    """By a question where the model can be asked so, since then neither object is singled out."""
    can_divide = speaker.info.absence == HIDE or settings.methods == ("shapley",)
    if speaker.info.answers_in_sentences and can_divide and _takes(speaker, _asked(pair)):
        return QUESTION
    return BOX


def _asked(pair: Pair) -> Referent:
    boxes = dict(zip(REGIONS[QUESTION], (thing.box for thing in pair.things), strict=True))
    return {"image": pair.referent["image"], "question": QUESTIONS[QUESTION], "partitions": boxes}


def _takes(speaker: Speaker, referent: Referent) -> bool:
    (stimulus,) = open_stimuli([referent])
    try:
        check_item(speaker, stimulus, Settings().encoding_options)
        return not isinstance(speaker, Prompted) or bool(speaker.prompt_for(stimulus))
    except InputError:
        return False


@dataclass
class Examiner:
    speaker: Speaker
    settings: Settings  # fitted to it
    ask: str
    is_hurried: bool = False  # it may leave out the control of absent names
    optional: Sequence[str] = ()  # methods that it leaves out for a long prompt
    is_slow: bool = False
    leads: list[Lead] = field(default_factory=list)
    seconds: dict[str, list[float]] = field(default_factory=dict)  # by method, for a case

    def __post_init__(self) -> None:
        if self.ask == QUESTION and not self.speaker.info.takes_questions:
            raise InputError(f"{self.speaker.name} takes no question. Use --ask box.")
        if self.ask == BOX and not {*REGIONS[BOX]} <= {*self.speaker.info.partitions}:
            raise InputError(
                "A check sets a target against its context, and this prompt does not show both. "
                "Choose another --prompt."
            )

    def objects(self, number: int, pair: Pair, with_absent: bool) -> None:
        tasks = {OBJECT: self._naming([thing.name for thing in pair.things])}
        if with_absent and pair.absent:
            tasks[ABSENT] = self._naming(pair.absent)
        self._read(number, self._item(pair), tasks)

    def shuffled(self, number: int, pair: Pair) -> None:
        """The caller shuffles the weights."""
        cases = self._naming([thing.name for thing in pair.things])
        self._read(number, self._item(pair), {SHUFFLED: cases})

    def place(self, number: int, pair: Pair) -> None:
        """Of the thing that lies further to a side: that side, and for balance its name."""
        offsets = [(t.box[0] + t.box[2] / 2) / pair.referent["width"] - 0.5 for t in pair.things]
        chosen = int(abs(offsets[1]) > abs(offsets[0]))
        thing, side = pair.things[chosen], "left" if offsets[chosen] < 0 else "right"
        if abs(offsets[chosen]) < OFF_CENTRE or self.speaker.tokenize(side).has_unknown:
            return
        others = [pair.things[0].annotation, *pair.referent["objects"]]
        others.remove(thing.annotation)
        text = self._sentence(thing.name, side)
        target, around = ("target",), ("location", "context")
        cases = [Case(text, side, around, target), Case(text, thing.name, target, around)]
        referent: Any = {**pair.referent, **thing.annotation, "objects": others}
        self._read(number, self._boxed(referent), {PLACE: cases})

    def _item(self, pair: Pair) -> Referent:
        return _asked(pair) if self.ask == QUESTION else self._boxed(pair.referent)

    def _boxed(self, referent: Referent) -> Referent:
        """A prompt of the user's may have a place for the request."""
        needs_question = "{question}" in self.speaker.about().get("prompt", "")
        return referent | {"question": QUESTIONS[BOX]} if needs_question else referent

    def _naming(self, names: Sequence[str]) -> list[Case]:
        regions = REGIONS[self.ask]
        return [
            Case(self._sentence(name), name, (right,), (wrong,))
            for name, right, wrong in zip(names, regions, regions[::-1], strict=True)
        ]

    def _sentence(self, name: str, side: str = "") -> str:
        """As a prompted model's first word, a name's values would also hold whatever speaks for
        answering in one word. The frame was chosen on train photographs.
        """
        if not self.speaker.info.answers_in_sentences:
            return f"{side} {name}".strip()
        place = f" on the {side}" if side else ""
        if "{answer}" in self.speaker.about().get("prompt", ""):  # which has begun the sentence
            return f"{name}{place}."
        return f"There is {'an' if name[0] in 'aeiou' else 'a'} {name}{place}."

    @torch.no_grad()
    def _read(self, number: int, referent: Referent, tasks: dict[str, list[Case]]) -> None:
        speaker, begun = self.speaker, time.perf_counter()
        (stimulus,) = open_stimuli([referent])
        (encoding,) = encode(speaker, [stimulus], self.settings.encoding_options)
        encoding_time, is_first = time.perf_counter() - begun, not self.leads
        if is_first and encoding.layout.length > LONG_PROMPT:
            kept = tuple(name for name in self.settings.methods if name not in self.optional)
            self.settings = replace(self.settings, methods=kept)
        methods = self.settings.methods
        for task, cases in tasks.items():
            if task == ABSENT and self.is_slow:
                continue
            texts = list(dict.fromkeys(case.text for case in cases))
            utterances = [Utterance(stimulus, encoding, speaker.tokenize(text)) for text in texts]
            is_timed = task == OBJECT and number < TIMED
            for group in zip(methods) if is_timed else [methods]:
                relative = "attention" in group and speaker.supports(NeutralRequest)
                settings = replace(self.settings, methods=group, relative_maps=relative)
                started = time.perf_counter()
                descriptions = Reader(speaker).read(utterances, settings)
                if is_timed:
                    spent = encoding_time + time.perf_counter() - started
                    self.seconds.setdefault(group[0], []).append(spent / len(cases))
                for (place, case), method in product(enumerate(cases), group):
                    description = descriptions[texts.index(case.text)]
                    self.leads += [
                        Lead(task, method, variant, number, place, lead)
                        for variant, lead in self._leads(case, description, method)
                    ]
            if is_first and task == OBJECT:
                self.is_slow = self.is_hurried and time.perf_counter() - begun > SLOW

    def _leads(
        self, case: Case, description: Description, method: str
    ) -> Iterator[tuple[str, float]]:
        phrase = self.speaker.tokenize(case.phrase).text  # as the speaker spells it
        start = description.expression.rindex(phrase)
        words = [w.start < start + len(phrase) and w.end > start for w in description.words]
        names = description.layout.names
        signs = np.isin(names, case.right).astype(float) - np.isin(names, case.wrong)
        following = np.flatnonzero(words)[-1] + 1  # at least the end token
        for variant, values in _readings(description, description.attributions[method], method):
            leads = values[:, signs != 0] @ signs[signs != 0]
            yield variant, float(leads[words].sum())
            if method == "attention":
                yield AFTER + variant, float(leads[following])


def _readings(
    description: Description, result: Attribution, method: str
) -> Iterator[tuple[str, np.ndarray]]:
    """[words, partitions] as a user gets them, and for attention under each correction."""
    readout, layout = result.decoder, description.layout
    yield PLAIN, readout.shares if result.signed is None else result.signed
    if method != "attention":
        return
    tokens = layout.sums(description.visible)
    tokens = np.where(tokens > 0, tokens, np.inf)
    yield PER_TOKEN, readout.shares / tokens
    if readout.sinks is not None and readout.maps is not None:
        yield NO_SINKS, readout.shares * (1 - np.nan_to_num(readout.sinks)) / tokens
        if description.is_divided:  # a whole picture keeps its weight in a relative map
            yield NEUTRAL, layout.sums(readout.maps) / tokens
    if readout.layer_shares is not None:
        for layer, shares in enumerate(readout.layer_shares.swapaxes(0, 1)):
            yield f"{LAYER}{layer}", shares / tokens
