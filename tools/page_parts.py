"""Pieces of the generated docs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence


def table(*rows: Sequence[str]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in lines)


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def spans(releases: Sequence[str], among: Sequence[str]) -> str:
    """Name some of the releases, with each unbroken run of them as "first to last"."""
    if len(releases) == len(among):
        return "all"
    names = []
    for is_included, group in itertools.groupby(among, key=lambda release: release in releases):
        run = list(group)
        if is_included:
            names.append(run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}")
    return ", ".join(names)
