"""Peak memory and CPU time of `refexp generate` at ten times the rows. Linux and macOS.

python benchmarks/generate_memory.py [--model FOLDER] [--rows 500]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import typer

MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10  # in the unit of ru_maxrss


def run(data: list[str], model: str | None, folder: Path) -> tuple[float, float]:
    """Megabytes and CPU seconds of one run from an empty cache, so that reading counts too."""
    command = [sys.executable, "-m", "modeling_reg", "generate", *data, "--max-new-tokens", "4"]
    command += ["--output", str(folder / "out.jsonl"), *(["--model", model] if model else [])]
    process = subprocess.Popen(command, env={**os.environ, "REFEXP_CACHE": str(folder / "cache")})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"refexp generate {' '.join(data)} failed.")
    return usage.ru_maxrss / MEGABYTE, usage.ru_utime + usage.ru_stime


def measure(rows: int, model: str | None) -> tuple[float, float]:
    data = ["--data", f"scenes:{rows}", "--split", "train", "--limit", str(rows)]
    with tempfile.TemporaryDirectory() as folder:
        return run(data, model, Path(folder))


def main(model: str | None = None, rows: int = 500) -> None:
    few, many = (measure(count, model) for count in (rows, 10 * rows))
    print("| Rows | Peak memory, MB | CPU seconds |\n|---|---|---|")
    print(f"| {rows:,} | {few[0]:.0f} | {few[1]:.1f} |")
    print(f"| {10 * rows:,} | {many[0]:.0f} | {many[1]:.1f} |")
    print(f"| Ratio | {many[0] / few[0]:.2f} | {many[1] / few[1]:.1f} |")


if __name__ == "__main__":
    typer.run(main)
