"""The parts of an operator that are written in Python.

A formula computes it, in torch's operations. Its limits say why a chip refuses a call, or give "".
For torch's and torch_npu's operators, each is defined as an operator with the same name and
arguments, where the door finds it.
"""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .. import warn
from ..helpers import kernels, torch
from . import _native
from ._gaps import not_modelled

if sys.version_info >= (3, 10):
    from importlib.metadata import entry_points
else:
    from importlib_metadata import entry_points

Function = TypeVar("Function", bound=Callable[..., Any])

GROUP = "npu_compat.formulas"
#: Those whose operators come in by the door.
_OWN_NAMESPACES = ("aten::", "npu::", "atb::")

#: By an overload's name, such as "npu::npu_silu".
_formulas: dict[str, Callable[..., Any]] = {}
_limits: dict[str, Callable[..., Any]] = {}
_fused_forms: dict[str, Callable[..., Any]] = {}
_are_defined = False


def formula(operator: str) -> Callable[[Function], Function]:
    """Declare that a function computes an operator on the simulator, such as "npu::npu_silu".

    It may be called before or after torch is imported, and does nothing on a real NPU.
    """
    if not isinstance(operator, str) or not re.fullmatch(r"\w+::\w+(\.\w+)?", operator):
        raise ValueError(f"{operator!r} is no name of an operator, such as 'npu::npu_silu'")
    operator = operator.removesuffix(".default")

    def declare(function: Function) -> Function:
        is_new = operator not in _formulas
        is_ours = getattr(function, "__module__", "").startswith("npu_compat.")
        if is_new or not is_ours:  # A user's takes the place of ours, whichever came first.
            _formulas[operator] = function
        if is_new and _are_defined:
            _define_formula(operator)
            _check_that_it_is_used(operator)
        return function

    return declare


def limits(operator: str) -> Callable[[Function], Function]:
    """Declare a function that checks the operator's shapes and dtypes. It gets no values."""

    def declare(function: Function) -> Function:
        _limits[operator] = function
        return function

    return declare


def fused_form(operator: str) -> Callable[[Function], Function]:
    """Declare how a composite is computed, above autograd, where a chip would fuse it."""

    def declare(function: Function) -> Function:
        _fused_forms[operator] = function
        return function

    return declare


def schema_of(operator: str) -> Any:
    """None if this release lacks the operator."""
    overload = kernels.overload_of(operator)
    return overload._schema if overload else None


_signature_of = functools.cache(inspect.signature)


def _run(table: dict[str, Any], operator: str, /, *args: Any, **kwargs: Any) -> Any:
    """torch leaves out the arguments that have their defaults."""
    try:
        _signature_of(table[operator]).bind(*args, **kwargs)
    except TypeError as error:  # Such as a scale for quantization, or one of a later release.
        raise not_modelled(f"{operator}, as it {error},") from None
    return table[operator](*args, **kwargs)


@functools.cache
def _library(namespace: str, kind: str) -> Any:
    """A library takes its operators away when it is freed."""
    return torch.library.Library(namespace, kind)


def _define_sibling(namespace: str, operator: str, kernel: Any, returns: str = "") -> None:
    if schema := schema_of(operator):
        library = _library(namespace, "DEF")
        call, _, own_returns = str(schema).partition("::")[2].rpartition(" -> ")
        library.define(f"{call} -> {returns or own_returns}")
        library.impl(operator.partition("::")[2], kernel, "CompositeExplicitAutograd")


def _define_for_another_package(operator: str, run: Callable[..., Any]) -> None:
    """The package may register its kernel later, so this one lies above every device's."""
    keys_below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        keys &= keys_below
        if keys.highestPriorityTypeId() != torch._C.DispatchKey.PrivateUse1:
            overload: Any = kernels.overload_of(operator)
            return overload.redispatch(keys, *args, **kwargs)
        _native.runtime().simulator_count_unchecked_call()
        with _native.unchecked(), kernels.plainly(), torch.no_grad():
            return run(*args, **kwargs)

    namespace, _, name = operator.partition("::")
    _library(namespace, "IMPL").impl(name, kernel, "BackendSelect", with_keyset=True)


def _define_formula(operator: str) -> None:
    def run(*args: Any, **kwargs: Any) -> Any:
        return _run(_formulas, operator, *args, **kwargs)

    if operator.startswith(_OWN_NAMESPACES):
        _define_sibling("npu_compat_formulas", operator, run)
    else:
        _define_for_another_package(operator, run)


def _check_that_it_is_used(operator: str) -> None:
    is_own = operator.startswith(_OWN_NAMESPACES) and schema_of(operator)
    if is_own and not _native.kernels().simulator_use_formula(operator.encode()):
        raise ValueError(f"{operator} takes no formula: it is a copy, a view or made of others")


def define() -> None:
    """Define those that are declared so far, and then each as it is declared."""
    global _are_defined
    for operator in _formulas:
        _define_formula(operator)
    for operator in _limits:
        check = functools.partial(_run, _limits, operator)
        _define_sibling("npu_compat_limits", operator, check, returns="str")
    for operator, function in _fused_forms.items():
        _define_sibling("npu_compat_fused_forms", operator, function)
    _are_defined = True


def load_other_packages() -> None:
    """Importing a module declares its formulas. One that is broken must not stop every job."""
    for entry in entry_points(group=GROUP):
        try:
            entry.load()
        except Exception as error:
            warn(f"the formulas in {entry.value} could not be loaded ({error!r}).")
