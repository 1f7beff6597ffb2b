"""The variables of a simulated process: its own settings, and none of an installed CANN's."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path
from typing import NamedTuple

from .. import NpuCompatError, setting
from ..helpers import chips

PREFIX = "NPU_COMPAT_SIM_"


class _Form(NamedTuple):
    pattern: str
    description: str


_CHIPS = chips.names()
_VERSION = _Form(r"\d+\.\d+[\w.-]*|UNREADABLE", "a version such as 25.3.RC1, or `unreadable`")
_SWITCH = _Form(r"0|1|TRUE|FALSE|YES|NO|ON|OFF", "1 or 0")
#: These are read with no regard to case, spaces or quotes.
_FORMS = {
    "DEVICES": _Form(r"0*([1-9]|1[0-6])", "a number from 1 to 16"),
    "CHIP": _Form("|".join(_CHIPS), f"{', '.join(_CHIPS[:-1])} or {_CHIPS[-1]}"),
    "MEMORY": _Form(r"\d+(\.\d+)?([KMGT]I?)?B?", "a size such as 512MiB or 32G"),
    "DRIVER": _VERSION,
    "CANN": _VERSION,
    "NO_IPC": _SWITCH,
    "STRICT": _SWITCH,
    "KERNELS": _SWITCH,
}
#: The variables with which CANN's set_env.sh names its folders.
_CANN_VARIABLE = re.compile(r"(ASCEND|ATB|ASDOPS)_\w*(HOME|OPP|AICPU)\w*|TOOLCHAIN_HOME")
_CANN_LIBRARIES = ("libascendcl.so", "libascend_hal.so", "libdcmi.so")


def _read(name: str) -> str:
    return setting(PREFIX + name).upper().replace(" ", "")


def _is_on(name: str) -> bool:
    return _read(name) in ("1", "TRUE", "YES", "ON")


def is_strict() -> bool:
    return _is_on("STRICT")


def runs_kernels() -> bool:
    return _is_on("KERNELS")


def cann_version() -> str:
    """As the runtime gives it, in native/runtime/device.cpp."""
    return _read("CANN") or "8.3.RC1"


@functools.cache
def chip() -> chips.Chip:
    return chips.read(_read("CHIP") or "910B")


def check() -> None:
    for name, form in _FORMS.items():
        if _read(name) and not re.fullmatch(form.pattern, _read(name)):
            value = setting(PREFIX + name)
            raise NpuCompatError(f"{PREFIX}{name} is {value!r}, and must be {form.description}")


def without_cann() -> dict[str, str]:
    """This process's variables, less what CANN's set_env.sh put there."""
    variables = dict(os.environ)
    cann_folders = []
    for name in filter(_CANN_VARIABLE.fullmatch, os.environ):
        entries = variables.pop(name).split(os.pathsep)
        cann_folders += [Path(entry).resolve() for entry in entries if entry]

    def is_of_cann(entry: str) -> bool:
        if any(Path(entry).resolve().is_relative_to(folder) for folder in cann_folders):
            return True
        return any(os.path.exists(os.path.join(entry, library)) for library in _CANN_LIBRARIES)

    for name in "LD_LIBRARY_PATH", "PYTHONPATH", "PATH":
        if name in variables:
            entries = variables[name].split(os.pathsep)
            variables[name] = os.pathsep.join(entry for entry in entries if not is_of_cann(entry))
    return variables
