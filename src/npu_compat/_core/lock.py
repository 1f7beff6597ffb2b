"""The lock file: its format, and how it differs from what is installed."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from . import catalogue, gates, installed
from .catalogue import Catalogue
from .errors import NpuCompatError
from .files import replacing
from .gates import Request

FORMAT = 1
DEFAULT_PATH = "npu-compat.lock"
_MAX_BYTES = 1 << 20
_PACKAGES = ("torch", "torch_npu")
_STATES = ("active", "off", "not-needed", "untested")
#: By the state that a patch has come to have on another release, what to say of it.
_CHANGES = {
    "not-needed": "is no longer needed on torch_npu {}: lock again to drop it",
    "untested": "is untested on torch_npu {}: upgrade npu-compat, or lock again",
    "off": "is now needed on torch_npu {}: lock again to turn it on",
}


class Pin(NamedTuple):
    state: str
    revision: int
    forced: bool = False
    #: The versions of the other packages that an active patch is gated on.
    packages: Mapping[str, str] = {}


class Lock(NamedTuple):
    versions: dict[str, str]
    pins: dict[str, Pin]

    def choice(self) -> dict[str, Request]:
        """What was asked for when the lock was made."""
        return {
            name: Request.FORCED if pin.forced else Request.ON
            for name, pin in self.pins.items()
            if pin.state == "active"
        }


def _versions(packages: Iterable[str]) -> dict[str, str]:
    return {name: installed.public(installed.required_version_of(name)) for name in packages}


def make(requests: Mapping[str, Request], patches: Catalogue) -> Lock:
    """The lock of these requests on the installed packages."""
    release = installed.required_version_of("torch_npu")
    pins = {}
    for name, status in gates.resolve(patches, release, requests).items():
        patch = patches[name]
        if status.state == "active":
            forced = gates.decide(patch, release, Request.ON).state != "active"
            pins[name] = Pin("active", patch.revision, forced, _versions(patch.packages))
        elif status.state == "failed" and requests.get(name):
            raise NpuCompatError(f"cannot lock {name}. {status.reason}")
        else:
            pins[name] = Pin(status.state if status.state in _STATES else "off", patch.revision)
    return Lock(_versions(_PACKAGES), pins)


def _as_json(pin: Pin) -> dict[str, Any]:
    fields: dict[str, Any] = {"state": pin.state, "revision": pin.revision}
    if pin.forced:
        fields["forced"] = True
    if pin.packages:
        fields["packages"] = pin.packages
    return fields


def write(lock: Lock, path: str) -> None:
    patches = {name: _as_json(pin) for name, pin in sorted(lock.pins.items())}
    text = json.dumps({"format": FORMAT, **lock.versions, "patches": patches}, indent=2) + "\n"
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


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
    raise NpuCompatError(f"cannot read the lock {path}: {cause}")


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
        {package: installed.public(_field(document, package, str)) for package in _PACKAGES},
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
    packages = _field(entry, "packages", dict, where) if "packages" in entry else {}
    return Pin(state, _field(entry, "revision", int, where), forced, packages)


def differences(lock: Lock, patches: Catalogue) -> Iterator[str]:
    """Each way in which the installed packages differ from the lock, and what to do.

    On the same releases, a gate that a later npu-compat has corrected is no difference.
    """
    release = _versions(_PACKAGES)["torch_npu"]
    yield from _changed_packages(lock)
    choice = lock.choice()
    for name, pin in lock.pins.items():
        is_chosen = name in choice
        if name not in patches:
            yield from _missing_patch(name, is_chosen)
            continue
        status = gates.decide(patches[name], release, choice.get(name, Request.OFF))
        if is_chosen and status.state == "failed":
            yield f"{name}: {status.reason}"
        elif is_chosen and pin.revision != status.revision:
            yield (
                f"{name} changed from revision {pin.revision} to {status.revision}: "
                "read its changelog, then lock again."
            )
        is_another_release = release != lock.versions["torch_npu"]
        if is_another_release and status.state != pin.state and status.state in _CHANGES:
            yield f"{name} {_CHANGES[status.state].format(release)}."


def _changed_packages(lock: Lock) -> Iterator[str]:
    locked_versions = dict(lock.versions)
    for pin in lock.pins.values():
        locked_versions.update(pin.packages)
    for package, locked in locked_versions.items():
        version = installed.public(installed.version_of(package) or "nothing")
        if version != locked:
            yield (
                f"{package} changed from {locked} to {version}: "
                f"install {package}=={locked}, or lock again."
            )


def _missing_patch(name: str, is_chosen: bool) -> Iterator[str]:
    if "." not in name:
        yield f"The patch {name!r} does not exist: upgrade npu-compat, or lock again."
    elif is_chosen:  # Another package's patch that was off is not missed.
        yield f"The patch {name!r} does not exist: install its package, or lock again."


def wrong_results_left_by(lock: Lock, patches: Catalogue) -> list[str]:
    """The default patches that it has off, and that would mend wrong results on its release."""
    return [
        name
        for name, patch in patches.items()
        if patch.default
        and patch.mends_wrong_results
        and name not in lock.choice()
        and gates.decide(patch, lock.versions["torch_npu"], Request.ON).state == "active"
    ]


def way_out(path: str) -> str:
    return f"To keep your patches and lock again, run `npu-compat lock --update -o {path}`"


def enforce(path: str, patches: Catalogue) -> dict[str, Request]:
    """The lock's requests. It raises if the lock cannot be read, or the packages have drifted."""
    try:
        lock = read(path)
    except NpuCompatError as error:
        remedy = f"To lock again, run `npu-compat lock -o {path}`; or unset NPU_COMPAT_LOCK."
        raise NpuCompatError(f"{error}. {remedy}") from None
    if patches is catalogue.built_in():  # Other packages' patches are checked once they are loaded.
        lock = lock._replace(pins={name: pin for name, pin in lock.pins.items() if "." not in name})
    if drift := " ".join(differences(lock, patches)):
        remedy = f"{way_out(path)}; or unset NPU_COMPAT_LOCK."
        raise NpuCompatError(f"the installed packages differ from {path}. {drift} {remedy}")
    # The lock has decided, whatever the gates now say.
    choice = lock.choice()
    return {name: Request.FORCED if name in choice else Request.OFF for name in patches}
