"""Where each patch stands, given what is installed and what is asked for."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from ..plugin import Patch
from . import installed
from .releases import KNOWN, SOUND, UNKNOWN

State = Literal["active", "pending", "off", "not-needed", "unavailable", "untested", "failed"]


@dataclass(frozen=True)
class Status:
    """Where a patch stands, and why, in one sentence."""

    name: str
    state: State
    reason: str
    revision: int
    requires: tuple[str, ...] = ()
    #: How many calls in this process the patch has handled in its own way.
    uses: int = field(default=0, compare=False)


class Request(IntEnum):
    OFF = 0
    ON = 1
    #: On, even if the release is not known to have the fault.
    FORCED = 2


def status_of(patch: Patch, state: State, reason: str) -> Status:
    return Status(patch.name, state, reason, patch.revision, tuple(patch.requires))


def active(statuses: Mapping[str, Status]) -> list[str]:
    return [name for name, status in statuses.items() if status.state == "active"]


def surveyed(name: str, release: str) -> bool | None:
    """Whether the release has a fault, or None if that is not known.

    The name is a built-in patch's, or "patch.reproducer" for one that gates a row of its table.
    """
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
def _nearest_known(release: str) -> list[str]:
    """The known release that this is, or else its neighbours in its own line."""
    if release in KNOWN:
        return [release]
    from packaging.version import InvalidVersion, Version  # Slow, and seldom needed.

    try:
        version = Version(release)
    except InvalidVersion:
        return []
    if version < Version(KNOWN[0]):
        return []
    line = [known for known in KNOWN if Version(known).base_version == version.base_version]
    older = [known for known in line if Version(known) <= version]
    newer = [known for known in line if Version(known) > version]
    return older[-1:] + newer[:1]


def matches(version: str, specifier: str) -> bool:
    if not specifier:
        return True
    from packaging.specifiers import SpecifierSet

    return SpecifierSet(specifier).contains(version, prereleases=True)


def _has_fault(patch: Patch, release: str, versions: dict[str, str]) -> bool | None:
    gate = patch.releases
    has_fault = matches(release, gate) if isinstance(gate, str) else gate(release)
    for package, specifier in patch.packages.items():
        if not matches(versions[package], specifier):
            return False
    return has_fault


def _decide(patch: Patch, release: str | None, request: Request) -> Status:
    if release is None:
        return status_of(patch, "unavailable", "torch_npu is not installed.")
    torch = patch.needs_torch and installed.version_in_use("torch")
    if torch and not matches(torch, patch.needs_torch):
        return status_of(patch, "unavailable", f"It needs torch{patch.needs_torch}, not {torch}.")
    versions = {}
    for package in patch.packages:
        version = installed.version_of(package)
        if not version:
            return status_of(patch, "unavailable", f"{package} is not installed.")
        versions[package] = version

    has_fault = _has_fault(patch, release, versions)
    packages = [f"{package} {version}" for package, version in versions.items()]
    subject = " with ".join([*packages, f"torch_npu {release}"])
    if has_fault and request is not Request.OFF:
        return status_of(patch, "active", f"Unpatched, {subject} {patch.fault}.")
    if has_fault:
        return status_of(patch, "off", f"Not asked for, so {subject} {patch.fault}.")
    if request is Request.FORCED:
        return status_of(patch, "active", f"Forced onto {subject}.")
    if has_fault is None:
        reason = f"Nothing is known of {subject}; NPU_COMPAT_FORCE=1 or force=True patches it."
        return status_of(patch, "untested", reason)
    return status_of(patch, "not-needed", f"{subject} does not have the fault.")


def decide(patch: Patch, release: str | None, request: Request) -> Status:
    """The status that a request leads to once torch_npu is imported, requirements aside."""
    try:
        return _decide(patch, release, request)
    except Exception as error:  # Another package's declaration may be broken.
        return status_of(patch, "failed", f"It is broken ({type(error).__name__}: {error}).")


def with_requirements(names: Iterable[str], patches: Mapping[str, Patch]) -> set[str]:
    """These patches, and all that they require, directly or through others."""
    found: set[str] = set()
    unvisited = list(names)
    while unvisited:
        name = unvisited.pop()
        if name in patches and name not in found:
            found.add(name)
            unvisited.extend(patches[name].requires)
    return found


def resolve(
    patches: Mapping[str, Patch],
    release: str | None,
    requests: Mapping[str, Request],
    failures: Mapping[str, str] = {},
) -> dict[str, Status]:
    """A patch brings on those that it requires, and stays off if one is turned off or fails."""
    statuses = {}
    for name, patch in patches.items():
        if name in failures:
            statuses[name] = status_of(patch, "failed", failures[name])
        else:
            statuses[name] = decide(patch, release, requests.get(name, Request.OFF))
    undecided = patches.keys() - requests.keys() - failures.keys()
    _turn_on_requirements(statuses, patches, release, undecided)
    while _turn_off_the_unsupported(statuses, patches):
        pass  # Turning one patch off may leave another without its requirement.
    return statuses


def _turn_on_requirements(
    statuses: dict[str, Status],
    patches: Mapping[str, Patch],
    release: str | None,
    undecided: set[str],
) -> None:
    """`undecided` are the patches of which nobody has said that they are on or off."""
    unvisited = active(statuses)
    while unvisited:
        name = unvisited.pop(0)
        for required in patches[name].requires:
            if required not in undecided or statuses[required].state == "active":
                continue
            status = decide(patches[required], release, Request.ON)
            if status.state == "active":
                reason = f"{name} requires it. {status.reason}"
                status = status_of(patches[required], "active", reason)
                unvisited.append(required)
            statuses[required] = status


def _turn_off_the_unsupported(statuses: dict[str, Status], patches: Mapping[str, Patch]) -> bool:
    """Turn off one active patch whose requirement is not met, and say whether there was one."""
    for name in active(statuses):
        for required in patches[name].requires:
            state = statuses[required].state if required in statuses else "not installed"
            if state not in ("active", "not-needed"):
                reason = f"It requires {required}, which is {state}."
                statuses[name] = status_of(patches[name], "off", reason)
                return True
    return False
