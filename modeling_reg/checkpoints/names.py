"""The models that come with the package. Needs no torch."""

from pathlib import Path

BUNDLES = Path(__file__).parent
BUNDLED, BUNDLED_SMALL, BUNDLED_LISTENER = "bundled", "bundled-small", "bundled-listener"


def bundle_named(name: str | Path | None) -> str | None:
    """The name, if it is a bundle's and the user has no folder of that name."""
    is_ours = name in (BUNDLED, BUNDLED_SMALL, BUNDLED_LISTENER)
    return str(name) if is_ours and not Path(str(name)).exists() else None
