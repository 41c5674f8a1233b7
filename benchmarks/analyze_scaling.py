"""Time and peak memory of `refexp analyze` at ten times the referents. Linux and macOS.

python benchmarks/analyze_scaling.py [--referents 400] [--model DIR] [--method all]

The default model is narrow and untrained, but has the paper's 397 positions, 6 + 6 layers and 8
heads, so its maps and tables are as large as the paper's. Exits with 1 past 11 times the time or
1.3 times the memory.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

MOST = {"seconds": 11.0, "CPU seconds": 11.0, "peak MB": 1.3}
# A child starts from its parent's peak memory, so this process must never import torch itself.
MAKE_MODEL = """
import sys, pathlib, torch
from dataset_scripts.builtin.scenes import WORD_SOURCES
from modeling_reg.checkpoints.saving import save_checkpoint
from modeling_reg.training.reg.presets import new_model
torch.manual_seed(0)
shape = dict(image_size=112, grid_size=14, encoder_layers=6, decoder_layers=6)
shape |= dict(num_attention_heads=8, hidden_size=32, intermediate_size=32)
save_checkpoint(pathlib.Path(sys.argv[1]), *new_model("tiny", WORD_SOURCES, changes=shape), card="")
"""
READ_DATA = """
import sys
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
for limit in map(int, sys.argv[2:]):
    spec = DataSpec(sys.argv[1], splits=("train",), limit=limit)
    assert len(select(spec).splits["train"]) == limit
"""


def cost(arguments: list[str]) -> dict[str, float]:
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "modeling_reg", "analyze", "--method", "attention", *arguments]
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("analyze failed.")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    values = (time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes)
    return dict(zip(MOST, values, strict=True))


def main(
    referents: Annotated[int, typer.Option(min=1, help="In the smaller run.")] = 400,
    model: Annotated[str | None, typer.Option(help="Folder or Hub id.")] = None,
    method: str = "attention",
    max_new_tokens: int = 4,
) -> None:
    sizes = (referents, 10 * referents)
    data = f"scenes:{sizes[1] // 4 + 1}"  # a picture has four referents
    with tempfile.TemporaryDirectory() as scratch:
        if model is None:
            model = scratch
            subprocess.run([sys.executable, "-c", MAKE_MODEL, scratch], check=True)
        subprocess.run([sys.executable, "-c", READ_DATA, data, *map(str, sizes)], check=True)
        common = ["--data", data, "--split", "train", "--model", model, "--method", method]
        common += ["--max-new-tokens", str(max_new_tokens), "--no-meteor"]
        small, large = (
            cost([*common, "--limit", str(size), "--output", str(Path(scratch, str(size)))])
            for size in sizes
        )
    print(f"\n{'referents':12}{sizes[0]:>9,}{sizes[1]:>9,}    ratio  at most")
    for name, most in MOST.items():
        print(
            f"{name:12}{small[name]:9.1f}{large[name]:9.1f}{large[name] / small[name]:9.2f}{most:9}"
        )
    sys.exit(any(large[name] > most * small[name] for name, most in MOST.items()))


if __name__ == "__main__":
    typer.run(main)
