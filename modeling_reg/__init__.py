"""Referring expressions, with each word traced to the partitions of the model's input."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

_PUBLIC = {
    "InputError": "core.errors",
    "RegCollator": "training.reg.collator",
    "RegConfig": "model.configuration_reg",
    "RegForConditionalGeneration": "model.modeling_reg",
    "RegProcessor": "model.processing_reg",
    "Speaker": "speakers.base",
    "Tile": "speakers.vlm.grids",
    "analyze": "jobs.analyze",
    "check": "jobs.check",
    "load_analysis": "analysis.dataframes",
    "load_listener": "inference.models",
    "load_pipeline": "pipeline",
    "register_family": "speakers.vlm.families",
    "register_partition": "model.extra_partitions",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    """Import on first use, so that `refexp --help` does not wait for torch."""
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name != "load_analysis":  # which needs no torch
        import_module(f"{__name__}.pipeline")  # registers the Auto classes and the pipeline task
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_PUBLIC])
