"""Each attribution method's time relative to generation, and peak memory, as a Markdown table.

python benchmarks/methods.py [--referents 8] [--runs 3]

The model is the `paper` preset with untrained weights, made to say exactly four tokens. The exit
status is 1 if a limit is missed.
"""

import platform
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import typer
from PIL import Image

from modeling_reg.attribution.methods import METHODS
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.settings import Settings
from modeling_reg.speakers.reg.speaker import RegSpeaker
from modeling_reg.training.reg.presets import new_model

TOKENS = 4
PICTURE = (640, 480)
# Shapes of people, animals and furniture: about as many tokens are visible as on RefCOCO.
BOXES = ([40, 60, 200, 340], [300, 200, 280, 170], [380, 30, 150, 290], [120, 180, 250, 210])
TIME_LIMITS = {"attention": 1.25, "norm": 1.25, "rollout": 1.25, "all but gradient": 4.0}
CHEAP = tuple(name for name in METHODS if name != "gradient")
MEMORY_LIMIT = 4e9  # bytes


def peak_memory() -> float | None:
    """The most bytes that this process has held, where the system tells."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def jobs(describer: Describer, referents: list[dict]) -> dict[str, Callable[[], object]]:
    """Each job starts from the pictures and includes generation."""

    def generate() -> None:
        images, boxes = ([referent[key] for referent in referents] for key in ("image", "bbox"))
        inputs = describer.speaker.processor(images, boxes, return_tensors="pt")
        describer.speaker.model.generate(**inputs, max_length=TOKENS + 1)

    def describe(*methods: str) -> None:
        descriptions = describer.describe(referents, Settings(methods, max_new_tokens=TOKENS))
        assert all("cut_off" in description.flags for description in descriptions)

    return {
        "model.generate": generate,
        "no method": describe,
        **{method: partial(describe, method) for method in METHODS},
        "all but gradient": partial(describe, *CHEAP),
    }


def main(referents: int = 8, runs: int = 3, cpu_time: bool = False) -> None:
    """--cpu-time counts this process's own time, for a machine that is busy with other work."""
    torch.manual_seed(0)
    model, processor = new_model("paper", pretrained=False)
    model.generation_config.suppress_tokens.append(model.config.eos_token_id)
    describer = Describer(RegSpeaker(model, processor))
    pixels = np.random.default_rng(0).integers(0, 256, (*PICTURE[::-1], 3), dtype=np.uint8)
    image = Image.fromarray(pixels)
    batch = [{"image": image, "bbox": BOXES[i % len(BOXES)]} for i in range(referents)]

    warm_up = describer.describe(batch, Settings(CHEAP, max_new_tokens=TOKENS))
    clock = time.process_time if cpu_time else time.perf_counter
    seconds: dict[str, float] = {}
    for _ in range(runs):  # in turns, so that a slow spell does not fall on one job
        for name, job in jobs(describer, batch).items():
            start = clock()
            job()
            seconds[name] = min(clock() - start, seconds.get(name, np.inf))

    generation = min(seconds["model.generate"], seconds["no method"])
    print("| Job | Seconds a referent | Times generation | Limit |\n|---|---|---|---|")
    for name, taken in seconds.items():
        limit = TIME_LIMITS.get(name, "")
        print(f"| {name} | {taken / referents:.3f} | {taken / generation:.2f} | {limit} |")
    missed = [name for name, limit in TIME_LIMITS.items() if seconds[name] > limit * generation]
    if (memory := peak_memory()) is not None:
        print(f"\nPeak memory: {memory / 1e9:.2f} GB (limit {MEMORY_LIMIT / 1e9:.0f}).")
        missed += ["memory"] * (memory >= MEMORY_LIMIT)
    visible = np.mean([description.visible.sum() for description in warm_up])
    print(
        f"{referents} referents in a batch, {visible:.0f} of {model.config.layout.length} tokens "
        f"visible, best of {runs} runs, {torch.get_num_threads()} threads, {platform.machine()}."
    )
    if missed:
        sys.exit(f"Over the limit: {', '.join(missed)}.")


if __name__ == "__main__":
    typer.run(main)
