"""A speaker turned round: it picks the candidate under which an expression is likeliest."""

from collections.abc import Sequence

import torch

from dataset_scripts.records import Referent
from modeling_reg.listeners.hearing import Hearing, Listener, Verdict, Weighed, verdict_of
from modeling_reg.speakers.candidates import Memory, likelihoods
from modeling_reg.speakers.seam import Conditions, Speaker
from modeling_reg.speakers.subjects import Subject, open_subjects


class SpeakerListener(Listener):
    """It hears in the style of `dataset` if the speaker has that, else in its first."""

    def __init__(self, speaker: Speaker, dataset: str | None = None) -> None:
        self.speaker, self.memory, self.name = speaker, Memory(speaker), speaker.name
        self.fingerprint, self.model_fingerprint = speaker.fingerprint, speaker.model_fingerprint
        self.about = speaker.about()
        self.style = speaker.info.style_for(None, dataset)
        self.trained_images = frozenset(speaker.trained_images())

    def hear(
        self, referents: Sequence[Referent], expressions: Sequence[Sequence[str]]
    ) -> list[Hearing]:
        """Of a text that is longer than the speaker holds, the start is heard."""
        groups = [subject.with_distractors() for subject in open_subjects(referents)]
        said = [[self.speaker.wording(text, shorten=True) for text in own] for own in expressions]
        asked = [n for n, group in enumerate(groups) if len(group) > 1 and said[n]]
        verdicts: dict[int, list[Verdict]] = {}
        for part in self.speaker.info.in_parts(asked):
            seen = self.memory.see([groups[n] for n in part], Conditions(self.style))
            tables = likelihoods(self.speaker, seen, [said[n] for n in part])
            for n, table in zip(part, tables, strict=True):
                verdicts[n] = [verdict_of(row, self.name) for row in table.tolist()]
        return [
            Hearing.of(
                [subject.box for subject in group],
                expressions[n],
                verdicts.get(n, []),
                [wording.has_unknown for wording in said[n]],
            )
            for n, group in enumerate(groups)
        ]

    def weigh(self, group: Sequence[Subject], texts: Sequence[str]) -> Weighed:
        said = [self.speaker.wording(text, shorten=True) for text in texts]
        scores = [
            likelihoods(self.speaker, self.memory.see([part], Conditions(self.style)), [said])[0]
            for part in self.speaker.info.in_parts(group)
        ]
        return Weighed(torch.cat(scores, dim=1).tolist(), [[None] * len(group)] * len(texts))
