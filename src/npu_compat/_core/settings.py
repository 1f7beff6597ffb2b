"""What the NPU_COMPAT variables ask to turn on."""

from __future__ import annotations

from typing import NamedTuple

from ..plugin import setting
from . import catalogue, names
from .catalogue import Catalogue
from .gates import Request

_YES = ("1", "true", "yes", "on")
_NO = ("0", "false", "no", "off", "none")


class Settings(NamedTuple):
    requests: dict[str, Request]
    #: What was wrong with the variables, and was ignored.
    complaints: list[str]
    #: The lock file that the requests came from.
    lock: str = ""


def lock_path() -> str:
    """The lock that is in force. NPU_COMPAT overrides it only by saying something that is valid."""
    path = setting("NPU_COMPAT_LOCK")
    if not path:
        return ""
    valid = {*_YES, *_NO, "all", "default", *catalogue.built_in()}
    said = [word.lstrip("+-") for word in names.words(setting("NPU_COMPAT"))]
    if any(word in valid for word in said):
        return ""
    return "" if any("." in it and it in catalogue.everything() for it in said) else path


def automatic(patches: Catalogue) -> Settings:
    """What turns on by itself. Raises if a lock is set and cannot be kept to."""
    settings, path = unlocked(patches), lock_path()
    if not path:
        return settings
    from . import lock  # Only locked jobs pay for this import.

    ignored = [it for it in settings.complaints if it.startswith("NPU_COMPAT:")]
    return Settings(lock.enforce(path, patches), ignored, path)


def unlocked(patches: Catalogue, chosen: list[str] | None = None) -> Settings:
    """What the variables ask for, with `chosen` in place of NPU_COMPAT if it is given."""
    said = names.words(setting("NPU_COMPAT")) if chosen is None else chosen
    only_changes = chosen is None and all(word[0] in "+-" for word in said)
    added, removed = set(names.expand("default", patches) if only_changes else ()), set[str]()
    complaints = []
    for word in ("default" if it in _YES else it for it in said if it not in _NO):
        try:
            (removed if word[0] == "-" else added).update(names.expand(word.lstrip("+-"), patches))
        except ValueError as error:
            complaints.append(f"NPU_COMPAT: {error}")
    force = setting("NPU_COMPAT_FORCE").lower()
    if force not in ("", *_YES, *_NO):
        complaints.append(f"NPU_COMPAT_FORCE: {force!r} is neither 1 nor 0.")
    on = Request.FORCED if force in _YES else Request.ON
    said_of = [name for name in patches if name in added | removed]
    return Settings({it: Request.OFF if it in removed else on for it in said_of}, complaints)
