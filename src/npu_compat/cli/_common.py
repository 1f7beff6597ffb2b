"""What several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import NoReturn

from .._core import catalogue, names
from .._core.errors import NpuCompatError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Say what is wrong in one line, without the usage."""
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def patch_names(words: list[str]) -> list[str]:
    try:
        chosen = names.choose(names.as_words(words, ""), catalogue.everything())
    except ValueError as error:
        raise NpuCompatError(str(error)) from None
    if not chosen:
        raise NpuCompatError(f"no patch is named; choose from {', '.join(catalogue.everything())}.")
    return chosen


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(len(cell) for cell in column) for column in zip(*rows)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def print_what_a_lock_lacks(path: str, lacked: list[str]) -> None:
    if lacked:
        print(f"\n{path} leaves wrong results that the default set mends:")
        print_table(
            [(f"  {it}", f"torch_npu {catalogue.everything()[it].fault}.") for it in lacked]
        )
        print(f"To take the default set, run `npu-compat lock -o {path}`.")
