"""Write a lock file that pins torch, torch_npu and a set of patches, for NPU_COMPAT_LOCK."""

from __future__ import annotations

import argparse

from .._core import catalogue, lock, settings
from .._core.errors import NpuCompatError
from .._core.gates import Request
from ._common import patch_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="the patches to pin; default: those that NPU_COMPAT turns on, or the default set",
    )
    parser.add_argument(
        "-o", "--output", default=lock.DEFAULT_PATH, metavar="FILE", help="default: %(default)s"
    )
    parser.add_argument(
        "--update",
        action="store_true",
        help="keep the patches that FILE has on, and pin them to the versions installed now",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.update:
        if arguments.names:
            raise NpuCompatError("--update keeps the lock's patches; name its file with -o")
        return _update(arguments.output)
    patches = catalogue.everything()
    names = patch_names(arguments.names) if arguments.names else None
    chosen = settings.unlocked(patches, names)
    if chosen.complaints:
        raise NpuCompatError(" ".join(chosen.complaints))
    new = _write(chosen.requests, arguments.output)
    for name, request in chosen.requests.items():
        if request and new.pins[name].state != "active":
            print(f"{name} is {new.pins[name].state}, and stays off.")
    return 0


def _write(requests: dict[str, Request], path: str) -> lock.Lock:
    new = lock.make(requests, catalogue.everything())
    lock.write(new, path)
    active = ", ".join(new.choice()) or "no patch"
    print(f"{path} pins torch_npu {new.versions['torch_npu']}: {active}")
    return new


def _update(path: str) -> int:
    old = lock.read(path)
    patches = catalogue.everything()
    if missing := ", ".join(name for name in old.choice() if name not in patches):
        raise NpuCompatError(f"{path} has {missing} on, which is not installed; it is unchanged")
    pins = lock.make(old.choice(), patches).pins
    if untested := ", ".join(name for name in old.choice() if pins[name].state == "untested"):
        raise NpuCompatError(
            f"nothing is known of {untested} on this torch_npu, so {path} is unchanged: upgrade "
            "npu-compat, or name the patches to `npu-compat lock` with NPU_COMPAT_FORCE=1"
        )
    new = _write(old.choice(), path)
    before, after = _facts(old), _facts(new)
    changes = [name for name in after if before.get(name) != after[name]]
    for name in changes:
        print(f"{name}: {before.get(name, 'not listed')} -> {after[name]}")
    if not changes:
        print("Nothing changed.")
    return 0


def _facts(pinned: lock.Lock) -> dict[str, str]:
    """By the name of each package and patch, what the lock says of it."""
    facts = dict(pinned.versions)
    for name, pin in pinned.pins.items():
        revision = f", revision {pin.revision}" if pin.revision != 1 else ""
        facts.update(pin.packages)
        facts[name] = pin.state + revision
    return facts
