"""The variables of a simulated process: its own settings, and none of an installed CANN's."""

from __future__ import annotations

import os
import re
from pathlib import Path

from .._core.errors import NpuCompatError
from ..plugin import setting

PREFIX = "NPU_COMPAT_SIM_"
_VERSION = r"\d+\.\d+[\w.-]*|UNREADABLE", "a version such as 25.3.RC1, or `unreadable`"
#: The runtime reads these, with no regard to case, spaces or quotes.
_FORMS = {
    "DEVICES": (r"0*([1-9]|1[0-6])", "a number from 1 to 16"),
    "CHIP": (r"910B|910A|310P", "910B, 910A or 310P"),
    "MEMORY": (r"\d+(\.\d+)?([KMGT]I?)?B?", "a size such as 512MiB or 32G"),
    "DRIVER": _VERSION,
    "CANN": _VERSION,
    "NO_IPC": (r"0|1|TRUE|FALSE|YES|NO|ON|OFF", "1 or 0"),
}
_CANN_FOLDER = re.compile(r"(ASCEND|ATB|ASDOPS)_\w*(HOME|OPP|AICPU)\w*|TOOLCHAIN_HOME")
_CANN_LIBRARIES = ("libascendcl.so", "libascend_hal.so", "libdcmi.so")


def check() -> None:
    for name, (pattern, expected) in _FORMS.items():
        value = setting(PREFIX + name)
        if value and not re.fullmatch(pattern, value.upper().replace(" ", "")):
            raise NpuCompatError(f"{PREFIX}{name} is {value!r}, and must be {expected}")


def without_cann() -> dict[str, str]:
    """This process's variables, less what CANN's set_env.sh put there."""
    variables = dict(os.environ)
    homes = [variables.pop(name) for name in os.environ if _CANN_FOLDER.fullmatch(name)]
    folders = [Path(it).resolve() for home in homes for it in home.split(os.pathsep) if it]

    def is_of_cann(entry: str) -> bool:
        inside = any(map(Path(entry).resolve().is_relative_to, folders))
        return inside or any(os.path.exists(os.path.join(entry, it)) for it in _CANN_LIBRARIES)

    for name in {"LD_LIBRARY_PATH", "PYTHONPATH"} & variables.keys():
        entries = variables[name].split(os.pathsep)
        variables[name] = os.pathsep.join(it for it in entries if not is_of_cann(it))
    return variables
