"""What the NPU_COMPAT variables ask to turn on."""

from __future__ import annotations

from typing import NamedTuple

from . import _environ, _names
from ._patch import Wish

_YES = ("1", "true", "yes", "on")
_NO = ("0", "false", "no", "off", "none")


class Settings(NamedTuple):
    wishes: dict[str, Wish]
    #: What was wrong with the variables, and was ignored.
    complaints: list[str]
    #: The lock file that the wishes came from.
    lock: str = ""


def lock_path() -> str:
    return "" if _environ.read("NPU_COMPAT") else _environ.read("NPU_COMPAT_LOCK")


def automatic() -> Settings:
    """What turns on by itself. Raises a Problem if a lock is set and cannot be kept to."""
    path = lock_path()
    if not path:
        return unpinned()
    from . import _lock  # Only pinned jobs pay for this import.

    return Settings(_lock.enforce(path), [], path)


def unpinned(chosen: list[str] | None = None) -> Settings:
    """What the variables ask for, with `chosen` in place of NPU_COMPAT if it is given."""
    names, complaints = _choose(",".join(chosen) if chosen else _environ.read("NPU_COMPAT"))
    force = _environ.read("NPU_COMPAT_FORCE").lower()
    if force not in ("", *_YES, *_NO):
        complaints.append(f"NPU_COMPAT_FORCE: {force!r} is neither 1 nor 0.")
    return Settings(dict.fromkeys(names, Wish.FORCED if force in _YES else Wish.ON), complaints)


def _choose(text: str) -> tuple[list[str], list[str]]:
    words = ["default" if word in _YES else word for word in _names.words(text)]
    only_changes = all(word[0] in "+-" for word in words)
    added, removed = set(_names.DEFAULT if only_changes else ()), set[str]()
    complaints = []
    for word in words:
        try:
            names = [] if word in _NO else _names.expand(word.lstrip("+-"))
        except ValueError as error:
            complaints.append(f"NPU_COMPAT: {error}")
        else:
            (removed if word[0] == "-" else added).update(names)
    return [name for name in _names.ALL if name in added - removed], complaints
