"""`CUDA_VISIBLE_DEVICES` chooses the NPUs, whether it is set before the program starts or by it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from npu_compat import Edit, Function, Wrap, setting, warn
from npu_compat.helpers import is_started, torch_npu

_CUDA = "CUDA_VISIBLE_DEVICES"
_ASCEND = "ASCEND_RT_VISIBLE_DEVICES"
#: What this patch has put in Ascend's variable and, after "<", what the user had there. A child
#: that is given other devices can so tell its parent's choice from the user's own.
_OURS = "NPU_COMPAT_VISIBLE_DEVICES"


def _numbers_in(variable: str) -> list[int]:
    """As CUDA reads them: the list ends at the first word that is no device's number."""
    numbers = []
    for word in filter(None, map(str.strip, setting(variable).split(","))):
        if not word.isdecimal():
            if not word.startswith("-"):
                warn(f"{variable} has {word!r}, which is no NPU's number, so its list ends there.")
            break
        numbers.append(int(word))
    return numbers


def _restore_the_users_choice() -> None:
    if _OURS not in os.environ:
        return
    ours, had_one, theirs = os.environ.pop(_OURS).partition("<")
    if os.environ.get(_ASCEND) == ours:
        del os.environ[_ASCEND]
        if had_one:
            os.environ[_ASCEND] = theirs


def _follow() -> None:
    _restore_the_users_choice()
    if _CUDA not in os.environ:
        return
    wanted, theirs = _numbers_in(_CUDA), os.environ.get(_ASCEND)
    if theirs is not None and not wanted:
        return  # Ray so hides the GPUs from a worker that it has given NPUs.
    if theirs is not None and not set(wanted) <= set(_numbers_in(_ASCEND)):
        warn(f"{_CUDA}={setting(_CUDA)} is ignored, as {_ASCEND}={theirs} lacks those devices.")
        return
    chosen = sorted(set(wanted))
    os.environ[_ASCEND] = ours = ",".join(map(str, chosen))
    os.environ[_OURS] = ours if theirs is None else f"{ours}<{theirs}"
    if chosen != wanted:
        warn(f"{_CUDA}={setting(_CUDA)} is taken as {ours}, since CANN needs rising numbers.")


@contextlib.contextmanager
def from_the_start() -> Iterator[None]:
    """Some releases count the devices as they are imported."""
    _follow()
    yield


def _follow_unless_started() -> None:
    if is_started():
        return
    before = os.environ.get(_ASCEND)
    _follow()
    # Older releases count through CANN, which reads the variable only that once.
    counts = getattr(torch_npu.npu.device_count, "cache_info", None)
    if counts and counts().currsize and os.environ.get(_ASCEND) != before:
        warn(f"this torch_npu has counted its devices, so set {_CUDA} before `import torch`.")


def _change_variable(original: Function, variables: Any, name: str, *value: str) -> None:
    original(variables, name, *value)
    if name == _CUDA and variables is os.environ:
        _follow_unless_started()


def edits() -> Iterator[Edit]:
    if _OURS not in os.environ:
        _follow_unless_started()
    for method in "__setitem__", "__delitem__":
        yield Wrap(f"os:_Environ.{method}", _change_variable)
