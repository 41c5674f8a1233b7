"""Peak memory and CPU time of `refexp generate` at ten times the input. Linux and macOS.

    python benchmarks/generate_memory.py [--model FOLDER] [--rows 500]
    python benchmarks/generate_memory.py --photographs FOLDER [--keep FOLDER] [-- OPTIONS]
    python benchmarks/generate_memory.py --photographs FOLDER --against CHECKOUT

With --photographs it is the README's command, on a tenth of them and then on all. With
--against it runs on all, with another checkout's code and then with this one's.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

HERE = Path(__file__).parents[1]
MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10  # in the unit of ru_maxrss


def run(options: list[str], folder: Path, checkout: Path = HERE) -> tuple[float, float]:
    """Megabytes and CPU seconds of one run from an empty cache, so that reading counts too."""
    command = [sys.executable, "-P", "-m", "modeling_reg", "generate", *options]
    command += ["--output", str(folder / "out.jsonl")]
    places = {"REFEXP_CACHE": str(folder / "cache"), "PYTHONPATH": str(checkout.resolve())}
    process = subprocess.Popen(command, env={**os.environ, **places})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"refexp generate {' '.join(options)} failed.")
    return usage.ru_maxrss / MEGABYTE, usage.ru_utime + usage.ru_stime


def on_scenes(count: int) -> list[str]:
    return f"--data scenes:{count} --split train --limit {count} --max-new-tokens 4".split()


def on_photographs(files: list[Path], folder: Path) -> list[str]:
    folder.mkdir(parents=True)
    for file in files:
        shutil.copy(file, folder)
    return ["--data", str(folder), "--detect", "--use-category", "--verify", "--format", "odvg"]


def main(
    options: Annotated[list[str] | None, typer.Argument()] = None,
    model: str | None = None,
    rows: int = 500,
    photographs: Path | None = None,
    keep: Path | None = None,
    against: Path | None = None,
) -> None:
    files = sorted(photographs.iterdir()) if photographs else []
    if photographs and len(files) < 10:
        raise SystemExit(f"{photographs} holds {len(files)} files. Give at least ten photographs.")
    fewest, results = len(files) // 10 if photographs else rows, []
    more = [*(options or []), *(["--model", model] if model else [])]
    runs = [(10 * fewest, against) if against else (fewest, HERE), (10 * fewest, HERE)]
    print(
        f"| {'Photographs' if files else 'Rows'} | Peak memory, MB | CPU seconds |\n|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for number, (count, checkout) in enumerate(runs):
            folder = (keep or Path(scratch)) / str(number)
            data = on_photographs(files[:count], folder / "photos") if files else on_scenes(count)
            results.append(run(data + more, folder, checkout))
            label = f"{count:,}" + f", with {checkout.name}" * (checkout != HERE)
            print("| {} | {:.0f} | {:.1f} |".format(label, *results[-1]), flush=True)
    first, second = results
    print(f"| Ratio | {second[0] / first[0]:.2f} | {second[1] / first[1]:.2f} |")


if __name__ == "__main__":
    typer.run(main)
