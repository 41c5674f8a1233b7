"""Numbers and lists as they stand in a sentence."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def percent(fraction: float) -> str:
    return f"{fraction:.0%}"
