"""Kubernetes resource quantities (`500m`, `2Gi`, `1e3`), as exact fractions."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from escadre.errors import EscadreError

# Far above real use. Without them, `1e999999999` would be computed digit by digit.
MAX_LENGTH = 64
MAX_EXPONENT = 100

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", start=1)}
_DECIMAL = {
    suffix: Fraction(1000) ** power
    for power, suffix in enumerate(("n", "u", "m", "", "k", "M", "G", "T", "P", "E"), start=-3)
}
_SUFFIXES = _BINARY | _DECIMAL
_NANO = 10**9
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))"
    r"(?:[eE](?P<exponent>[+-]?[0-9]+)|(?P<suffix>[KMGTPE]i|[numkMGTPE]?))"
)


class QuantityError(EscadreError):
    """A value that is not a Kubernetes quantity."""


def parse_quantity(value: str | int | float) -> Fraction:
    """The amount that `value` stands for, rounded away from zero to nine decimal places."""
    return _parse(str(value))


@lru_cache(maxsize=4096)
def _parse(text: str) -> Fraction:
    if len(text) > MAX_LENGTH:
        raise QuantityError(f"a quantity has at most {MAX_LENGTH} characters, not {len(text)}")
    found = _QUANTITY.fullmatch(text.strip())
    if found is None:
        raise QuantityError(f"{text!r} is not a quantity; write one like 2, 500m or 1Gi")
    exponent = int(found["exponent"] or 0)
    if abs(exponent) > MAX_EXPONENT:
        raise QuantityError(f"the exponent of {text!r} is beyond ±{MAX_EXPONENT}")
    scale = _SUFFIXES[found["suffix"] or ""] * Fraction(10) ** exponent
    return _to_nanos(Fraction(found["number"]) * scale)


def format_quantity(amount: Fraction, *, binary: bool = False) -> str:
    """A whole number with the largest suffix that keeps it whole, as Kubernetes writes it.

    With `binary`, whole amounts from 1024 up use Ki, Mi and so on, or no suffix.
    """
    amount = _to_nanos(amount)
    if amount == 0:
        return "0"
    whole_bytes = binary and amount.denominator == 1 and abs(amount) >= _BINARY["Ki"]
    for suffix, scale in reversed((_BINARY if whole_bytes else _DECIMAL).items()):
        if amount % scale == 0:
            return f"{amount // scale}{suffix}"
    return str(amount)


def _to_nanos(amount: Fraction) -> Fraction:
    nanos = math.ceil(abs(amount) * _NANO)
    return Fraction(nanos if amount >= 0 else -nanos, _NANO)
