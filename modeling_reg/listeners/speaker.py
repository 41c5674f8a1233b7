"""A speaker used as a listener: it picks the box for which an expression is likeliest."""

from collections.abc import Sequence

import torch

from dataset_scripts.schema import Referent
from modeling_reg.listeners.base import BoxScores, Listener, ListenerResult
from modeling_reg.speakers.base import EncodingOptions, Speaker
from modeling_reg.speakers.candidates import EncodingCache, likelihoods
from modeling_reg.speakers.stimuli import Stimulus, open_stimuli


class SpeakerListener(Listener):
    """It hears in the style of `dataset` if the speaker has that, else in its first."""

    def __init__(self, speaker: Speaker, dataset: str | None = None) -> None:
        self.speaker, self.cache, self.name = speaker, EncodingCache(speaker), speaker.name
        self.fingerprint, self.model_fingerprint = speaker.fingerprint, speaker.model_fingerprint
        self.about, self.prompt_name = speaker.about(), speaker.prompt_name
        self.style = speaker.info.style_for(None, dataset)
        self.trained_images = frozenset(speaker.trained_images())

    def for_data(self, dataset: str, from_coco: bool) -> Listener:
        listener = super().for_data(dataset, from_coco)
        listener.style = self.speaker.info.style_for(None, dataset)
        return listener

    def _hear(
        self, referents: Sequence[Referent], expressions: Sequence[Sequence[str]]
    ) -> list[ListenerResult]:
        """Of a text that is longer than the speaker holds, the start is heard."""
        groups = [stimulus.with_distractors() for stimulus in open_stimuli(referents)]
        sentences = [
            [self.speaker.tokenize(text, truncate=True) for text in texts] for texts in expressions
        ]
        asked = [n for n, group in enumerate(groups) if len(group) > 1 and sentences[n]]
        scores: dict[int, list[list[float]]] = {}
        for part in self.speaker.info.batches(asked):
            encodings = self.cache.encode([groups[n] for n in part], EncodingOptions(self.style))
            tables = likelihoods(self.speaker, encodings, [sentences[n] for n in part])
            for n, table in zip(part, tables, strict=True):
                scores[n] = table.tolist()
        return [
            ListenerResult.of_scores(
                [stimulus.box for stimulus in group],
                expressions[n],
                scores.get(n, []),
                [sentence.has_unknown for sentence in sentences[n]],
                self.name,
            )
            for n, group in enumerate(groups)
        ]

    def score_boxes(self, group: Sequence[Stimulus], texts: Sequence[str]) -> BoxScores:
        sentences = [self.speaker.tokenize(text, truncate=True) for text in texts]
        scores = [
            likelihoods(
                self.speaker, self.cache.encode([part], EncodingOptions(self.style)), [sentences]
            )[0]
            for part in self.speaker.info.batches(group)
        ]
        return BoxScores(torch.cat(scores, dim=1).tolist(), [[None] * len(group)] * len(texts))
