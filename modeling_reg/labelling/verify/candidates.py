"""The expressions that a speaker offers for a box, from which the verifier chooses."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from modeling_reg.decoding.search import in_parts
from modeling_reg.inference.settings import Settings
from modeling_reg.labelling.verify.verifier import Candidate
from modeling_reg.speakers.abilities import BeamSearch, Served
from modeling_reg.speakers.base import Encoding, Speaker
from modeling_reg.speakers.candidates import likelihoods
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.text.answers import without_frame

REQUEST = (
    "Describe the {kind} in one short phrase that tells it apart from everything else in the "
    "scene, by its looks and its place."
)
SENTENCE_TOKENS = 48  # in place of the default limit, which would cut a prompted model short


def with_request(speaker: Speaker, stimulus: Stimulus, name: str | None) -> Stimulus:
    """A prompt's own request is for a name, which singles nothing out."""
    if stimulus.question or not speaker.info.takes_requests:
        return stimulus
    return replace(stimulus, question=REQUEST.format(kind=name or "object"))


def candidates_of(
    speaker: Speaker, encodings: Sequence[Encoding], settings: Settings, count: int
) -> Iterator[list[Candidate]]:
    """Those that were finished. Of a sentence, the phrase that refers."""
    is_wordy, longest = speaker.info.answers_in_sentences, settings.max_new_tokens
    if is_wordy and longest == Settings.max_new_tokens:
        longest = min(SENTENCE_TOKENS, speaker.info.max_tokens)
    if isinstance(speaker, Served):
        lists = _drawn(speaker, encodings, longest, count, settings.seed)
    else:
        lists = _beams(speaker, encodings, longest, count)
    for candidates in lists:
        yield [c._replace(text=without_frame(c.text)) if is_wordy else c for c in candidates]


def _drawn(
    speaker: Served, encodings: Sequence[Encoding], longest: int, count: int, seed: int
) -> Iterator[list[Candidate]]:
    """An answer is as likely as it is frequent."""
    for answers in speaker.draw(encodings, longest, count, seed):
        counts = Counter(answer.text for answer in answers if answer.has_end)
        yield [Candidate(text, math.log(times / count)) for text, times in counts.items()]


def _beams(
    speaker: Speaker, encodings: Sequence[Encoding], longest: int, count: int
) -> Iterator[list[Candidate]]:
    """Two that differ in their full stop are one."""
    for part in in_parts([[encoding] for encoding in encodings], count):
        lists = cast(BeamSearch, speaker).beam_search(
            [encoding for (encoding,) in part], longest, num_beams=count, num_return_sequences=count
        )
        for sentences, table in zip(lists, likelihoods(speaker, part, lists), strict=True):
            distinct: dict[tuple[int, ...], Candidate] = {}
            for sentence, log_prob in zip(sentences, table[:, 0].tolist(), strict=True):
                if sentence.has_end:
                    candidate = Candidate(sentence.text, log_prob)
                    distinct.setdefault((*sentence.counted_ids,), candidate)
            yield [*distinct.values()]
