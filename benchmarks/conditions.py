"""A sweep of five noise levels in one command, against a command for each level.

python benchmarks/conditions.py MINI

The exit status is 1 if the sweep takes over half as long, or its expressions are not the same.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from modeling_reg import load_analysis

LEVELS = ("0.2", "0.4", "0.6", "0.8", "1")


def seconds(data: Path, model: str, limit: int, levels: str, output: Path) -> float:
    """Of the processor, so that other work on the machine counts for little."""
    command = [sys.executable, "-m", "modeling_reg", "analyze", "--data", data, "--name", "refcoco"]
    command += ["--method", "attention"]
    command += ["--split", "val", "--limit", limit, "--model", model, "--no-meteor"]
    command += ["--noise", f"target={levels}", "--output", output]
    before = sum(os.times()[2:4])
    subprocess.run([*map(str, command)], check=True, capture_output=True)
    return sum(os.times()[2:4]) - before


def main(data: Path, model: str = "bundled-small", limit: int = 100) -> None:
    with TemporaryDirectory() as scratch:
        folders = {level: Path(scratch, level) for level in (*LEVELS, ",".join(LEVELS))}
        *singly, sweep = (seconds(data, model, limit, *own) for own in folders.items())
        *alone, together = map(load_analysis, folders.values())
        names = [f"target noise {level}" for level in LEVELS]
        pairs = [(own.under(n), together.under(n)) for own, n in zip(alone, names, strict=True)]
    same = sum((a["expression"] == b["expression"]).sum() for a, b in pairs)
    print(f"Five runs: {sum(singly):.0f} s. The sweep: {sweep:.0f} s, {sweep / sum(singly):.2f}.")
    print(f"The same expression in {same} of {limit * len(LEVELS)} cases.")
    if sweep > sum(singly) / 2 or same < 0.99 * limit * len(LEVELS):
        sys.exit(1)


if __name__ == "__main__":
    typer.run(main)
