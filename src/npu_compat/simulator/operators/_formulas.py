"""The parts of an operator that are written in Python.

A formula computes it, in torch's operations. Its limits say why a chip refuses a call, or give "".
Each is defined as an operator with the same name and arguments, where the door finds it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from .._gaps import not_modelled

Function = TypeVar("Function", bound=Callable[..., Any])

#: By an operator's name, such as "npu::npu_silu".
_formulas: dict[str, Callable[..., Any]] = {}
_limits: dict[str, Callable[..., Any]] = {}
#: A library takes its operators away when it is freed.
_libraries: list[torch.library.Library] = []


def _adding_to(table: dict[str, Any], operator: str) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        table[operator] = function
        return function

    return declare


def formula(operator: str) -> Callable[[Function], Function]:
    """Declare that a function computes the operator, on the releases that have it."""
    return _adding_to(_formulas, operator)


def limits(operator: str) -> Callable[[Function], Function]:
    """Declare a function that checks the operator's shapes and dtypes. It gets no values."""
    return _adding_to(_limits, operator)


def schema_of(operator: str) -> Any:
    """None if this release lacks the operator."""
    namespace, name = operator.split("::")
    packet = getattr(getattr(torch.ops, namespace), name, None)
    return packet.default._schema if packet else None


def _kernel(operator: str, function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)

    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:  # Later releases have more arguments.
            raise not_modelled(f"{operator} with {error}") from None
        return function(*args, **kwargs)

    return run


def _define(namespace: str, table: dict[str, Callable[..., Any]], returns: str | None) -> None:
    library = torch.library.Library(namespace, "DEF")
    _libraries.append(library)
    for operator, function in table.items():
        if schema := schema_of(operator):
            call, _, own_returns = str(schema).partition("::")[2].rpartition(" -> ")
            name = library.define(f"{call} -> {returns or own_returns}")
            library.impl(name, _kernel(operator, function), "CompositeExplicitAutograd")


def define() -> None:
    _define("npu_compat_formulas", _formulas, returns=None)
    _define("npu_compat_limits", _limits, returns="str")
