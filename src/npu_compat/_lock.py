"""The lock file: its format, and how it differs from what is installed."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from . import _installed
from ._errors import Problem
from ._patch import Patch, Wish
from .patches import PATCHES

FORMAT = 1
DEFAULT_PATH = "npu-compat.lock"
_MAX_BYTES = 1 << 20
_PACKAGES = ("torch", "torch_npu")
_STATES = ("active", "off", "not-needed", "untested")


class Pin(NamedTuple):
    state: str
    revision: int
    forced: bool = False

    @property
    def wish(self) -> Wish:
        if self.state != "active":
            return Wish.OFF
        return Wish.FORCED if self.forced else Wish.ON


class Lock(NamedTuple):
    versions: dict[str, str]
    pins: dict[str, Pin]


def _public(version: str) -> str:
    """2.7.1+cpu on x86 and 2.7.1 on Arm are the same release."""
    return version.split("+")[0]


def make(wishes: Mapping[str, Wish]) -> Lock:
    """The lock of these wishes on the installed packages."""
    release = _installed.required_version_of("torch_npu")
    versions = {"torch": _installed.required_version_of("torch"), "torch_npu": release}
    pins = {}
    for patch in PATCHES:
        state = patch.decide(release, wishes.get(patch.name, Wish.OFF)).state
        forced = state == "active" and not patch.affects(release)
        pins[patch.name] = Pin(state, patch.revision, forced)
    return Lock({package: _public(version) for package, version in versions.items()}, pins)


def write(lock: Lock, path: str) -> None:
    patches = {
        name: {field: value for field, value in pin._asdict().items() if value is not False}
        for name, pin in sorted(lock.pins.items())
    }
    text = json.dumps({"format": FORMAT, **lock.versions, "patches": patches}, indent=2) + "\n"
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not target.is_file():
        raise Problem(f"cannot write {path}: it is not a regular file")
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
    try:
        try:
            with draft.open("x", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Problem(f"cannot write {path}: {error.strerror}") from None


def read(path: str) -> Lock:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return _parse(file.read(_MAX_BYTES + 1))
    except OSError as error:
        cause = error.strerror
    except json.JSONDecodeError as error:
        cause = f"it is cut short or is not JSON ({error})"
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError as error:
        cause = str(error)
    raise Problem(f"cannot read the lock {path}: {cause}")


def _parse(data: bytes) -> Lock:
    if len(data) > _MAX_BYTES:
        raise ValueError("it is larger than 1 MiB")
    if not data.strip():
        raise ValueError("it is empty")
    if re.search(rb"^(<{7}|={7}|>{7})", data, re.MULTILINE):
        raise ValueError("it has unresolved merge conflict markers")
    document = json.loads(data, object_pairs_hook=_without_repeats)
    version = _field(document, "format", int)
    if version > FORMAT:
        raise ValueError(f"its format {version} is newer than this npu-compat reads; upgrade it")
    if version != FORMAT:
        raise ValueError(f"there is no format {version}")
    return Lock(
        {package: _public(_field(document, package, str)) for package in _PACKAGES},
        {name: _pin(name, entry) for name, entry in _field(document, "patches", dict).items()},
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"it has {name!r} twice")
        fields[name] = value
    return fields


def _field(entry: Any, name: str, kind: type, where: str = "it") -> Any:
    if not isinstance(entry, dict) or type(entry.get(name)) is not kind:
        raise ValueError(f"{where} needs a field {name!r} of type {kind.__name__}")
    return entry[name]


def _pin(name: str, entry: Any) -> Pin:
    where = f"patch {name!r}"
    state = _field(entry, "state", str, where)
    if state not in _STATES:
        raise ValueError(f"{where} has the state {state!r}, not one of {', '.join(_STATES)}")
    forced = "forced" in entry and _field(entry, "forced", bool, where)
    return Pin(state, _field(entry, "revision", int, where), forced)


def differences(lock: Lock) -> Iterator[str]:
    """Each way in which the installed packages differ from the lock, and what to do."""
    versions = make({}).versions
    for package, locked in lock.versions.items():
        if versions[package] != locked:
            yield (
                f"{package} changed from {locked} to {versions[package]}: "
                f"install {package}=={locked}, or lock again."
            )
    patches = {patch.name: patch for patch in PATCHES}
    for name, pin in lock.pins.items():
        if name not in patches:
            yield f"The patch {name!r} does not exist: upgrade npu-compat, or lock again."
        else:
            yield from _patch_differences(patches[name], pin, versions["torch_npu"])


def _patch_differences(patch: Patch, pin: Pin, release: str) -> Iterator[str]:
    state = patch.decide(release, pin.wish).state
    if state != pin.state:
        change = {
            "not-needed": f"is no longer needed on torch_npu {release}: lock again to drop it",
            "untested": f"is untested on torch_npu {release}: upgrade npu-compat, or lock again",
            "off": f"is now needed on torch_npu {release}: lock again to turn it on",
        }
        yield f"{patch.name} {change[state]}."
    if pin.state == "active" and pin.revision != patch.revision:
        yield (
            f"{patch.name} changed from revision {pin.revision} to {patch.revision}: "
            "read npu-compat's changelog, then lock again."
        )


def enforce(path: str) -> dict[str, Wish]:
    """The wishes of a lock, or a Problem if it cannot be read or the packages have drifted."""
    way_out = f"To lock again, run `npu-compat lock -o {path}`; or unset NPU_COMPAT_LOCK."
    try:
        lock = read(path)
    except Problem as error:
        raise Problem(f"{error}. {way_out}") from None
    if drift := list(differences(lock)):
        raise Problem(f"the installed packages differ from {path}. {' '.join(drift)} {way_out}")
    return {name: pin.wish for name, pin in lock.pins.items()}
