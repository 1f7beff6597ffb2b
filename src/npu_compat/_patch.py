"""What a patch declares, and the version gate that decides where it belongs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from ._edits import Wrap
from ._releases import KNOWN


@dataclass(frozen=True)
class Status:
    """Where a patch stands, and why, in one sentence."""

    name: str
    state: str
    reason: str
    revision: int


class Wish(IntEnum):
    OFF = 0
    ON = 1
    FORCED = 2


class Patch(NamedTuple):
    name: str
    #: Raise it when the patch's behaviour changes: locks then report drift.
    revision: int
    #: Completes "torch_npu X ...".
    fault: str
    #: Called once torch_npu is imported. It must import nothing and start no device.
    edits: Callable[[], Iterable[Wrap]]
    #: Each raises where the fault is present.
    reproducers: Sequence[Callable[[], None]]
    #: Ranges of known releases that lack the fault.
    unaffected: Sequence[str] = ()
    default: bool = True

    def affects(self, release: str) -> bool | None:
        """Whether the release has the fault, or None if nothing is known of its line."""
        nearest = nearest_known(release)
        if not nearest:
            return None
        fixed = [SpecifierSet(span) for span in self.unaffected]
        return not all(any(known in span for span in fixed) for known in nearest)

    def status(self, state: str, reason: str) -> Status:
        return Status(self.name, state, reason, self.revision)

    def decide(self, release: str | None, wish: Wish) -> Status:
        """The status that a wish leads to once torch_npu is imported."""
        if release is None:
            return self.status("unavailable", "torch_npu is not installed.")
        subject, affected = f"torch_npu {release}", self.affects(release)
        if affected and wish:
            return self.status("active", f"Unpatched, {subject} {self.fault}.")
        if affected:
            return self.status("off", f"Not asked for, so {subject} {self.fault}.")
        if wish is Wish.FORCED:
            return self.status("active", f"Forced onto {subject}.")
        if affected is None:
            reason = f"Nothing is known of {subject}; NPU_COMPAT_FORCE=1 or force=True patches it."
            return self.status("untested", reason)
        return self.status("not-needed", f"{subject} does not have the fault.")


def _line(version: Version) -> tuple[int, int, int]:
    return version.major, version.minor, version.micro


@functools.cache
def nearest_known(release: str) -> tuple[Version, ...]:
    """The known release that this is a build of, or else its neighbours in its own line."""
    try:
        version = Version(Version(release).public)
    except InvalidVersion:
        return ()
    line = sorted(known for known in map(Version, KNOWN) if _line(known) == _line(version))
    below = [known for known in line if known <= version]
    above = [known for known in line if known >= version]
    return tuple(sorted({*below[-1:], *above[:1]}))
