"""How a fault is declared, and how it is tried."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..helpers import samples, torch

if TYPE_CHECKING:
    from torch import Tensor

#: A few lines that work on a device, and give a tensor or a tuple of them. Its docstring has a
#: title, and then the cause. It uses no name but torch and torch_npu, so that it can be sent on.
Case = Callable[[str], Any]
#: Where op-plugin keeps its kernels.
KERNELS = "op-plugin:op_plugin/ops/opapi/"
DERIVATIVES = "op-plugin:op_plugin/config/derivatives.yaml"
FUNCTIONS = "op-plugin:op_plugin/config/op_plugin_functions.yaml"


class Fault:
    """A reproducer, which raises if its case gives on the NPU what it does not on the CPU."""

    #: The simulator would otherwise give the CPU's values.
    needs_kernels = True
    __name__: str

    def __init__(self, case: Case, file: str, fix: str, reading_of_cann: str, torch: str) -> None:
        functools.update_wrapper(self, case)
        self.case = case
        self.file = file
        self.fix = fix
        self.reading_of_cann = reading_of_cann
        self.oldest_torch = torch

    def __call__(self) -> None:
        samples.need_torch(self.oldest_torch)
        for actual, expected in zip(*(_as_tuple(self.case(it)) for it in ("npu", "cpu"))):
            _expect_alike(actual.detach().cpu(), expected.detach())


def fault(
    file: str, *, fix: str = "", reading_of_cann: str = "", torch: str = "2.1"
) -> Callable[[Case], Fault]:
    """Declare a case.

    `file` is upstream's, as `repository:path`, and `fix` its commit there. `reading_of_cann` says
    what the claim takes from CANN's source, if it does not rest on torch_npu's code alone. `torch`
    is the oldest version that runs the case.
    """
    return lambda case: Fault(case, file, fix, reading_of_cann, torch)


def _as_tuple(results: Any) -> tuple[Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)


def _expect_alike(actual: Tensor, expected: Tensor) -> None:
    samples.expect(actual.dtype == expected.dtype, f"gives {actual.dtype}, not {expected.dtype}")
    shapes = f"gives the shape {[*actual.shape]}, not {[*expected.shape]}"
    samples.expect(actual.shape == expected.shape, shapes)
    is_wrong = ~torch.isclose(actual, expected, rtol=1e-5, atol=1e-5)
    if is_wrong.any():
        given, right = (side[is_wrong][0].item() for side in (actual, expected))
        raise AssertionError(f"gives {given:.6g} in place of {right:.6g}")
