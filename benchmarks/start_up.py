"""How long a command takes to start, and to refuse a mistake. Each is a new process.

    python benchmarks/start_up.py [--rounds 5]

Fails if a warm `refexp describe` takes over 1.5 times as long as importing torch and loading its
backbone with transformers, or if a mistake takes as long as importing torch.
"""

import statistics
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import typer

MOST = 1.5
REFEXP = [sys.executable, "-m", "modeling_reg"]
BACKBONE = """import torch, transformers
transformers.SiglipVisionModel.from_pretrained("google/siglip-base-patch16-224")"""
MISTAKES = [
    "describe examples:coffee --model bundeld",
    "describe examples:coffee --revision v1",
    "train --data scenes --output out --unpictured-share 0.5",
    "describe none.jpg --box 1,1,9,9",
    "describe examples:coffee --model ./none",
    "describe examples:coffee --method none",
    "describe examples:coffee --precision int4",
    "generate --data none.csv --output out.jsonl",
    "generate --data examples --output out.jsonl --decoding none",
    "analyze --data none.csv --output out",
    "analyze --data scenes --output out --rerank-listener exact",
    "generate --data scenes --output out.jsonl --verify --decoding beam",
    "train --data none.csv --output out",
    "train --data scenes --output out --preset none",
    "score none.jsonl --data scenes",
    "prepare none.csv --output out",
    "report none --output out",
]


def seconds(command: list[str], status: int = 0) -> float:
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        taken = time.perf_counter() - start
    if done.returncode != status:
        sys.exit(f"{command} ended with status {done.returncode}:\n{done.stderr}")
    return taken


def main(rounds: int = 5) -> None:
    sides = [[sys.executable, "-c", BACKBONE], [*REFEXP, "describe", "examples:coffee"]]
    turns = [[seconds(side) for side in sides] for _ in range(rounds + 1)][1:]
    bare, ours = map(statistics.median, zip(*turns, strict=True))
    ratios = sorted(own / other for other, own in turns)
    ratio = statistics.median(ratios)
    print(f"The bare backbone: {bare:.1f} s. describe: {ours:.1f} s.")
    print(f"Ratio: {ratio:.2f} (rounds: {ratios[0]:.2f} to {ratios[-1]:.2f})\n")

    slowest = 0.0
    for mistake in MISTAKES:
        torch = seconds([sys.executable, "-c", "import torch"])
        taken = seconds([*REFEXP, *mistake.split()], status=2)
        slowest = max(slowest, taken / torch)
        print(f"{taken:.2f} s, {taken / torch:.2f} of importing torch: refexp {mistake}")
    raise typer.Exit(int(ratio > MOST or slowest >= 1))


if __name__ == "__main__":
    typer.run(main)
