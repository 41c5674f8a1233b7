"""The stock `generate`, going on from a prompt that has been run."""

from collections.abc import Sequence
from typing import Any

from transformers import GenerationConfig, LogitsProcessorList

from modeling_reg.speakers.seam import Steer
from modeling_reg.speakers.vlm.passes import Context, Stack


def run_generate(
    model: Any, contexts: Sequence[Context], ends: list[int], steer: Steer, **options: Any
) -> list[list[int]]:
    """The answers' tokens, a row's best first. Contexts without keys come one at a time."""
    if contexts[0].keys is None:
        (context,) = contexts
        inputs = context.only(context.visible).inputs(model.device)
    else:
        stack = Stack(model, [own for own in contexts for _ in range(options.get("num_beams", 1))])
        beams = slice(None, None, options.get("num_beams", 1))  # it repeats all but the cache
        inputs = {name: own[..., beams, :] for name, own in stack.inputs().items()}
        inputs["cache"] = stack.cache
    start = inputs["input_ids"].shape[1]
    inputs["logits_processor"] = LogitsProcessorList([lambda i, own: steer(i[:, start:], own)])
    # A checkpoint's own defaults may sample or penalise repetition, and greedy must mean greedy.
    saved = model.generation_config
    model.generation_config = GenerationConfig(eos_token_id=ends, pad_token_id=ends[0])
    try:
        return model.generate(**inputs, **options)[:, start:].tolist()
    finally:
        model.generation_config = saved
