"""Token ids for encoded referents, through the stock `generate`."""

from typing import Any

from torch import Tensor

from modeling_reg.decoding.settings import Decoding
from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.modeling_reg import RegForConditionalGeneration

DEFAULT_BEAMS = 3


def search(
    model: RegForConditionalGeneration,
    encoded: RegEncoderOutput,
    decoding: Decoding,
    max_new_tokens: int,
    style_ids: Tensor | None = None,
) -> list[list[int]]:
    """Each referent's tokens after the start, up to and with the end token if it was reached."""
    options: dict[str, Any] = {"num_beams": 1, "do_sample": False}
    if decoding.name == "beam":
        options["num_beams"] = decoding.num_beams or DEFAULT_BEAMS
    elif decoding.name == "sample":
        options |= {"do_sample": True, "top_k": 0}
    return run_generate(model, encoded, max_new_tokens, style_ids, **options)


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
