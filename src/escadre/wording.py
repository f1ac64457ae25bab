"""Counts and lists, as messages put them."""

from collections.abc import Collection
from itertools import islice


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def listed(values: Collection[str], limit: int = 5, separator: str = ", ") -> str:
    """The first few values, and how many more there are."""
    shown = separator.join(islice(values, limit))
    return shown if len(values) <= limit else f"{shown}{separator}and {len(values) - limit} more"
