"""A Space that runs as it is. It carries this package's code, which no index provides."""

import shutil
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import dataset_scripts
import modeling_reg
from modeling_reg.model.inputs import InputError

DISTRIBUTION = "refexp-partitions"

# A wheel holds no `space/` folder, so its files are written from here. A test keeps them equal.
APP = '''\
"""The Space. `refexp publish space` puts the package, and any model and plug-ins, beside it."""

from pathlib import Path

from modeling_reg.demo.app import build_demo, launch
from modeling_reg.describer import Describer
from modeling_reg.model.extra_partitions import load_plugins

HERE = Path(__file__).parent

load_plugins(sorted(HERE.glob("plugins/*.py")))
demo = build_demo(Describer.load(HERE / "model" if (HERE / "model").is_dir() else None))

if __name__ == "__main__":
    launch(demo)
'''
CARD = """\
---
title: Which object is that?
emoji: 🔎
colorFrom: red
colorTo: blue
sdk: gradio
sdk_version: {gradio}
python_version: "3.11"
app_file: app.py
license: apache-2.0
short_description: Name a boxed object and trace each word to its source
---

# Which object is that?

Drag a box around an object in a photograph. The model names it, and shows how much of each word
came from the object, its location and its surroundings. The design is that of Schüz & Zarrieß
(2023), *Keeping an Eye on Context*; the code is `refexp-partitions`.

The model repeats the habits of its training sentences. Its words about a person are guesses from
appearance, not facts. Uploads are used only to answer their sender, and expire.

To run this folder elsewhere: `pip install -r requirements.txt`, then `python app.py`.
"""


def write_space(folder: Path, plugins: Sequence[Path] = ()) -> None:
    distribution = metadata.distribution(DISTRIBUTION)
    needed = [line for line in distribution.requires or () if "extra ==" not in line]
    texts = {
        "app.py": APP,
        "README.md": CARD.format(gradio=metadata.version("gradio")),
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
