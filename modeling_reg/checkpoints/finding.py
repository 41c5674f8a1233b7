"""From what the user typed after --model to a folder or a Hub id."""

import os
from pathlib import Path

from modeling_reg.checkpoints.bundle import bundled_folder
from modeling_reg.model.errors import InputError
from modeling_reg.model.files import as_stored

BUNDLED = "bundled"


def locate(name_or_path: str | Path | None) -> str:
    """The folder or Hub id to load. None and "bundled" name the bundled model."""
    if name_or_path is None or (name_or_path == BUNDLED and not Path(BUNDLED).exists()):
        return str(bundled_folder())
    path = as_stored(name_or_path)
    name = os.fspath(path if path.exists() and path != Path(name_or_path) else name_or_path)
    if path.is_file():
        raise InputError(
            f"{name} is a file. Give a checkpoint's folder; `refexp convert` makes one from the "
            "authors' .pth files."
        )
    if path.is_dir() and not (path / "config.json").exists():
        raise InputError(
            f"{name} holds no config.json. Give the --output folder of `refexp train`."
        )
    in_a_folder = len(path.parts) > 2 or (len(path.parts) == 2 and path.parent.is_dir())
    if not path.exists() and (path.is_absolute() or name.startswith(".") or in_a_folder):
        raise InputError(f"There is no folder {name}. Check the path.")
    return name
