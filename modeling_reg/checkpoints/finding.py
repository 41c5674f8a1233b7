"""From what the user typed after --model to a folder or a Hub id."""

import os
from pathlib import Path

from modeling_reg.checkpoints.adapters import ADAPTER_CONFIG
from modeling_reg.checkpoints.bundle import bundled_folder
from modeling_reg.checkpoints.names import BUNDLED, BUNDLED_LISTENER, BUNDLES, bundle_named
from modeling_reg.model.errors import InputError
from modeling_reg.model.files import as_stored


def locate(name_or_path: str | Path | None) -> str:
    """The folder or Hub id to load. None names the default bundle."""
    if name_or_path is None:
        return str(bundled_folder())
    if (bundle := bundle_named(name_or_path)) == BUNDLED_LISTENER:
        raise InputError(f"{bundle} does not speak. Give it as --listener, or choose {BUNDLED}.")
    if bundle:
        return str(bundled_folder(BUNDLES / bundle))
    path = as_stored(name_or_path)
    name = os.fspath(path if path.exists() and path != Path(name_or_path) else name_or_path)
    if path.is_file():
        raise InputError(
            f"{name} is a file. Give a checkpoint's folder; `refexp convert` makes one from the "
            "authors' .pth files."
        )
    if path.is_dir() and not any((path / own).exists() for own in ("config.json", ADAPTER_CONFIG)):
        raise InputError(
            f"{name} holds no config.json. Give the --output folder of `refexp train`."
        )
    in_a_folder = len(path.parts) > 2 or (len(path.parts) == 2 and path.parent.is_dir())
    if not path.exists() and (path.is_absolute() or name.startswith(".") or in_a_folder):
        raise InputError(f"There is no folder {name}. Check the path.")
    return name
