"""What becomes of one piece of work on the NPU, against the CPU."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import compare
import torch

from npu_compat._verify import isolate
from npu_compat.patches.operators import _host
from npu_compat.simulator.report import _findings

RIGHT, WRONG, REFUSED, RAISES = "right", "wrong", "refused", "raises"


class Case(NamedTuple):
    variant: str
    dtype: torch.dtype
    #: Given a device, it gives the results and the gradients, on the CPU.
    work: Callable
    #: Given what the NPU and the CPU gave, it asserts that they are alike.
    check: Callable
    #: Says which case it is.
    describe: Callable


class Fate(NamedTuple):
    #: `REFUSED` is by the chip's data, and `RAISES` any other error.
    verdict: str
    detail: str = ""
    #: Why a call took the CPU's result, in place of that of torch_npu's kernel, or "".
    unchecked: str = ""
    #: Who sent a call through the CPU: "patch", "torch_npu" or "".
    through_the_cpu: str = ""


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def case_of(name, variant, way, operator, sample, dtype):
    """One of torch's samples, run in one way."""
    return Case(
        variant,
        dtype,
        lambda device: way(operator, sample, device),
        lambda actual, expected: compare.assert_alike(name, sample, actual, expected, dtype),
        sample.summary,
    )


@contextlib.contextmanager
def recording():
    """By their kind, the reasons for what the simulator records."""
    reasons = {}

    def record(kind, operator, detail, calls, raised=False):
        reasons.setdefault(kind, f"{operator}: {detail}")

    with mock.patch.object(_findings, "record", record):
        yield reasons


def judge(case, expected):
    try:
        actual = case.work("npu")
        torch.npu.synchronize()
    except Exception as error:
        with contextlib.suppress(RuntimeError):  # A failure in the queue is this case's too.
            torch.npu.synchronize()
        is_refused = "as the chip would" in str(error) and "should have" not in str(error)
        return REFUSED if is_refused else RAISES, isolate.in_one_line(error)
    if compare.has_no_slope(expected):
        actual, expected = actual[:1], expected[:1]
    try:
        case.check(actual, expected)
    except (AssertionError, TypeError, ValueError) as error:
        return WRONG, " ".join(str(error).split())[:300]
    return RIGHT, ""


def fate_of(case):
    """None if the CPU has no result."""
    try:
        expected = case.work("cpu")
    except Exception:
        return None
    _host._warned.clear()
    with recording() as reasons:
        verdict, detail = judge(case, expected)
    if verdict == RAISES:
        detail = reasons.get("refused", detail)[:200]
    sender = "patch" if _host._warned else "torch_npu" if "cpu-fallback" in reasons else ""
    return Fate(verdict, detail, reasons.get("unchecked", ""), sender)
