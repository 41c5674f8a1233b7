"""What `refexp generate` says of each box: the speaker's words, renamed and checked as asked."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from dataset_scripts.records import Referent
from modeling_reg.attribution.result import Description
from modeling_reg.decoding.search import in_parts
from modeling_reg.describer import Describer
from modeling_reg.listeners.embedding.listener import EmbeddingListener
from modeling_reg.reading import conditions_of
from modeling_reg.settings import Settings
from modeling_reg.speakers.candidates import likelihoods
from modeling_reg.speakers.seam import Seen, Speaker
from modeling_reg.speakers.subjects import Subject, open_subjects
from modeling_reg.verifying.categories import name_of, renamed
from modeling_reg.verifying.guesses import belief_in, is_guessed
from modeling_reg.verifying.options import VerifyOptions
from modeling_reg.verifying.verifier import Candidate, Verifier


class Said(NamedTuple):
    text: str
    description: Description  # the speaker's reading of it
    sureness: float | None = None


class Written(NamedTuple):
    said: list[Said]
    box_flags: list[str]  # for a box without expressions
    reason: str | None = None
    is_doubted: bool = False  # a detector's class, so that the speaker's noun stayed


def candidates_of(
    speaker: Speaker, seen: Sequence[Seen], settings: Settings
) -> Iterator[list[Candidate]]:
    """The finished expressions of a beam search. "Cup" and "Cup." are one."""
    count = settings.decoding.beams
    for part in in_parts([[one] for one in seen], count):
        targets, longest = [one for (one,) in part], settings.max_new_tokens
        lists = speaker.generate(targets, longest, num_beams=count, num_return_sequences=count)
        for own, table in zip(lists, likelihoods(speaker, part, lists), strict=True):
            pairs = zip(own, table[:, 0].tolist(), strict=True)
            distinct: dict[tuple[int, ...], Candidate] = {}
            for wording, log_prob in pairs:
                if wording.has_end:
                    distinct.setdefault((*wording.counted_ids,), Candidate(wording.text, log_prob))
            yield [*distinct.values()]


@dataclass(frozen=True)
class Writer:
    describer: Describer
    settings: Settings
    use_category: bool = False
    verifier: Verifier | None = None
    listener: Callable[[], EmbeddingListener] | None = None  # opened for a detector's class alone

    @torch.no_grad()
    def write(self, referents: Sequence[Referent]) -> list[Written]:
        parts = self.describer.speaker.info.in_parts(open_subjects(referents))
        if verifier := self.verifier:
            return [written for part in parts for written in self._verified(part, verifier)]
        return [written for part in parts for written in self._unverified(part)]

    def _unverified(self, subjects: Sequence[Subject]) -> Iterator[Written]:
        seen, wordings = self.describer.speak(subjects, self.settings)
        texts = [wording.text for wording in wordings]
        doubted = [False] * len(subjects)
        for index, subject in enumerate(subjects):
            name = name_of(subject.referent.get("category")) if self.use_category else None
            if name and self.listener and is_guessed(subject.referent):
                doubted[index] = belief_in(name, subject, self.listener()) < VerifyOptions.threshold
            if name and not doubted[index]:
                texts[index] = renamed(texts[index], name).text
                wordings[index] = self.describer.speaker.wording(texts[index], shorten=True)
        read = self.describer.reader.read(subjects, seen, wordings, self.settings)
        for text, description, is_doubted in zip(texts, read, doubted, strict=True):
            yield Written([Said(text, description)], [], is_doubted=is_doubted)

    def _verified(self, subjects: Sequence[Subject], verifier: Verifier) -> Iterator[Written]:
        speaker, settings = self.describer.speaker, self.settings
        seen = speaker.see(subjects, conditions_of(settings))
        lists = candidates_of(speaker, seen, settings)
        for subject, own, candidates in zip(subjects, seen, lists, strict=True):
            kept, reason = verifier.choose(subject, candidates, own.unsure_of_kind)
            texts = [text for text, _ in kept] or [""]
            wordings, count = [speaker.wording(text, shorten=True) for text in texts], len(texts)
            read = self.describer.reader.read([subject] * count, [own] * count, wordings, settings)
            said = [Said(t, one, sure) for (t, sure), one in zip(kept, read, strict=False)]
            of_words = ("empty", "cut_off", "unknown_words")
            yield Written(said, [flag for flag in read[0].flags if flag not in of_words], reason)
