"""Patch names as people type them."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from typing import Union

from .patches import PATCHES

Names = Union[str, Iterable[str], None]

ALL = [patch.name for patch in PATCHES]
DEFAULT = [patch.name for patch in PATCHES if patch.default]
GROUPS = {"all": ALL, "default": DEFAULT}


def words(text: str) -> list[str]:
    """Split a list, with the quotes and brackets that env files and YAML leave around it."""
    text = re.sub(r"([+-])\s+", r"\1", text.lower())
    return re.findall(r"""[^\s,;，；、"'\[\]]+""", text)


def expand(word: str) -> list[str]:
    if word in GROUPS:
        return GROUPS[word]
    if word in ALL:
        return [word]
    nearest = difflib.get_close_matches(word, [*ALL, *GROUPS], n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(ALL)}."
    raise ValueError(f"unknown patch {word!r}; {hint}")


def parse(names: Names, default: list[str]) -> list[str]:
    if names is None:
        return default
    items = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(item, str) for item in items):
        raise TypeError(f"patch names are strings, not {names!r}")
    chosen = {name for word in words(",".join(items)) for name in expand(word)}
    return [name for name in ALL if name in chosen]
