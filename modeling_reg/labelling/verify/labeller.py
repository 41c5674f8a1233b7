"""What `refexp generate` says of each box: the speaker's words, renamed and checked as asked."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch

from modeling_reg.attribution.result import Description
from modeling_reg.decoding.search import in_parts
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.readouts import Utterance
from modeling_reg.inference.settings import Settings
from modeling_reg.labelling.options import VerifyOptions
from modeling_reg.labelling.verify.categories import beliefs_in, is_guessed, renamed
from modeling_reg.labelling.verify.verifier import Candidate, Verifier
from modeling_reg.listeners.embedding.listener import EmbeddingListener
from modeling_reg.speakers.abilities import BeamSearch
from modeling_reg.speakers.absence import encode
from modeling_reg.speakers.base import Encoding, Speaker
from modeling_reg.speakers.candidates import likelihoods
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.text.nouns import name_of


class LabelExpression(NamedTuple):
    text: str
    description: Description  # the speaker's reading of it
    sureness: float | None = None


class BoxLabel(NamedTuple):
    expressions: list[LabelExpression]
    box_flags: list[str]  # for a box without expressions
    reason: str | None = None
    is_doubted: bool = False  # a detector's class, so that the speaker's noun stayed


def candidates_of(
    speaker: Speaker, encodings: Sequence[Encoding], settings: Settings
) -> Iterator[list[Candidate]]:
    """The finished expressions of a beam search. "Cup" and "Cup." are one."""
    count = settings.decoding.beams
    for part in in_parts([[encoding] for encoding in encodings], count):
        targets, longest = [encoding for (encoding,) in part], settings.max_new_tokens
        lists = cast(BeamSearch, speaker).beam_search(
            targets, longest, num_beams=count, num_return_sequences=count
        )
        for sentences, table in zip(lists, likelihoods(speaker, part, lists), strict=True):
            pairs = zip(sentences, table[:, 0].tolist(), strict=True)
            distinct: dict[tuple[int, ...], Candidate] = {}
            for sentence, log_prob in pairs:
                if sentence.has_end:
                    distinct.setdefault(
                        (*sentence.counted_ids,), Candidate(sentence.text, log_prob)
                    )
            yield [*distinct.values()]


@dataclass(frozen=True)
class Labeller:
    describer: Describer
    settings: Settings
    use_category: bool = False
    verifier: Verifier | None = None
    listener: Callable[[], EmbeddingListener] | None = None  # opened for a detector's class alone

    @torch.no_grad()
    def write(self, stimuli: Sequence[Stimulus]) -> list[BoxLabel]:
        parts = self.describer.speaker.info.batches(stimuli)
        if verifier := self.verifier:
            return [label for part in parts for label in self._verified(part, verifier)]
        return [label for part in parts for label in self._unverified(part)]

    def _unverified(self, stimuli: Sequence[Stimulus]) -> Iterator[BoxLabel]:
        encodings, sentences = self.describer.speak(stimuli, self.settings)
        texts = [sentence.text for sentence in sentences]
        doubted = [False] * len(stimuli)
        for index, stimulus in enumerate(stimuli):
            name = name_of(stimulus.referent.get("category")) if self.use_category else None
            if name and self.listener and is_guessed(stimulus.referent):
                (belief,) = beliefs_in([name], stimulus, self.listener())
                doubted[index] = belief < VerifyOptions.threshold
            if name and not doubted[index]:
                texts[index] = renamed(texts[index], name).text
                sentences[index] = self.describer.speaker.tokenize(texts[index], truncate=True)
        read = self.describer.reader.read(
            [*map(Utterance, stimuli, encodings, sentences)], self.settings
        )
        for text, description, is_doubted in zip(texts, read, doubted, strict=True):
            yield BoxLabel([LabelExpression(text, description)], [], is_doubted=is_doubted)

    def _verified(self, stimuli: Sequence[Stimulus], verifier: Verifier) -> Iterator[BoxLabel]:
        speaker, settings = self.describer.speaker, self.settings
        encodings = encode(speaker, stimuli, settings.encoding_options)
        lists = candidates_of(speaker, encodings, settings)
        for stimulus, encoding, candidates in zip(stimuli, encodings, lists, strict=True):
            kept, reason = verifier.choose(stimulus, candidates, encoding.unsure_of_kind)
            texts = [text for text, _ in kept] or [""]
            utterances = [
                Utterance(stimulus, encoding, speaker.tokenize(t, truncate=True)) for t in texts
            ]
            read = self.describer.reader.read(utterances, settings)
            expressions = [
                LabelExpression(t, description, sure)
                for (t, sure), description in zip(kept, read, strict=False)
            ]
            of_words = ("empty", "cut_off", "unknown_words")
            yield BoxLabel(
                expressions, [flag for flag in read[0].flags if flag not in of_words], reason
            )
