"""Shares and lists as they stand in a sentence."""

from collections.abc import Iterable


def listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def percent(fraction: float) -> str:
    return f"{fraction:.0%}"
