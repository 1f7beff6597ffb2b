"""Patch names as people type them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Union

from ..plugin import Patch

Names = Union[str, Iterable[str], None]
GROUPS = ("all", "default")


def words(text: str) -> list[str]:
    """Split a list, with the quotes and brackets that env files and YAML leave around it."""
    signs_attached = re.sub(r"([+-])\s+", r"\1", text.lower())
    return re.findall(r"""[^\s,;，；、"'\[\]]+""", signs_attached)


def expand(word: str, patches: Mapping[str, Patch], to_turn_on: bool = False) -> list[str]:
    """The patches that a name or a group stands for."""
    if word == "all":
        return [name for name, patch in patches.items() if not (to_turn_on and patch.only_by_name)]
    if word == "default":
        return [name for name, patch in patches.items() if patch.default]
    if word in patches:
        return [word]
    import difflib

    nearest = difflib.get_close_matches(word, [*patches, *GROUPS], n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(patches)}."
    raise ValueError(f"unknown patch {word!r}; {hint}")


def as_words(names: Names, group: str) -> list[str]:
    """What a caller has named, or the group if that is None."""
    if names is None:
        return words(group)
    items = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(item, str) for item in items):
        raise TypeError(f"patch names are strings, not {names!r}")
    return words(",".join(items))


def choose(named: list[str], patches: Mapping[str, Patch], to_turn_on: bool = False) -> list[str]:
    """The patches that these words stand for, in the catalogue's order."""
    chosen = {name for word in named for name in expand(word, patches, to_turn_on)}
    return [name for name in patches if name in chosen]
