"""What several commands share."""

from __future__ import annotations

from collections.abc import Sequence

from .. import _names
from .._errors import Problem


def patch_names(words: list[str]) -> list[str]:
    try:
        names = _names.parse(words, [])
    except ValueError as error:
        raise Problem(str(error)) from None
    if not names:
        raise Problem(f"no patch is named; choose from {', '.join(_names.ALL)}.")
    return names


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
