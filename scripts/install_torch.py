"""Without an NVIDIA GPU, install PyTorch's build for the CPU: on Linux, PyPI's brings 5 GB of CUDA.

Where PyTorch's index does not answer, this does nothing, and pip takes PyPI's build later.
TORCH_INDEX names another index, or with an empty value none.
"""

import configparser
import os
import platform
import re
import shutil
import subprocess
import sys
import urllib.request
from importlib.util import find_spec
from pathlib import Path

CPU_INDEX = "https://download.pytorch.org/whl/cpu"
# The last two are there on a cluster's login node, whose jobs get the GPUs.
SIGNS_OF_A_GPU = ("nvidia-smi", "sbatch", "qsub")


def chosen_index() -> str:
    if "TORCH_INDEX" in os.environ:
        return os.environ["TORCH_INDEX"]
    has_gpu = Path("/proc/driver/nvidia").exists() or any(map(shutil.which, SIGNS_OF_A_GPU))
    return "" if has_gpu or platform.system() != "Linux" else CPU_INDEX


def answers(index: str) -> bool:
    try:
        with urllib.request.urlopen(f"{index.rstrip('/')}/torch/", timeout=5) as page:
            return b"torch-" in page.read(1 << 20)
    except (OSError, ValueError):
        return False


def requirements() -> list[str]:
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[1] / "setup.cfg", encoding="utf-8")
    lines = setup["options"]["install_requires"].split()
    return [line for line in lines if re.match(r"torch(vision)?\b", line)]


def main() -> None:
    if find_spec("torch") or not (index := chosen_index()):
        return
    command = [sys.executable, "-m", "pip", "install", "--index-url", index, *requirements()]
    if not answers(index) or subprocess.run(command, check=False).returncode:
        print(f"{index} did not give PyTorch, so it comes from PyPI.", file=sys.stderr)


if __name__ == "__main__":
    main()
