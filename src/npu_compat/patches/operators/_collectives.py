"""Reductions over ranks that HCCL or torch_npu refuses. None waits with Python's lock held."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from npu_compat import conditions
from npu_compat.conditions import FIRST, INTEGERS, NEVER, Condition, OneOf, Operand, any_of
from npu_compat.helpers import chips, kernels, torch
from npu_compat.helpers.mends import REFUSED, WRONG, ByChip, Table

from . import _coalescing, _reproducers

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload
    from torch.distributed import ProcessGroup

TABLE = Table()
#: By an operator, the functions of HCCL's that it may call. The second is for uneven parts.
_FUNCTIONS = {
    "c10d::allreduce_": ["HcclAllReduce"],
    "c10d::allreduce_coalesced_": ["HcclAllReduce"],
    "c10d::reduce_": ["HcclReduce"],
    "c10d::reduce_scatter_": ["HcclReduceScatter", "HcclReduceScatterV"],
    "c10d::_reduce_scatter_base_": ["HcclReduceScatter"],
    "c10d::reduce_scatter_tensor_coalesced_": ["HcclReduceScatter"],
}
#: By torch's name for a reduction: the chip data's name for it, and the operator that does it.
_REDUCTIONS = {
    "sum": ("sum", "add"),
    "avg": ("sum", "add"),
    "product": ("prod", "mul"),
    "min": ("min", "minimum"),
    "max": ("max", "maximum"),
    "band": ("and", "bitwise_and"),
    "bor": ("or", "bitwise_or"),
    "bxor": ("xor", "bitwise_xor"),
}
#: The names that the operators have for what a rank gives, where that is not what it gets.
_INPUTS = ("input_tensors", "input_tensor", "inputs")


def _lacked_by(chip: chips.Chip, function: str, reduction: str) -> list[str]:
    if function not in chip.collectives:
        return []
    name, _ = _REDUCTIONS[reduction]
    takes = chip.collectives[function]["takes"].get(name, "").split()
    cast_by_torch_npu = {"bool": "int32", "uint8": "int32"}
    dtypes = conditions.DTYPES
    return [it for it in dtypes if chips.cann_name_of(cast_by_torch_npu.get(it, it)) not in takes]


def _is_refused(overload: str, chip: chips.Chip) -> Condition:
    def for_one(function: str, reduction: str) -> Condition:
        lacked = " ".join(_lacked_by(chip, function, reduction))
        return OneOf("reduce_op", (reduction,)) & Operand(FIRST, lacked) if lacked else NEVER

    return any_of(*(for_one(it, name) for it in _FUNCTIONS[overload] for name in _REDUCTIONS))


def _hccl_group_of(call: dict[str, Any]) -> ProcessGroup | None:
    group = torch.distributed.ProcessGroup.unbox(call["process_group"])
    return group if group._get_backend(torch.device("npu")).name() == "hccl" else None


def _gets_the_result(group: ProcessGroup, call: dict[str, Any]) -> bool:
    return bool(call.get("root_rank", group.rank()) == group.rank())


def _finished(operator: OpOverload, outputs: Any) -> Any:
    """What the operator returns. Its `Work` makes a waiting stream follow the one that wrote."""
    results = list(kernels.tensors_in(outputs))
    future: Any = torch.futures.Future(devices=[results[0].device])
    future.set_result(results)
    work = torch._C._distributed_c10d._create_work_from_future(future).boxed()
    return work if len(operator._schema.returns) == 1 else (outputs, work)


def _as_a_sum(operator: OpOverload, call: dict[str, Any]) -> Any:
    return operator(**{**call, "reduce_op": torch.classes.c10d.ReduceOp()})


def _averaged(total: Tensor, count: int) -> Tensor:
    """Integers are rounded towards zero, as NCCL rounds them."""
    if total.is_floating_point():
        return total / count
    if kernels.uses_jit_kernels(total):  # Those would divide in float32.
        return total.cpu().div(count, rounding_mode="trunc")
    wide = total.long()
    return torch.where(wide < 0, wide + (count - 1), wide).floor_divide(count)


@TABLE.wrapper(
    _FUNCTIONS,
    OneOf("reduce_op", ("avg",)) & Operand(FIRST, INTEGERS),
    REFUSED,
    shown_by=_reproducers.integers_are_averaged_over_ranks,
)
def average_of_integers(operator: OpOverload, original: object, /, *args: Any) -> Any:
    """A sum, and then a division."""
    call = kernels.by_name(operator, args, {})
    group = _hccl_group_of(call)
    if group is None or _coalescing.thread.is_coalescing:
        return NotImplemented
    with kernels.plainly(), torch.no_grad():
        returned = _as_a_sum(operator, call)
        work = returned[-1] if isinstance(returned, tuple) else returned
        if work is not None:  # One that was asked to be synchronous may give none.
            work.wait()
        if _gets_the_result(group, call):
            for total in kernels.tensors_in(args[0]):
                total.copy_(_averaged(total, group.size()))
        return _finished(operator, args[0])


@TABLE.wrapper(
    _FUNCTIONS,
    OneOf("reduce_op", ("premul_sum",)),
    REFUSED,
    shown_by=_reproducers.a_sum_over_ranks_is_multiplied_first,
)
def multiplied_first(operator: OpOverload, original: object, /, *args: Any) -> Any:
    """A product, and then a sum. FSDP2 divides its gradients so."""
    call = kernels.by_name(operator, args, {})
    group = _hccl_group_of(call)
    if group is None:
        return NotImplemented
    factor = kernels.factor_of(call["reduce_op"])
    factor = factor.reshape(()) if isinstance(factor, torch.Tensor) else factor
    name = next((name for name in _INPUTS if name in call), "tensors")
    is_overwritten = name == "tensors" and _gets_the_result(group, call)
    multiply = torch.Tensor.mul_ if is_overwritten else torch.Tensor.mul
    with kernels.plainly(), torch.no_grad():
        call[name] = kernels.map_tensors(lambda tensor: multiply(tensor, factor), call[name])
        return _as_a_sum(operator, call)


@TABLE.wrapper(_FUNCTIONS, OneOf("reduce_op", ("premul_sum",)), WRONG)
def multiplied_by_a_tensor(operator: OpOverload, original: object, /, *args: Any) -> Any:
    """The same where the factor is a tensor, which torch_npu would take for 0."""
    factor = kernels.factor_of(kernels.by_name(operator, args, {})["reduce_op"])
    if not isinstance(factor, torch.Tensor):
        return NotImplemented
    return multiplied_first(operator, original, *args)


def _combined(parts: Tensor, reduction: str) -> Tensor:
    """`parts` has a row for each rank."""
    _, name = _REDUCTIONS[reduction]
    rows = (parts.cpu() if kernels.uses_jit_kernels(parts) else parts).unbind()
    result = functools.reduce(getattr(torch, name), rows)
    return result / len(rows) if reduction == "avg" else result


def _all_reduce(group: ProcessGroup, reduction: str, call: dict[str, Any]) -> None:
    for tensor in call["tensors"]:
        parts = tensor.new_empty(group.size() * tensor.numel())
        group._allgather_base(parts, tensor.contiguous().view(-1)).wait()
        if _gets_the_result(group, call):
            tensor.copy_(_combined(parts.view(group.size(), *tensor.shape), reduction))


def _scatter(group: ProcessGroup, reduction: str, output: Tensor, given: Any) -> None:
    """`given` has what this rank gives to each, as a list or as one tensor."""
    inputs = given if isinstance(given, list) else given.reshape(group.size(), output.numel())
    sent = torch.cat([part.reshape(-1) for part in inputs])
    parts = output.new_empty(group.size() * output.numel())
    sent_sizes, sizes = [part.numel() for part in inputs], [output.numel()] * group.size()
    group.alltoall_base(parts, sent, sizes, sent_sizes).wait()
    output.copy_(_combined(parts.view(group.size(), *output.shape), reduction))


_IS_REFUSED = ByChip(
    "HCCL lacks the reduction for the dtype",
    _is_refused,
    frozenset(function for functions in _FUNCTIONS.values() for function in functions),
)


@TABLE.wrapper(_FUNCTIONS, _IS_REFUSED, REFUSED)
def on_each_device(operator: OpOverload, original: object, /, *args: Any) -> Any:
    """HCCL moves the tensors, and each device reduces them in the order of the ranks."""
    call = kernels.by_name(operator, args, {})
    reduction = kernels.reduction_of(call["reduce_op"])
    is_uneven = len({part.numel() for part in kernels.tensors_in(call.get("input_tensors"))}) > 1
    function = _FUNCTIONS[operator.name()][-1 if is_uneven else 0]
    dtype = conditions.name_of(next(kernels.tensors_in(args[0])).dtype)
    is_refused = dtype in _lacked_by(chips.started(), function, reduction)
    group = _hccl_group_of(call)
    if not is_refused or group is None or _coalescing.thread.is_coalescing:
        return NotImplemented
    with kernels.plainly(), torch.no_grad():
        if "tensors" in call:
            _all_reduce(group, reduction, call)
        elif "input_tensor" in call:
            _scatter(group, reduction, *args[:2])
        else:
            for output, given in zip(*args[:2]):
                _scatter(group, reduction, output, given)
        return _finished(operator, args[0])
