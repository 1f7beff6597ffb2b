"""What several commands share."""

from __future__ import annotations

from collections.abc import Sequence

from .._core import catalogue, names
from .._core.errors import NpuCompatError


def patch_names(words: list[str]) -> list[str]:
    try:
        chosen = names.choose(names.as_words(words, ""), catalogue.everything())
    except ValueError as error:
        raise NpuCompatError(str(error)) from None
    if not chosen:
        raise NpuCompatError(f"no patch is named; choose from {', '.join(catalogue.everything())}.")
    return chosen


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
