"""The simulator's two libraries, and what Python tells them as a process starts."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator

from ..helpers import chips, torch
from ..helpers.kernels import hidden_from_dynamo
from .report import _findings, _remedies

#: HCCL's order for them. A collective that reduces nothing has the last.
_REDUCTIONS = ("sum", "prod", "max", "min", "any")


@functools.cache
def runtime() -> ctypes.CDLL:
    """What stands in for CANN. torch_npu has loaded it."""
    return ctypes.CDLL("libascendcl.so", os.RTLD_NOLOAD)


@functools.cache
def kernels() -> ctypes.CDLL:
    return ctypes.CDLL("libsimulator_kernels.so")


def set_strict(is_strict: bool) -> None:
    runtime().simulator_set_strict(is_strict)


def runs_kernels() -> bool:
    return bool(runtime().simulator_runs_kernels())


@contextlib.contextmanager
def unchecked() -> Iterator[None]:
    """This thread's operators are steps of a formula, which a chip would not run."""
    change_depth = runtime().simulator_change_unchecked_depth
    change_depth(1)
    try:
        yield
    finally:
        change_depth(-1)


def describe_chip(chip: chips.Chip) -> None:
    add_rule = runtime().simulator_add_rule
    for function, entry in chip.operators.items():
        for argument in entry["arguments"]:
            add_rule(
                function.encode(),
                argument["name"].encode(),
                argument["position"],
                argument.get("takes", "*").encode(),
                argument.get("lacks", "").encode(),
                argument.get("most_dimensions", 0),
            )
    for function, entry in chip.collectives.items():
        for reduction, dtypes in entry["takes"].items():
            subject = "the call" if reduction == "any" else f"the reduction {reduction}"
            position = _REDUCTIONS.index(reduction)
            add_rule(function.encode(), subject.encode(), position, dtypes.encode(), b"", 0)


def _record(kind: bytes, operator: bytes, detail: bytes, calls: bytes) -> None:
    texts = operator.decode(), detail.decode(errors="replace"), calls.decode()
    if kind == b"suspect":
        _findings.record_if_wrong(*texts)
    elif kind == b"raised" or (kind == b"refused" and runtime().simulator_is_strict()):
        _findings.record("refused", *texts, raised=True)
    else:
        _findings.record(kind.decode(), *texts)


def record_unchecked(call: str, reason: str) -> None:
    runtime().simulator_count_unchecked_call()
    _findings.record(_findings.UNCHECKED, call, reason)


def record_detour(patch: str, operator: str) -> None:
    detail = f"the chip refuses it, so `{patch}` waits and copies both ways"
    kernels().simulator_record_detour(operator.encode(), detail.encode())


def _name_the_suspects() -> None:
    overloads = _remedies.suspects()
    names = [part.encode() for overload in overloads for part in overload.partition(".")[::2]]
    kernels().simulator_set_suspects((ctypes.c_char_p * len(names))(*names), len(overloads))


def _make_direct_stream(device: int) -> None:
    """To the runtime it is the default stream, so that trials reserve no memory of their own."""
    runtime().simulator_reuse_stream(ctypes.c_void_p(torch.npu.default_stream(device).npu_stream))
    stream_id = torch.npu.SyncLaunchStream(device).stream_id
    runtime().simulator_reuse_stream(None)
    kernels().simulator_set_direct_stream(device, ctypes.c_int64(stream_id))


# The C++ keeps pointers to these, so they must live as long as it does.
_RECORD = ctypes.CFUNCTYPE(None, *[ctypes.c_char_p] * 4)(_record)
_MAKE_DIRECT_STREAM = ctypes.CFUNCTYPE(None, ctypes.c_int)(_make_direct_stream)


def start_recording() -> None:
    runtime().simulator_set_recorder(_RECORD)
    atexit.register(runtime().simulator_set_recorder, None)


def enable_trials() -> None:
    """A trial needs a stream that goes round torch_npu's queue, which old releases lack."""
    if hasattr(torch.npu, "SyncLaunchStream"):
        kernels().simulator_enable_trials(_MAKE_DIRECT_STREAM)


@functools.cache
def watch_suspects() -> object:
    """Have each call recorded that a patch which is off takes for a wrong result."""
    callback = ctypes.CFUNCTYPE(None)(hidden_from_dynamo(_name_the_suspects))
    kernels().simulator_watch_suspects(callback)
    atexit.register(kernels().simulator_watch_suspects, None)
    return callback  # The cache keeps it alive.
