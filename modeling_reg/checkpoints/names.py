"""The names of models and their files, and the mistakes that show in them. Needs no torch."""

import os
from difflib import get_close_matches
from pathlib import Path

from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.hub import at_revision, split_revision

ADAPTER_CONFIG = "adapter_config.json"
RUN_RECORD = "training.json"  # beside the best epoch, in the output of `refexp train`
BUNDLES = Path(__file__).parent
BUNDLED, BUNDLED_SMALL, BUNDLED_LISTENER = "bundled", "bundled-small", "bundled-listener"
_BUNDLE_NAMES = BUNDLED, BUNDLED_SMALL, BUNDLED_LISTENER


def bundle_named(name: str | Path | None) -> str | None:
    """The name, if it is a bundle's and the user has no folder of that name."""
    return str(name) if name in _BUNDLE_NAMES and not Path(str(name)).exists() else None


def checked_model(name_or_path: str | Path) -> str:
    """A model's folder as it is stored, or else what may be a Hub id."""
    if split_revision(name_or_path)[1]:
        return at_revision(os.fspath(name_or_path), None)
    path = as_stored(name_or_path)
    name = os.fspath(path if path.exists() and path != Path(name_or_path) else name_or_path)
    if path.is_file():
        raise InputError(
            f"{name} is a file. Give a checkpoint's folder; `refexp convert` makes one from the "
            "authors' .pth files."
        )
    if path.is_dir() and not any(
        (path / file).exists() for file in ("config.json", ADAPTER_CONFIG)
    ):
        raise InputError(
            f"{name} holds no config.json. Give the --output folder of `refexp train`."
        )
    in_a_folder = len(path.parts) > 2 or (len(path.parts) == 2 and path.parent.is_dir())
    if not path.exists() and (path.is_absolute() or name.startswith(".") or in_a_folder):
        raise InputError(f"There is no folder {name}. Check the path.")
    is_unknown = len(path.parts) == 1 and not path.exists() and name not in _BUNDLE_NAMES
    if is_unknown and (near := get_close_matches(name, _BUNDLE_NAMES, 1, cutoff=0.8)):
        raise InputError(f"There is no model {name}. Did you mean {near[0]}?")
    return name


def check_revision(name: str, revision: str | None) -> None:
    if revision and (bundle_named(name) or as_stored(name).is_dir()):
        raise InputError(f"--revision is for a model on the Hub, unlike {name}. Leave it out.")
