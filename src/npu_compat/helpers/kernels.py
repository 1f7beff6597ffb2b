"""What a `Kernel` edit needs to know of operators, and to stand in for their kernels."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .._core import listeners
from .._core.takeover.dispatch import (
    has_kernel,
    has_torch_npus_derivative,
    has_torch_npus_kernel,
    hidden_from_dynamo,
    is_composed,
    lacks_a_derivative,
    overload_of,
    run_stock,
)
from ..conditions import Call
from ..plugin import Function
from ._modules import torch, torch_npu
from .storages import is_private

if TYPE_CHECKING:
    from torch._ops import OpOverload

__all__ = [
    "as_composed",
    "attention_by_the_formula",
    "by_formula",
    "by_name",
    "call_of",
    "factor_of",
    "has_kernel",
    "has_torch_npus_derivative",
    "has_torch_npus_kernel",
    "hidden_from_dynamo",
    "is_composed",
    "lacks_a_derivative",
    "map_tensors",
    "note_detour",
    "note_unchecked",
    "overload_of",
    "plainly",
    "reduction_of",
    "run_stock",
    "tensors_in",
    "uses_jit_kernels",
    "with_stocks_derivative",
    "with_tensors",
    "write",
]

_COMPOSITE = "CompositeImplicitAutograd"


def with_tensors(operator: OpOverload, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments, with torch's own tensor for each number that stands for a tensor."""
    from .._core.takeover import arguments

    return arguments.parameters_of(operator).with_tensors(args)


def reduction_of(reduce_op: object) -> str:
    """The name of the reduction that a collective's kernel is given, such as "sum"."""
    from .._core.takeover import reductions

    return reductions.reduction_of(reduce_op)


def factor_of(reduce_op: object) -> float | torch.Tensor:
    """What a "premul_sum" multiplies by."""
    from .._core.takeover import reductions

    return reductions.factor_of(reduce_op)


def call_of(operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """The call that a wrapper has been given, for `Condition.holds`."""
    from .._core.takeover import points

    return points.call_of(operator, args, kwargs)


def note_detour(patch: str, operator: str) -> None:
    """Say that a call is about to go through the CPU, so that a simulator's report lists it."""
    for listener in listeners.of_detours:
        listener(patch, operator)


def note_unchecked(call: str, reason: str) -> None:
    """Say that a call has run in a way that it may not on a chip, so that a report counts it."""
    for listener in listeners.of_unchecked:
        listener(call, reason)


def listen(
    on_a_takeover: Callable[[], object],
    on_a_detour: Callable[[str, str], object],
    on_unchecked: Callable[[str, str], object],
) -> None:
    """For a simulator, which hears of each kernel that changes hands and of the two notes above."""
    listeners.of_kernels.append(on_a_takeover)
    listeners.of_detours.append(on_a_detour)
    listeners.of_unchecked.append(on_unchecked)


def uses_jit_kernels(*arguments: object) -> bool:
    """Whether torch_npu would give these its `aclop` kernels, which often work in float32.

    It does so in JIT mode, and for an operand in a private format.
    """
    # torch_npu's own query misses a change to JIT mode on a chip that starts outside it.
    option = getattr(torch_npu._C, "_npu_getOption", lambda _: None)("jitCompile")
    if option == b"enable" or not torch_npu._C._npu_is_jit_compile_false():
        return True
    return any(tensor.is_npu and is_private(tensor) for tensor in tensors_in(arguments))


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """Those in an argument or a result, or in a list or tuple of them."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, (list, tuple)):
        items = [map_tensors(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def by_name(operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that a call gives, by the names in the operator's schema."""
    names = [parameter.name for parameter in operator._schema.arguments]
    return {**dict(zip(names, args)), **kwargs}


@contextlib.contextmanager
def plainly() -> Iterator[None]:
    """Keep autocast and `__torch_function__` from the steps of a kernel. They saw the call."""
    with torch._C._DisableAutocast(), torch._C.DisableTorchFunction():
        yield


def as_composed(operator: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    """Run an operator as stock torch composes it of others, or give NotImplemented."""
    if not has_kernel(operator.name(), _COMPOSITE):
        return NotImplemented
    return run_stock(operator, _COMPOSITE, *args, **kwargs)


def with_stocks_derivative(operator: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    """Run an operator, from above autograd, so that its derivative is stock torch's."""
    key = _COMPOSITE if has_kernel(operator.name(), _COMPOSITE) else "Autograd"
    return run_stock(operator, key, *args, **kwargs)


def attention_by_the_formula(
    query: Any, key: Any, value: Any, mask: Any = None, *rest: Any, **options: Any
) -> torch.Tensor:
    """It takes the arguments of `scaled_dot_product_attention`."""
    if mask is not None and mask.dtype == torch.bool:  # The formula would add it as it is.
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -torch.inf)
    formula = torch.ops.aten._scaled_dot_product_attention_math
    return formula(query, key, value, mask, *rest, **options)[0]


def write(target: torch.Tensor, result: torch.Tensor, is_out: bool) -> torch.Tensor:
    """Store a result in place or in an `out=` argument, by the rules of stock torch."""
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"a {result.dtype} result can't be cast to {target.dtype}")
    if target.shape != result.shape:
        if not is_out:
            raise RuntimeError(f"a result of shape {result.shape} does not fit {target.shape}")
        target.resize_(result.shape)
    return target.copy_(result)


def _inputs_of(operator: OpOverload) -> list[str]:
    parameters = operator._schema.arguments
    return [str(parameter.type) for parameter in parameters if not parameter.is_out]


@functools.cache
def _functional_of(operator: OpOverload) -> Any:
    """The overload that returns what this one writes in place or to `out=`, or None."""
    if not operator._schema.is_mutable:
        return operator
    name = operator._schema.name.partition("::")[2].removesuffix("_")
    packet = getattr(getattr(torch.ops, operator.namespace), name, None)
    for overload in packet.overloads() if packet else ():
        other = getattr(packet, overload)
        if not other._schema.is_mutable and _inputs_of(other) == _inputs_of(operator):
            return other
    return None


def by_formula(
    formula: Function, operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Serve any overload, in place or with `out=`, by a formula that returns new tensors.

    The formula gets the overload that does so too, and then the other arguments. If it gives
    NotImplemented, so does this.
    """
    functional = _functional_of(operator)
    if functional is None:
        return NotImplemented
    outs = [parameter.name for parameter in operator._schema.arguments if parameter.is_out]
    options = {name: value for name, value in kwargs.items() if name not in outs}
    results = formula(functional, *args, **options)
    if results is NotImplemented or functional is operator:
        return results
    if not outs:
        return write(args[0], results, is_out=False)
    if len(outs) == 1:
        return write(kwargs[outs[0]], results, is_out=True)
    return tuple(write(kwargs[name], result, is_out=True) for name, result in zip(outs, results))
