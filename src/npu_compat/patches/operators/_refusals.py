"""Takes over each operator that the chip's data limits, and mends the calls that it refuses."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from npu_compat import Function, Kernel, record_use
from npu_compat.helpers import chips, kernels, torch

from . import _dimensions, _host, _limits
from ._routes import ROUTES


def mend(operator: Any, original: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of the first way that suits the call. The CPU is the last, as it is slow."""
    record_use("operators")
    with kernels.plainly():
        args = kernels.with_tensors(operator, args)
        result = _on_the_device(operator, args, kwargs)
        if result is NotImplemented:
            result = _host.through_the_cpu(operator, args, kwargs)
    return original(*args, **kwargs) if result is NotImplemented else result


def _on_the_device(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    composed = kernels.as_composed(operator, *args, **kwargs)
    if composed is not NotImplemented:
        return composed
    routes = ROUTES.get(operator._schema.name.removesuffix("_"), [])
    if any(map(_dimensions.are_too_many, kernels.tensors_in(args))):
        routes = [_dimensions.with_fewer, *routes]
    for formula in routes:
        result = kernels.by_formula(formula, operator, args, kwargs)
        if result is not NotImplemented:
            return result
    return NotImplemented


def mending(operator: Any, needs_mending: _limits.Test) -> Function:
    def wrapper(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if needs_mending(args, kwargs):
            return mend(operator, original, args, kwargs)
        return original(*args, **kwargs)

    return wrapper


def _is_whole(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return not (args[0].is_floating_point() or args[0].is_complex())


def _is_complex(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return any(operand.is_complex() for operand in kernels.tensors_in(args))


def _is_complex_before_2_10(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return bool(args[0].is_complex() and torch.__version__ < "2.10")


def _names_a_device_or_another_dtype(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return kwargs.get("device") is not None or kwargs.get("dtype") not in (None, args[0].dtype)


def _has_an_empty_operand(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return not (args[1].numel() and args[2].numel())


#: Calls that CANN would take, and that torch_npu's own kernel gets wrong on some release.
_MISTAKES: dict[str, _limits.Test] = {
    "aten::abs": _is_complex_before_2_10,
    "aten::fft_fftshift": _is_complex,
    "aten::fft_ifftshift": _is_complex,
    "aten::l1_loss": _is_complex,
    "aten::logit": _is_whole,
    "aten::logit.out": _is_whole,
    "aten::matmul_backward": _has_an_empty_operand,
    "aten::ones_like": _names_a_device_or_another_dtype,
}


def _either(first: _limits.Test, second: _limits.Test) -> _limits.Test:
    return lambda args, kwargs: first(args, kwargs) or second(args, kwargs)


@functools.cache
def _tests() -> dict[str, _limits.Test]:
    """For each overload that torch_npu has a kernel for here, which of its calls to mend."""
    tests = {}
    for target, limits in _limits.by_operator().items():
        if operator := kernels.overload_of(target):
            tests[target] = _limits.test_for(operator, limits)
    for target, test in _MISTAKES.items():
        tests[target] = _either(tests[target], test) if target in tests else test
    return {target: test for target, test in tests.items() if _has_a_kernel(target)}


@functools.cache
def _tests_of_dimensions() -> dict[str, _limits.Test]:
    """The same, for those that are refused only for their dimensions."""
    served = chips.read(_limits.CHIP).served("serves_for_dimensions")
    limits = _limits.Limits(frozenset(), _dimensions.most())
    return {
        target: _limits.test_for(kernels.overload_of(target), limits)
        for targets in served.values()
        for target in targets
        if _has_a_kernel(target)
    }


def _has_a_kernel(target: str) -> bool:
    is_private = target.startswith("npu::")
    return bool(kernels.overload_of(target)) and (
        is_private or kernels.has_torch_npus_kernel(target)
    )


def edits() -> Iterator[Kernel]:
    for target, test in _tests().items():
        yield Kernel(target, mending(kernels.overload_of(target), test))
    for target, test in _tests_of_dimensions().items():
        wrapper = mending(kernels.overload_of(target), test)
        yield Kernel(target, wrapper, after=_dimensions.HAVE_BEEN_MET)
