"""An expression for each target, by the decoding that was asked for."""

from collections.abc import Iterator, Sequence
from typing import cast

from modeling_reg.decoding.consensus import consensus
from modeling_reg.decoding.pragmatic import EmitterSuppressor, IncrementalRsa
from modeling_reg.decoding.rerank import Judge, rerank
from modeling_reg.decoding.sampling import sampler
from modeling_reg.decoding.settings import Decoding
from modeling_reg.speakers.abilities import BeamSearch
from modeling_reg.speakers.base import LogitsHook, Speaker
from modeling_reg.speakers.candidates import Candidates
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.text.tokenized import TokenizedText

DECODER_ROWS = 256  # candidates × beams at a time: each holds its keys and values


def search(
    speaker: Speaker,
    stimuli: Sequence[Stimulus],
    groups: Sequence[Candidates],
    decoding: Decoding,
    max_new_tokens: int,
    seed: int = 0,
    judge: Judge | None = None,
) -> list[TokenizedText]:
    def generate(
        part: Sequence[Candidates], logits_hook: LogitsHook | None, **more: int
    ) -> list[list[TokenizedText]]:
        targets = [group[0] for group in part]
        if decoding.is_greedy:
            return [[best] for best in speaker.generate(targets, max_new_tokens, logits_hook)]
        return cast(BeamSearch, speaker).beam_search(
            targets, max_new_tokens, logits_hook, **decoding.for_generate, **more
        )

    if decoding.name == "consensus":
        return [
            best
            for part in in_parts(groups, decoding.beams)
            for best in consensus(
                speaker, part, generate(part, None, num_return_sequences=decoding.beams)
            )
        ]
    if not decoding.uses_distractors:
        logits_hook = sampler(stimuli, seed, speaker.info) if decoding.name == "sample" else None
        return [best for best, *_ in generate(groups, logits_hook)]
    if decoding.name == "rerank":
        lists = generate(groups, None, num_return_sequences=decoding.beams)
        return rerank(speaker, groups, lists, decoding.lam or 0, judge)
    kind = EmitterSuppressor if decoding.name == "es" else IncrementalRsa
    strength = decoding.lam or decoding.rationality or 0
    return [
        best
        for part in in_parts(groups, decoding.beams)
        for best, *_ in generate(part, kind(speaker, part, strength, decoding.plausibility or 0))
    ]


def in_parts(groups: Sequence[Candidates], beams: int) -> Iterator[Sequence[Candidates]]:
    start = rows = 0
    for end, group in enumerate(groups):
        if rows and rows + len(group) * beams > DECODER_ROWS:
            yield groups[start:end]
            start, rows = end, 0
        rows += len(group) * beams
    yield groups[start:]
