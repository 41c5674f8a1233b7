"""A Space that runs as it is. It carries this package's code, which no index provides."""

import re
import shutil
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import dataset_scripts
import modeling_reg
from modeling_reg.core.errors import InputError

DISTRIBUTION = "refexp-partitions"

FILES = Path(__file__).with_name("space-files")  # the repository's `space/` links to these


def write_space(folder: Path, plugins: Sequence[Path] = ()) -> None:
    distribution = metadata.distribution(DISTRIBUTION)
    needed = [line for line in distribution.requires or () if "extra ==" not in line]
    card = (FILES / "README.md").read_text(encoding="utf-8")
    texts = {
        "app.py": (FILES / "app.py").read_text(encoding="utf-8"),
        "README.md": re.sub("(?<=sdk_version: ).*", metadata.version("gradio"), card),
        "requirements.txt": "".join(f"{line}\n" for line in needed),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    for file in distribution.files or ():
        if file.name == "LICENSE":
            (folder / file.name).write_bytes(file.read_binary())
    for package in (modeling_reg, dataset_scripts):
        litter = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(package.__path__[0], folder / package.__name__, ignore=litter)
    for index, plugin in enumerate(plugins):
        if not plugin.is_file():
            raise InputError(f"--plugin {plugin}: there is no such file. Check the path.")
        (folder / "plugins").mkdir(exist_ok=True)
        shutil.copyfile(plugin, folder / "plugins" / f"{index:02d}_{plugin.stem}.py")
