"""What a mistyped word may have been meant to be."""

from collections.abc import Iterable
from difflib import SequenceMatcher

LIKELY = 0.7
"""A miss that is at least this close looks like a mistake."""


def similarity(one: str, other: str) -> float:
    """From 0 to 1, whatever the case."""
    one, other = one.lower(), other.lower()
    ratio = SequenceMatcher(None, one, other).ratio()
    # Swapped letters are the commonest slip, and in a short word the ratio makes too much of them.
    return max(ratio, 0.9) if sorted(one) == sorted(other) else ratio


def closest(word: str, candidates: Iterable[str]) -> str:
    """The likeliest of the candidates, or "" if none is likely."""
    best = max(sorted(candidates), key=lambda candidate: similarity(word, candidate), default="")
    return best if similarity(word, best) >= LIKELY else ""
