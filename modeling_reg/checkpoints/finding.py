"""From what the user typed after --model to a folder or a Hub id."""

from pathlib import Path

from modeling_reg.checkpoints.bundle import bundled_folder
from modeling_reg.checkpoints.names import (
    BUNDLED,
    BUNDLED_LISTENER,
    BUNDLES,
    bundle_named,
    checked_model,
)
from modeling_reg.core.errors import InputError


def locate(name_or_path: str | Path | None) -> str:
    """The folder or Hub id to load. None names the default bundle."""
    if name_or_path is None:
        return str(bundled_folder())
    if (bundle := bundle_named(name_or_path)) == BUNDLED_LISTENER:
        raise InputError(f"{bundle} does not speak. Give it as --listener, or choose {BUNDLED}.")
    if bundle:
        return str(bundled_folder(BUNDLES / bundle))
    return checked_model(name_or_path)
