"""What `refexp generate` says of each box: the speaker's words, renamed and checked as asked."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from modeling_reg.attribution.result import Description
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.readouts import Utterance
from modeling_reg.inference.settings import Settings
from modeling_reg.labelling.options import VerifyOptions
from modeling_reg.labelling.verify.candidates import candidates_of, with_request
from modeling_reg.labelling.verify.categories import beliefs_in, is_guessed, renamed
from modeling_reg.labelling.verify.verifier import Verifier
from modeling_reg.listeners.embedding.listener import EmbeddingListener
from modeling_reg.speakers.abilities import Served
from modeling_reg.speakers.absence import encode
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.text.answers import without_frame
from modeling_reg.text.nouns import name_of


class LabelExpression(NamedTuple):
    text: str
    flags: list[str]
    description: Description | None = None  # the speaker's reading of it, which no server gives
    sureness: float | None = None


class BoxLabel(NamedTuple):
    expressions: list[LabelExpression]
    box_flags: list[str]  # for a box without expressions
    reason: str | None = None
    is_doubted: bool = False  # a detector's class, so that the speaker's noun stayed


@dataclass(frozen=True)
class Labeller:
    describer: Describer
    settings: Settings
    use_category: bool = False
    verifier: Verifier | None = None
    listener: Callable[[], EmbeddingListener] | None = None  # opened for a detector's class alone

    @torch.no_grad()
    def write(self, stimuli: Sequence[Stimulus]) -> list[BoxLabel]:
        batches = self.describer.speaker.info.batches
        if not (verifier := self.verifier):
            return [label for part in batches(stimuli) for label in self._unverified(part)]
        # No words would be kept for a doubted class, so the speaker is not asked for any.
        doubted = [self._is_doubted(stimulus, verifier.options.threshold) for stimulus in stimuli]
        rest = [stimulus for stimulus, no in zip(stimuli, doubted, strict=True) if not no]
        labels = (label for part in batches(rest) for label in self._verified(part, verifier))
        return [BoxLabel([], [], "unsure_of_kind") if no else next(labels) for no in doubted]

    def _name(self, stimulus: Stimulus) -> str | None:
        return name_of(stimulus.referent.get("category")) if self.use_category else None

    def _is_doubted(self, stimulus: Stimulus, least: float) -> bool:
        if not ((name := self._name(stimulus)) and self.listener and is_guessed(stimulus.referent)):
            return False
        return beliefs_in([name], stimulus, self.listener())[0] < least

    def _unverified(self, stimuli: Sequence[Stimulus]) -> Iterator[BoxLabel]:
        speaker = self.describer.speaker
        encodings, sentences = self.describer.speak(stimuli, self.settings)
        texts = [sentence.text for sentence in sentences]
        doubted = [self._is_doubted(stimulus, VerifyOptions.threshold) for stimulus in stimuli]
        for index, stimulus in enumerate(stimuli):
            if (name := self._name(stimulus)) and not doubted[index]:
                text = texts[index]
                phrase = without_frame(text) if speaker.info.answers_in_sentences else text
                texts[index] = renamed(phrase, name).text
                sentences[index] = speaker.tokenize(texts[index], truncate=True)
        read = self._read(texts, [*map(Utterance, stimuli, encodings, sentences)])
        for expression, is_doubted in zip(read, doubted, strict=True):
            yield BoxLabel([expression], [], is_doubted=is_doubted)

    def _verified(self, stimuli: Sequence[Stimulus], verifier: Verifier) -> Iterator[BoxLabel]:
        speaker, settings = self.describer.speaker, self.settings
        stimuli = [with_request(speaker, stimulus, self._name(stimulus)) for stimulus in stimuli]
        encodings = encode(speaker, stimuli, settings.encoding_options)
        count = verifier.options.count(isinstance(speaker, Served))
        lists = candidates_of(speaker, encodings, settings, count)
        for stimulus, encoding, candidates in zip(stimuli, encodings, lists, strict=True):
            kept, reason = verifier.choose(stimulus, candidates, encoding.unsure_of_kind)
            texts = [text for text, _ in kept] or [""]
            read = self._read(
                texts,
                [Utterance(stimulus, encoding, speaker.tokenize(t, truncate=True)) for t in texts],
            )
            of_words = ("empty", "cut_off", "unknown_words")
            box_flags = [flag for flag in read[0].flags if flag not in of_words]
            unfinished = ["no_candidates"] * (not candidates)
            expressions = [
                expression._replace(flags=expression.flags + unfinished, sureness=sureness)
                for expression, (_, sureness) in zip(read, kept, strict=False)
            ]
            yield BoxLabel(expressions, box_flags + unfinished, reason)

    def _read(self, texts: Sequence[str], utterances: Sequence[Utterance]) -> list[LabelExpression]:
        if isinstance(self.describer.speaker, Served):
            ends = [utterance.sentence.has_end for utterance in utterances]
            return [
                LabelExpression(text, ["empty"] * (not text) + ["cut_off"] * (not has_end))
                for text, has_end in zip(texts, ends, strict=True)
            ]
        read = self.describer.reader.read(utterances, self.settings)
        return [LabelExpression(t, [*d.flags], d) for t, d in zip(texts, read, strict=True)]
