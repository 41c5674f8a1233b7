"""Seconds to describe one box with the model loaded, on two threads, as a Markdown table.

    python benchmarks/latency.py [--model DIR]

Each box of the example photographs is described on its own, from the file's bytes to the JSON.
Exits with status 1 if the slowest box takes a second or more with no method named, or if that
takes over 1.3 times as long as attention alone.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import typer

from dataset_scripts.builtin.examples import EXAMPLES, PREFIX, referents_in
from modeling_reg import load_pipeline
from modeling_reg.attribution.methods import METHODS
from modeling_reg.demo.photographs import Photographs
from modeling_reg.demo.service import Service
from modeling_reg.inference.settings import Settings

LIMIT, MOST = 1.0, 1.3  # seconds, and times attention alone


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(model: str | None = None, threads: int = 2, repeats: int = 3) -> None:
    torch.set_num_threads(threads)
    pipe = load_pipeline(model, "cpu")
    service = Service([pipe.describer], Photographs())
    times: dict[str, list[float]] = {}
    for name in EXAMPLES:
        for row in referents_in(name):
            request = {"key": PREFIX + name, "box": row["bbox"], "distractors": []}
            works = {
                "The words alone": partial(pipe.describer.describe, [row], Settings(())),
                "Both measures": partial(pipe, row),
                **{f"`{method}`": partial(pipe, row, method=method) for method in METHODS},
                "Both, with `consensus` decoding": partial(pipe, row, decoding="consensus"),
                "The demo's answer, with every head's maps": partial(
                    service.readout, request | {"expression": "", "options": {}}
                ),
            }
            for label, work in works.items():
                taken = statistics.median(seconds(work) for _ in range(repeats))
                times.setdefault(label, []).append(taken)
    bare = statistics.median(times["The words alone"])
    print("| Readout | Median (s) | Slowest box (s) | Median ÷ words alone |\n|---|---|---|---|")
    for label, values in times.items():
        median = statistics.median(values)
        print(f"| {label} | {median:.2f} | {max(values):.2f} | {median / bare:.2f} |")
    both = times["Both measures"]
    ratio = statistics.median(a / b for a, b in zip(both, times["`attention`"], strict=True))
    print(f"\nBoth measures take {ratio:.2f} times as long as attention alone.")
    raise typer.Exit(int(max(both) >= LIMIT or ratio > MOST))


if __name__ == "__main__":
    typer.run(main)
