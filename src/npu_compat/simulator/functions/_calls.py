"""One call of an aclnn function: its formula is computed, and the results are written."""

from __future__ import annotations

import functools
import re
from typing import Any

import torch
from torch import Tensor

from ... import first_line
from ...helpers import kernels
from . import _registry
from ._dtypes import all_widened

_LACKS_THE_DTYPE = re.compile("not implemented for|dtype|scalar type|Long|int64", re.IGNORECASE)
#: Their results' shapes depend on values. torch_npu gives room, and then asks for the shapes.
_RESHAPES = re.compile("aclnn(Nonzero|MaskedSelect|Unique)")

_every_function = functools.cache(_registry.every_function)


class Refusal(Exception):
    """Raised by a formula for a call that CANN's function refuses."""


def _results_of(function: _registry.Function, inputs: list[Any], has_results: bool) -> Any:
    """The chip's data has accepted the dtypes, so one that the CPU lacks is widened."""
    try:
        return function.formula(*inputs)
    except RuntimeError as error:
        if not has_results or not _LACKS_THE_DTYPE.search(str(error)):
            raise
    return function.formula(*all_widened(inputs))


def _write(name: str, out: Any, result: Any) -> None:
    if out is None or result is None:
        return
    if isinstance(out, list):
        for member, own_result in zip(out, result):
            _write(name, member, own_result)
    elif out.shape == result.shape:
        out.copy_(result)
    elif _RESHAPES.match(name) and out.numel() >= result.numel():
        out.as_strided_(result.shape, torch.empty_like(result.contiguous()).stride()).copy_(result)
    elif out.numel() == result.numel():
        out.copy_(result.reshape(out.shape))
    else:
        raise Refusal(f"out has the shape {[*out.shape]}, and should have {[*result.shape]}")


def _compute(name: str, arguments: list[Any]) -> None:
    function = _every_function()[name]
    inputs = arguments[: function.inputs]
    outs: list[Tensor] = arguments[:1] if function.is_in_place else arguments[function.inputs :]
    if (place := function.letters.find(_registry.DTYPE)) >= 0 and inputs[place]:
        inputs[place] = getattr(torch, inputs[place])
    results = _results_of(function, inputs, bool(outs))
    if len(outs) == 1:
        _write(name, outs[0], results)
    elif outs:
        _write(name, outs, results)


def _answer(name: str, arguments: list[Any]) -> tuple[str, str]:
    """Why CANN refuses the call, and why there are no values for it."""
    try:
        with torch._C.DisableTorchFunction():
            _compute(name, arguments)
    except Refusal as refusal:
        return f"{name}: {refusal}", ""
    except (RuntimeError, IndexError, ValueError) as error:  # The CPU's operator will say which.
        return "", f"the formula of {name} does not take the call: {first_line(error)}"
    return "", ""


@functools.cache
def define() -> torch.library.Library:
    """The C++ comes in by an operator. It lasts as long as the library does."""
    library = torch.library.Library("npu_compat_functions", "DEF")
    library.define("compute(str name, Any[] arguments) -> (str, str)")
    library.impl("compute", kernels.hidden_from_dynamo(_answer), "CompositeExplicitAutograd")
    return library
