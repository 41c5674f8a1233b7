"""Referents in; expressions and their readouts out. The pipeline and every command use this."""

import logging
from collections.abc import Sequence
from functools import partial

import torch
from PIL import Image

from dataset_scripts.records import Referent
from modeling_reg.attribution.result import Description
from modeling_reg.decoding.search import search
from modeling_reg.listeners.hearing import Listener
from modeling_reg.reading import Reader, conditions_of
from modeling_reg.settings import Settings
from modeling_reg.speakers.candidates import Candidates, Memory
from modeling_reg.speakers.seam import Seen, Speaker
from modeling_reg.speakers.subjects import Subject, open_subjects
from modeling_reg.speakers.wording import Wording

logger = logging.getLogger(__name__)


def _understood(
    listener: Listener, subjects: Sequence[Subject], texts: list[list[str]]
) -> list[list[float]]:
    """Empty for a box without distractors."""
    referents = [{**one.referent, "image": one.picture.source} for one in subjects]
    hearings = listener.hear(referents, texts)
    return [[verdict.probability for verdict in own.verdicts if verdict] for own in hearings]


class Describer:
    def __init__(
        self, speaker: Speaker, reranker: Listener | None = None, portraits: bool = False
    ) -> None:
        """With `portraits`, each description keeps what a figure needs of its photograph."""
        self.reader = Reader(speaker, portraits)
        self.speaker, self.memory, self.reranker = speaker, Memory(speaker), reranker
        self._said_no_distractors = False

    def run(
        self,
        referents: Sequence[Referent],
        expressions: Sequence[Sequence[str] | None],
        settings: Settings,
    ) -> list[list[Description]]:
        """Each referent's given expressions read out, or where they are None, the speaker's own."""
        pairs = list(zip(referents, expressions, strict=True))
        given = [(referent, texts) for referent, texts in pairs if texts is not None]
        explained = iter(self.explain([r for r, _ in given], [t for _, t in given], settings))
        described = iter(self.describe([r for r, texts in pairs if texts is None], settings))
        return [[next(described)] if texts is None else next(explained) for texts in expressions]

    @torch.no_grad()
    def describe(self, referents: Sequence[Referent], settings: Settings) -> list[Description]:
        """Generate an expression for each referent."""
        if not referents:
            return []
        settings = settings.fitted(self.speaker.info)
        parts = self.speaker.info.in_parts(open_subjects(referents))
        return [description for part in parts for description in self._describe(part, settings)]

    def _describe(self, subjects: Sequence[Subject], settings: Settings) -> list[Description]:
        return self.reader.read(subjects, *self.speak(subjects, settings), settings)

    def speak(
        self, subjects: Sequence[Subject], settings: Settings
    ) -> tuple[list[Seen], list[Wording]]:
        """What was seen of each box and said of it, not yet read out."""
        self.reader.check(subjects, settings)
        groups = self._candidates(subjects, settings)
        wordings = search(
            self.speaker,
            subjects,
            groups,
            settings.decoding,
            settings.max_new_tokens,
            settings.seed,
            partial(_understood, self.reranker, subjects) if self.reranker else None,
        )
        return [group[0] for group in groups], wordings

    @torch.no_grad()
    def explain(
        self,
        referents: Sequence[Referent],
        expressions: Sequence[Sequence[str]],
        settings: Settings,
    ) -> list[list[Description]]:
        """The same readouts for given expressions, any number for each referent."""
        if not any(expressions):
            return [[] for _ in referents]
        wordings = [[self.speaker.wording(text) for text in texts] for texts in expressions]
        settings = settings.fitted(self.speaker.info)
        asked = [pair for pair in zip(open_subjects(referents), wordings, strict=True) if pair[1]]
        parts = self.speaker.info.in_parts(asked)
        flat = (description for part in parts for description in self._explain(part, settings))
        return [[next(flat) for _ in texts] for texts in expressions]

    def _explain(
        self, asked: Sequence[tuple[Subject, list[Wording]]], settings: Settings
    ) -> list[Description]:
        for subject, own in asked:
            self.reader.check([subject], settings, own)
        seen = self.speaker.see([subject for subject, _ in asked], conditions_of(settings))
        rows = [(s, one, w) for (s, own), one in zip(asked, seen, strict=True) for w in own]
        subjects, each, wordings = zip(*rows, strict=True)
        return self.reader.read(subjects, each, wordings, settings)

    def noisy_views(self, referent: Referent, settings: Settings) -> dict[str, Image.Image]:
        if not (settings.noise or settings.hide):
            return {}
        conditions = conditions_of(settings.fitted(self.speaker.info))
        return self.speaker.noisy_views(open_subjects([referent])[0], conditions)

    def _candidates(self, subjects: Sequence[Subject], settings: Settings) -> list[Candidates]:
        if not settings.decoding.uses_distractors:
            return [[one] for one in self.speaker.see(subjects, conditions_of(settings))]
        groups = [subject.with_distractors() for subject in subjects]
        if min(map(len, groups)) == 1 and not self._said_no_distractors:
            self._said_no_distractors = True
            logger.warning(
                "Warning: a box without distractors is decoded plainly, and there are such boxes. "
                "Distractors are the other boxes given, or the `objects` of the box's `category`."
            )
        if self.reranker and settings.decoding.name == "rerank":  # it sees the distractors itself
            groups = [group[:1] for group in groups]
        return self.memory.see(groups, conditions_of(settings))
