"""What the NPU_COMPAT variables ask to turn on."""

from __future__ import annotations

from typing import NamedTuple

from ..plugin import setting
from . import catalogue, names
from .catalogue import Catalogue
from .gates import Request, with_requirements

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
    if path and any(_is_valid(word.lstrip("+-")) for word in names.words(setting("NPU_COMPAT"))):
        return ""
    return path


def _is_valid(name: str) -> bool:
    if "." in name:  # Only such a name is worth loading other packages' patches for.
        return name in catalogue.everything()
    return name in (*_YES, *_NO, *names.GROUPS, *catalogue.built_in())


def automatic(patches: Catalogue) -> Settings:
    """What turns on by itself. Raises if a lock is set and cannot be kept to."""
    settings, path = unlocked(patches), lock_path()
    if not path:
        return settings
    from . import lock  # Only locked jobs pay for this import.

    misspelt = [text for text in settings.complaints if text.startswith("NPU_COMPAT:")]
    return Settings(lock.enforce(path, patches), misspelt, path)


def unlocked(patches: Catalogue, chosen: list[str] | None = None) -> Settings:
    """What the variables ask for, with `chosen` in place of NPU_COMPAT if it is given."""
    words = _words_of_the_setting() if chosen is None else chosen
    choice, complaints = _Choice(), []
    for word in words:
        try:
            choice.follow(word, patches)
        except ValueError as error:
            complaints.append(f"NPU_COMPAT: {error}")

    force = setting("NPU_COMPAT_FORCE").lower()
    if force not in ("", *_YES, *_NO):
        complaints.append(f"NPU_COMPAT_FORCE: {force!r} is neither 1 nor 0.")
    on = Request.FORCED if force in _YES else Request.ON
    requests = {
        name: on if choice.is_on[name] else Request.OFF for name in patches if name in choice.is_on
    }
    return Settings(requests, complaints)


def _words_of_the_setting() -> list[str]:
    words = names.words(setting("NPU_COMPAT"))
    if all(word[0] in "+-" for word in words):  # Nothing but changes to the default set.
        words.insert(0, "default")
    return ["default" if word in _YES else word for word in words if word not in _NO]


class _Choice:
    """The patches that a list of words turns on and off, read from left to right."""

    def __init__(self) -> None:
        #: A patch that is not here is off, unless another requires it.
        self.is_on: dict[str, bool] = {}
        self._removed_by_name: set[str] = set()

    def follow(self, word: str, patches: Catalogue) -> None:
        if word == "-all":
            self.is_on = dict.fromkeys(self._removed_by_name, False)
            return
        subject = word.lstrip("+-")
        for name in names.expand(subject, patches, to_turn_on=not word.startswith("-")):
            if word.startswith("-"):
                self.is_on[name] = False
                if name == subject:
                    self._removed_by_name.add(name)
            elif name != subject:  # A group does not bring back what has been removed.
                self.is_on.setdefault(name, True)
            elif name not in self._removed_by_name:
                self.is_on[name] = True
                self._allow(with_requirements([name], patches))

    def _allow(self, required: set[str]) -> None:
        """Let a patch have those that it requires, if only a group has removed them."""
        for name in required - self._removed_by_name:
            if self.is_on.get(name) is False:
                del self.is_on[name]
