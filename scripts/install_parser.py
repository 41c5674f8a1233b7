"""Install spaCy's English model into this Python, also where spaCy's download is out of reach."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

MODEL = "en_core_web_sm"


def from_conda_forge(program: str) -> bool:
    if not shutil.which(program):
        return False
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch, "parser")
        command = [program, "create", "-qy", "-p", str(prefix), "-c", "conda-forge", "--no-deps"]
        if subprocess.run([*command, f"spacy-model-{MODEL}=3.8"]).returncode:
            return False
        for package in prefix.rglob(f"{MODEL}/__init__.py"):
            for folder in package.parents[1].glob(f"{MODEL}*"):  # the package and its metadata
                target = Path(sysconfig.get_path("purelib"), folder.name)
                shutil.copytree(folder, target, dirs_exist_ok=True)
            return True
    return False


def from_spacy() -> bool:
    return not subprocess.run([sys.executable, "-m", "spacy", "download", MODEL]).returncode


def main() -> None:
    if importlib.util.find_spec(MODEL):
        return
    # micromamba answers in seconds, so it goes first; conda takes minutes, so it goes last.
    if not (from_conda_forge("micromamba") or from_spacy() or from_conda_forge("conda")):
        sys.exit(f"Could not fetch {MODEL}. Install micromamba, or pip install the model's wheel.")


if __name__ == "__main__":
    main()
