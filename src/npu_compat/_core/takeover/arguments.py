"""A call's arguments on their way from the dispatcher to Python, and back."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import torch

from ...conditions import Call, name_of
from .reductions import is_reduction, reduction_of

if TYPE_CHECKING:
    from torch._ops import OpOverload

_NUMBERS = (bool, int, float, complex)


class Parameters:
    """What is needed of one schema at each call, which is slow to read from it."""

    def __init__(self, operator: OpOverload) -> None:
        parameters = operator._schema.arguments
        self._defaults = {it.name: it.default_value for it in parameters}
        self._outputs = [it.name for it in parameters if it.is_out]
        self._reductions = [it.name for it in parameters if is_reduction(it)]
        self._tensor_positions = [
            position
            for position, parameter in enumerate(parameters)
            if str(parameter.type) in ("Tensor", "Optional[Tensor]") and not parameter.kwarg_only
        ]

    def call_of(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], within: Collection[str]
    ) -> Call:
        inputs = {**self._defaults, **dict(zip(self._defaults, args)), **kwargs}
        outputs = {name: inputs.pop(name) for name in self._outputs}
        for name in self._reductions:
            inputs[name] = reduction_of(inputs[name])
        default_dtype = name_of(torch.get_default_dtype())
        modes = torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()
        return Call(inputs, outputs, within, default_dtype, *modes)

    def with_tensors(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """torch gives Python the 2 of `x * 2` as a number, and takes it back only as a tensor."""
        for position in self._tensor_positions:
            if position < len(args) and type(args[position]) in _NUMBERS:
                args = (*args[:position], _wrapped(args[position]), *args[position + 1 :])
        return args


parameters_of = functools.cache(Parameters)


def _wrapped(number: complex) -> torch.Tensor:
    """The tensor that torch itself makes of a number: it is whole, and widens no result.

    Python can get hold of one only as what a product has saved for its gradient.
    """
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():  # noqa: SIM117
        # To leave inference mode also turns autograd on, which a kernel runs below.
        with torch._C._DisableFuncTorch(), torch.inference_mode(False):
            factor = torch.ones((), dtype=torch.float64, device="cpu", requires_grad=True)
            wrapped: torch.Tensor = torch.mul(factor, number).grad_fn._saved_other
    return wrapped
