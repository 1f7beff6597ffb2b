"""The versions of the driver and the toolkit, and whether they can share memory."""

from __future__ import annotations

import functools
import re

from .modules import torch_npu

# torch_npu does not check these. On older ones it is the receiver that fails, or reads zeros.
_OLDEST_WITH_IPC = {"DRIVER": ("driver", (25, 3)), "CANN": ("CANN toolkit", (8, 3))}


@functools.cache
def has_ipc() -> bool:
    """Whether this release of torch_npu has it."""
    return hasattr(torch_npu._C, "_share_npu_")


def version_of(component: str) -> str:
    """Without the driver's install file, as in containers, torch_npu gives uninitialised bytes."""
    try:
        version = str(torch_npu._C._get_cann_version(component))
    except (AttributeError, UnicodeDecodeError):
        return ""
    return version if re.fullmatch(r"[Vv]?\d+\.\d+[ -~]*", version) else ""


def too_old_for_ipc() -> str | None:
    """A version that cannot be read is no reason to give up on IPC."""
    for component, (name, oldest) in _OLDEST_WITH_IPC.items():
        version = version_of(component)
        if version and tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
            return f"the {name} is {version}, and IPC needs {oldest[0]}.{oldest[1]} or later"
    return None
