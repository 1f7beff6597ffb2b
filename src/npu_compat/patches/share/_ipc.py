"""Whether a tensor's memory can be mapped by another process."""

from __future__ import annotations

import functools
import re
from typing import Any

from .._storages import is_private
from .._torch import torch_npu

# torch_npu does not check these. On older ones it is the receiver that fails, or reads zeros.
# A version that cannot be read, as in some containers, is no reason to give up on IPC.
_OLDEST = {"DRIVER": ("driver", (25, 3)), "CANN": ("CANN toolkit", (8, 3))}


def is_in_release() -> bool:
    return hasattr(torch_npu._C, "_share_npu_")


@functools.cache
def obstacle_in_machine() -> str | None:
    if not is_in_release():
        return f"torch_npu {torch_npu.__version__} has no IPC"
    for component, (name, oldest) in _OLDEST.items():
        version = torch_npu._C._get_cann_version(component)
        numbers = re.match(r"\D*(\d+)\.(\d+)", version)
        if numbers and tuple(map(int, numbers.groups())) < oldest:
            return f"the {name} is {version}, and IPC needs {oldest[0]}.{oldest[1]} or later"
    return None


def obstacle(tensor: Any) -> str | None:
    if reason := obstacle_in_machine():
        return reason
    if is_private(tensor):
        return "the tensor is in a private format, such as FRACTAL_NZ"
    if tensor.is_conj() or tensor.is_neg():
        return "the tensor is a lazily conjugated or negated view"
    return None
