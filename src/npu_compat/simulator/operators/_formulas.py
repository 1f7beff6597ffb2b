"""A formula computes an operator in torch's operations, which give it its gradient too."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Formula = TypeVar("Formula", bound=Callable[..., Any])

#: By an operator's name, such as "npu::npu_silu".
_declared: dict[str, Callable[..., Any]] = {}
#: A library takes its kernels away when it is freed.
_libraries: list[torch.library.Library] = []


def formula(operator: str) -> Callable[[Formula], Formula]:
    """Declare that a function computes the operator, on the releases that have it."""

    def declare(function: Formula) -> Formula:
        _declared[operator] = function
        return function

    return declare


def _kernel(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)

    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:  # Later releases have more arguments.
            raise NotImplementedError(f"{name} is not modelled with {error}") from None
        return function(*args, **kwargs)

    return run


def install() -> None:
    for operator, function in _declared.items():
        namespace, name = operator.split("::")
        if not hasattr(getattr(torch.ops, namespace), name):
            continue
        library = torch.library.Library(namespace, "IMPL")
        _libraries.append(library)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns that a kernel is replaced.
            for key in "PrivateUse1", "AutogradPrivateUse1":
                library.impl(name, _kernel(name, function), key)
