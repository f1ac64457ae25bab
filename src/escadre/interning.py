"""Keeps one copy of equal values, so that a manifest takes its memory once however many Works and caches hold it.

What these functions return is shared throughout the process, and must never be changed.
"""

import hashlib
import sys
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import msgspec

from escadre.objects import Object

T = TypeVar("T")
H = TypeVar("H", str, bytes)

_LONG_TEXT = 200  # A shorter text inside a value takes less memory than its entry here would.
_HEAD = ("apiVersion", "kind", "metadata")
_ENTRY_BYTES = 100
_LEAST_SWEEP_BYTES = 2**20


class Pool:
    """Python has no weak references to texts or dicts, so a sweep drops the values that only the pool refers to."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._until_sweep = _LEAST_SWEEP_BYTES

    def __len__(self) -> int:
        return len(self._values)

    def text(self, value: H) -> H:
        known: H | None = self._values.get(value)
        return self._add(value, value, len(value)) if known is None else known

    def known(self, value: str) -> str:
        """The pool's copy if it has one. A text that may be the only one of its kind is not worth an entry."""
        known: str = self._values.get(value, value)
        return known

    def texts(self, pairs: Mapping[str, str]) -> dict[str, str]:
        return {self.text(key): self.text(value) for key, value in pairs.items()}

    def value(self, value: T, depth: int = 0) -> T:
        """Any JSON value or model. Down to `depth` levels of maps, the equal parts of unequal values are shared too."""
        if not value or not isinstance(value, dict | list | tuple | msgspec.Struct):
            return self.text(value) if isinstance(value, str) and len(value) > _LONG_TEXT else value  # type: ignore[return-value]
        encoded = msgspec.json.encode(value)
        key = int.from_bytes(hashlib.sha256(type(value).__name__.encode() + encoded).digest())
        known: T | None = self._values.get(key)
        if known is not None:
            return known
        kept: Any = value
        if depth and isinstance(value, dict):
            kept = {self.text(name): self.value(part, depth - 1) for name, part in value.items()}
        return self._add(key, kept, len(encoded))  # type: ignore[no-any-return]

    def sweep(self) -> None:
        # A value is newer than its parts, so going backwards frees both in one pass.
        for key in reversed(list(self._values)):
            own = 5 if self._values[key] is key else 2  # A text is also its own key, here and in the list.
            if sys.getrefcount(self._values[key]) <= own:
                del self._values[key]
        self._until_sweep = _LEAST_SWEEP_BYTES + _ENTRY_BYTES * len(self._values) // 2

    def _add(self, key: Hashable, value: T, size: int) -> T:
        self._values[key] = value
        self._until_sweep -= _ENTRY_BYTES + size
        if self._until_sweep < 0:
            self.sweep()
        return value


POOL = Pool()


def interned(obj: Object) -> Object:
    """An equal object that shares its body, and the texts of its metadata, with all others that have the same."""
    return {
        POOL.text(name): _with_shared_texts(part, 2) if name in _HEAD else POOL.value(part, depth=1)
        for name, part in obj.items()
    }


def _with_shared_texts(value: Any, depth: int) -> Any:
    if depth and isinstance(value, dict):
        return {POOL.text(name): _with_shared_texts(part, depth - 1) for name, part in value.items()}
    return POOL.text(value) if isinstance(value, str) else value
