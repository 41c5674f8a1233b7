"""Every source of referents, read into one schema."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dataset_scripts.sources import load_referents

__all__ = ["load_referents"]


def __getattr__(name: str) -> Any:
    if name != "load_referents":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from dataset_scripts.sources import load_referents

    return load_referents
