"""Where each patch stands, given what is installed and what is asked for."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from ..plugin import Patch
from . import installed
from .releases import KNOWN, SOUND, UNKNOWN


@dataclass(frozen=True)
class Status:
    """Where a patch stands, and why, in one sentence."""

    name: str
    state: str
    reason: str
    revision: int
    requires: tuple[str, ...] = ()
    #: How many calls in this process the patch has handled in its own way.
    uses: int = field(default=0, compare=False)


class Request(IntEnum):
    OFF = 0
    ON = 1
    FORCED = 2


def status_of(patch: Patch, state: str, reason: str) -> Status:
    return Status(patch.name, state, reason, patch.revision, tuple(patch.requires))


def surveyed(name: str, release: str) -> bool | None:
    """Whether the release has the fault of a built-in patch, or None if that is not known."""
    nearest = _nearest_known(installed.public(release))
    if not nearest or name not in SOUND:
        return None
    sound, unknown = SOUND[name].split(), UNKNOWN.get(name, "").split()
    if any(known not in sound and known not in unknown for known in nearest):
        return True
    if any(known in unknown for known in nearest):
        return None
    return False


@functools.cache
def _nearest_known(release: str) -> tuple[str, ...]:
    """The known release that this is, or else its neighbours in its own line."""
    if release in KNOWN:
        return (release,)
    from packaging.version import InvalidVersion, Version  # Slow, and seldom needed.

    try:
        version = Version(release)
    except InvalidVersion:
        return ()
    if version < Version(KNOWN[0]):
        return ()
    line = [it for it in KNOWN if Version(it).base_version == version.base_version]
    below = [it for it in line if Version(it) <= version]
    return (*below[-1:], *line[len(below) :][:1])


def _matches(version: str, specifier: str) -> bool:
    if not specifier:
        return True
    from packaging.specifiers import SpecifierSet

    return SpecifierSet(specifier).contains(version, prereleases=True)


def _decide(patch: Patch, release: str | None, request: Request) -> Status:
    versions = {name: installed.version_of(name) or "" for name in patch.packages}
    missing = [name for name, version in versions.items() if not version]
    if release is None or missing:
        absent = "torch_npu" if release is None else missing[0]
        return status_of(patch, "unavailable", f"{absent} is not installed.")
    gate = patch.releases
    affected = _matches(release, gate) if isinstance(gate, str) else gate(release)
    if not all(_matches(versions[name], it) for name, it in patch.packages.items()):
        affected = False
    subject = " with ".join(map(" ".join, [*versions.items(), ("torch_npu", release)]))
    if affected and request:
        return status_of(patch, "active", f"Unpatched, {subject} {patch.fault}.")
    if affected:
        return status_of(patch, "off", f"Not asked for, so {subject} {patch.fault}.")
    if request is Request.FORCED:
        return status_of(patch, "active", f"Forced onto {subject}.")
    if affected is None:
        reason = f"Nothing is known of {subject}; NPU_COMPAT_FORCE=1 or force=True patches it."
        return status_of(patch, "untested", reason)
    return status_of(patch, "not-needed", f"{subject} does not have the fault.")


def decide(patch: Patch, release: str | None, request: Request) -> Status:
    """The status that a request leads to once torch_npu is imported, requirements aside."""
    try:
        return _decide(patch, release, request)
    except Exception as error:  # Another package's declaration may be broken.
        return status_of(patch, "failed", f"It is broken ({type(error).__name__}: {error}).")


def resolve(
    patches: Mapping[str, Patch],
    release: str | None,
    requests: Mapping[str, Request],
    failures: Mapping[str, str] = {},
) -> dict[str, Status]:
    """A patch brings on those that it requires, and stays off if one is turned off or fails."""
    statuses = {
        name: status_of(it, "failed", failures[name])
        if name in failures
        else decide(it, release, requests.get(name, Request.OFF))
        for name, it in patches.items()
    }
    active = [name for name, it in statuses.items() if it.state == "active"]
    for name in active:  # It grows.
        for required in patches[name].requires:
            if required in patches and required not in {*requests, *active, *failures}:
                statuses[required] = decide(patches[required], release, Request.ON)
                if statuses[required].state == "active":
                    reason = f"{name} requires it. {statuses[required].reason}"
                    statuses[required] = status_of(patches[required], "active", reason)
                    active.append(required)
    for name in active * len(active):  # Often enough to reach the end of any chain.
        for required in patches[name].requires:
            state = statuses[required].state if required in statuses else "not installed"
            if state not in ("active", "not-needed") and statuses[name].state == "active":
                reason = f"It requires {required}, which is {state}."
                statuses[name] = status_of(patches[name], "off", reason)
    return statuses
