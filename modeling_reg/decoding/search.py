"""Token ids for encoded referents, through the stock `generate`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor
from transformers import LogitsProcessorList

from modeling_reg.decoding.candidates import Candidates
from modeling_reg.decoding.processors import EmitterSuppressor, IncrementalRsa
from modeling_reg.decoding.rerank import rerank
from modeling_reg.decoding.sampling import sampler
from modeling_reg.decoding.settings import Decoding
from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.modeling_reg import RegForConditionalGeneration

DECODER_ROWS = 256  # candidates × beams at a time: each holds cross-attention's keys and values


def search(
    model: RegForConditionalGeneration,
    encoded: RegEncoderOutput,
    decoding: Decoding,
    max_new_tokens: int,
    style_ids: Tensor | None = None,
    keys: Sequence[bytes] = (),
) -> list[list[int]]:
    """Each referent's tokens after the start, up to and with the end token if it was reached.

    Sampling needs `keys`, which seed each referent.
    """
    options = _options(decoding)
    if decoding.name == "sample":
        options["logits_processor"] = sampler(keys, model.generation_config)
    return run_generate(model, encoded, max_new_tokens, style_ids, **options)


def search_among(
    model: RegForConditionalGeneration,
    candidates: Candidates,
    decoding: Decoding,
    max_new_tokens: int,
    style_ids: Tensor | None = None,
) -> list[list[int]]:
    """As `search`, for es, rsa and rerank."""
    options, beams = _options(decoding), decoding.num_beams or 1
    lam, rationality = 1 if decoding.lam is None else decoding.lam, decoding.rationality or 0
    if decoding.name == "rerank":
        lists = n_best(model, candidates.targets, beams, max_new_tokens, style_ids)
        return rerank(model, candidates, lists, lam, style_ids)

    sequences, plausibility = [], decoding.plausibility or 0
    for part in _parts(candidates, beams):
        own = replace(candidates, groups=candidates.groups[part])
        styles = None if style_ids is None else style_ids[part]
        processor = (
            EmitterSuppressor(model, own, lam, styles, plausibility)
            if decoding.name == "es"
            else IncrementalRsa(model, own, rationality, styles, plausibility)
        )
        options["logits_processor"] = LogitsProcessorList([processor])
        sequences += run_generate(model, own.targets, max_new_tokens, styles, **options)
    return sequences


def n_best(
    model: RegForConditionalGeneration,
    encoded: RegEncoderOutput,
    beams: int,
    max_new_tokens: int,
    style_ids: Tensor | None = None,
) -> list[list[list[int]]]:
    """For each referent, the expression of every beam, best first."""
    options = {"num_beams": beams, "num_return_sequences": beams, "do_sample": False}
    flat = run_generate(model, encoded, max_new_tokens, style_ids, **options)
    return [flat[start : start + beams] for start in range(0, len(flat), beams)]


def _options(decoding: Decoding) -> dict[str, Any]:
    return {"num_beams": decoding.num_beams or 1, "do_sample": False}


def _parts(candidates: Candidates, beams: int) -> Iterator[slice]:
    start = rows = 0
    for end, group in enumerate(candidates.groups):
        if rows and rows + len(group) * beams > DECODER_ROWS:
            yield slice(start, end)
            start, rows = end, 0
        rows += len(group) * beams
    yield slice(start, None)


def run_generate(
    model: RegForConditionalGeneration,
    encoded: RegEncoderOutput,
    max_new_tokens: int,
    style_ids: Tensor | None = None,
    **options: Any,
) -> list[list[int]]:
    sequences = model.generate(
        encoder_outputs=RegEncoderOutput(**encoded),  # a copy: beam search changes it in place
        style_ids=style_ids,
        max_length=max_new_tokens + 1,
        **options,
    )
    end = model.config.eos_token_id
    rows = sequences[:, 1:].tolist()
    return [row[: row.index(end) + 1] if end in row else row for row in rows]
