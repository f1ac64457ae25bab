"""Printing for people and for programs. Nothing printed here is read as markup."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from escadre.cli.options import Format

if TYPE_CHECKING:
    from rich.console import Console


def console(*, stderr: bool = False) -> "Console":
    """A console that obeys NO_COLOR, and wraps lines only on a terminal."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=not stream.isatty())


def print_data(value: Any, form: Format) -> None:
    import msgspec

    if form is Format.YAML:
        sys.stdout.write(msgspec.yaml.encode(value).decode())
    else:
        print(msgspec.json.format(msgspec.json.encode(value), indent=2).decode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Columns as kubectl prints them, so that `awk` and `grep` work."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("   ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
