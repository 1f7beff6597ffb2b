"""Pin the installed releases and a set of patches in a lock file."""

from __future__ import annotations

import argparse

from .. import _lock, _settings
from .._errors import Problem
from ._common import patch_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: as NPU_COMPAT says")
    parser.add_argument("-o", "--output", default=_lock.DEFAULT_PATH, metavar="FILE")


def run(arguments: argparse.Namespace) -> int:
    settings = _settings.unpinned(patch_names(arguments.names) if arguments.names else None)
    if settings.complaints:
        raise Problem(" ".join(settings.complaints))
    lock = _lock.make(settings.wishes)
    _lock.write(lock, arguments.output)
    active = ", ".join(name for name, pin in lock.pins.items() if pin.state == "active")
    print(f"{arguments.output} pins torch_npu {lock.versions['torch_npu']}: {active or 'no patch'}")
    for name in settings.wishes:
        if lock.pins[name].state != "active":
            print(f"{name} is {lock.pins[name].state}, and stays off.")
    return 0
