"""What a precision gains on this machine. It is timed, as a CPU's list of features says little."""

import logging
import time
from functools import cache

import torch
import torch.nn.functional as F
from torch import nn

from modeling_reg.speakers.precision.arithmetic import Arithmetic

logger = logging.getLogger(__name__)

WIDTH, ROUNDS, MOST_SECONDS = 768, 5, 0.5
SLOWER, WORTH_IT = 0.9, 1.3  # gains between these are within what a busy machine's timings swing
LONG_JOB = 600  # seconds
COSTS = "docs/results/speed.md#precision says what it changes."


@cache
def gain(precision: str, device: torch.device) -> float:
    """How many times as fast as in float32 a feed-forward block of a vision transformer runs."""
    tokens = 256 if device.type == "cpu" else 8192
    inputs = torch.linspace(-1, 1, tokens * WIDTH, device=device).view(tokens, WIDTH)
    up, down = (
        nn.Parameter(torch.full(shape, 0.01, device=device))
        for shape in ((4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH))
    )

    @torch.no_grad()
    def seconds(arithmetic: Arithmetic) -> float:
        start = time.perf_counter()
        with arithmetic.backbone(device):
            F.linear(F.gelu(F.linear(inputs, up), approximate="tanh"), down)[0, 0].item()
        return time.perf_counter() - start

    sides, times = (Arithmetic(), Arithmetic(precision)), []
    for done in range(ROUNDS + 1):
        times.append([seconds(side) for side in sides])
        if done and sum(map(sum, times[1:])) > MOST_SECONDS:
            break
    full, lower = map(min, zip(*times[1:], strict=True))  # the first round prepares the weights
    return full / lower


@cache  # once, though a command may load several models
def warn_if_slower(precision: str, device: torch.device) -> None:
    if precision != "float32" and (times := gain(precision, device)) < SLOWER:
        logger.warning(
            f"{precision} is slower than float32 on this {device.type}: a layer takes "
            f"{1 / times:.1f} times as long. Leave out --precision, unless memory is short."
        )


def advice(seconds_left: float, device: torch.device) -> str | None:
    """For a job that runs in float32."""
    if seconds_left < LONG_JOB:
        return None
    minutes, offers = seconds_left / 60, []
    for precision in ("bfloat16", "int8") if device.type == "cpu" else ("bfloat16",):
        try:
            times = gain(precision, device)
        except (RuntimeError, TypeError):  # the device lacks the type, or has no memory to spare
            continue
        if times >= WORTH_IT:
            offers.append(
                f"--precision {precision} runs a layer {times:.1f} times as fast here, which "
                f"would save up to {minutes * (1 - 1 / times):,.0f}"
            )
    return f"About {minutes:,.0f} minutes to go. {'; '.join(offers)}. {COSTS}" if offers else None
