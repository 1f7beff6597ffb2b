"""Keeps a fused optimizer's buffers and its parameters the same thing, whatever the job does.

The optimizer moves every parameter into one buffer and every gradient into another, and from then
on reads and writes only those.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from npu_compat import Function, record_use
from npu_compat.helpers import storages, torch, torch_npu

#: An optimizer's attribute: the `Slot` of each parameter.
_SLOTS = "_npu_compat_slots"
#: A storage's attribute: the buffer that it points into, which torch_npu does not keep alive.
_BUFFER = "_npu_compat_buffer"
#: The attributes that say which buffers an optimizer has made.
_COMBINED = (
    "is_params_grads_combined",
    "is_states_combined",
    "is_grads_masks_combined",
    "middle_vars_are_combined_by_group",
)


class Slot(NamedTuple):
    """A parameter's parts of the two buffers."""

    values: torch.Tensor
    gradient: torch.Tensor


def slots_of(optimizer: Any) -> dict[torch.Tensor, Slot]:
    return getattr(optimizer, _SLOTS, {})


def start_anew(optimizer: Any) -> None:
    """Have the optimizer make its buffers again. Until it has, each tensor has its own memory."""
    for parameter in slots_of(optimizer):
        state = optimizer.state.get(parameter, {})
        state.update({name: it.clone() for name, it in state.items() if torch.is_tensor(it)})
        parameter.data = parameter.data.clone()
    for flag in _COMBINED:
        if hasattr(optimizer, flag):
            setattr(optimizer, flag, False)


def combine(original: Function, optimizer: Any) -> None:
    if optimizer.is_params_grads_combined:
        original(optimizer)
        return
    groups = [
        [parameter for parameter in group["params"] if parameter.grad is not None]
        for group in optimizer.param_groups
    ]
    addresses: set[int] = set()
    for parameters in groups:
        for parameter in parameters:
            _give_own_storages(parameter, optimizer.state.get(parameter, {}), addresses)
    # It would leave the entries of an earlier time as they are, those for float64 too.
    optimizer.params_all_group_combined = optimizer.params_all_group_combined[:2]
    optimizer.grads_all_group_combined = optimizer.grads_all_group_combined[:2]
    doubles = [[it for it in parameters if it.dtype is torch.float64] for parameters in groups]
    with _gradients_hidden([parameter for parameters in doubles for parameter in parameters]):
        original(optimizer)
    if any(doubles):
        _add_buffers_for(optimizer, doubles)
    if optimizer.is_params_grads_combined:
        parameters = [each for one_dtype in optimizer.params_all_group for each in one_dtype]
        slots = {each: Slot(each.detach(), each.grad.detach()) for each in parameters}
        setattr(optimizer, _SLOTS, slots)


def _give_own_storages(parameter: torch.Tensor, state: dict[str, Any], taken: set[int]) -> None:
    """Whole storages are moved, and stepped element by element. So all must be laid out alike."""

    def needs_one(tensor: torch.Tensor) -> bool:
        if tensor.layout is not torch.strided or not tensor.is_npu:
            return False
        storage = tensor.untyped_storage()
        is_part = storage.nbytes() != tensor.nbytes and not storages.is_private(tensor)
        is_shared = storage._cdata in taken
        taken.add(storage._cdata)
        return bool(is_part or is_shared or not tensor.is_contiguous())

    for tensor in filter(torch.is_tensor, [parameter, *state.values()]):
        if needs_one(tensor):
            record_use("fused")
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    if needs_one(parameter.grad):
        record_use("fused")
        parameter.grad = parameter.grad.detach().clone(memory_format=torch.contiguous_format)


@contextlib.contextmanager
def _gradients_hidden(parameters: list[torch.Tensor]) -> Iterator[None]:
    gradients = [parameter.grad for parameter in parameters]
    for parameter in parameters:
        parameter.grad = None
    try:
        yield
    finally:
        for parameter, gradient in zip(parameters, gradients):
            parameter.grad = gradient


def _add_buffers_for(optimizer: Any, doubles: list[list[torch.Tensor]]) -> None:
    """The optimizer has lists with an entry for each of its dtypes. Each gets one for float64."""
    record_use("fused")
    parameters = [parameter for of_one_group in doubles for parameter in of_one_group]
    values = torch_npu.utils.npu_combine_tensors(parameters)
    gradients = torch_npu.utils.npu_combine_tensors([it.grad for it in parameters])
    optimizer.params_all_group.append(parameters)
    optimizer.params_all_group_combined.append(values)
    optimizer.grads_all_group_combined.append(gradients)
    start = 0
    for number, of_one_group in enumerate(doubles):
        end = start + sum(map(torch_npu.get_storage_size, of_one_group))
        optimizer.params_lists_indexed_by_group[number].append(of_one_group)
        for parts, whole in (
            (optimizer.combined_params_indexed_by_group, values),
            (optimizer.combined_grads_indexed_by_group, gradients),
        ):
            parts[number].append(whole[start:end] if of_one_group else None)
        start = end
    optimizer.is_params_grads_combined = True


def change_data_pointer(original: Function, dst: Any, src: Any, index: int) -> Any:
    """It moves a storage into a buffer, and refuses float64. That is two float32 to an element."""
    setattr(dst.untyped_storage(), _BUFFER, src)
    if dst.dtype is not torch.float64 or src.dtype is not torch.float64:
        return original(dst, src, index)
    in_halves = [tensor.detach().view(-1).view(torch.float32) for tensor in (dst, src)]
    return original(*in_halves, 2 * index)


def _fits(tensor: torch.Tensor, part: torch.Tensor) -> bool:
    return (tensor.device, tensor.dtype, tensor.shape) == (part.device, part.dtype, part.shape)


def _is_at(tensor: torch.Tensor, part: torch.Tensor) -> bool:
    return bool(tensor.data_ptr() == part.data_ptr() and tensor.stride() == part.stride())


def _apart_from(parts: list[torch.Tensor], tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors, with a copy of each that lies in one of the parts and may be overwritten."""
    addresses = {part.data_ptr() for part in parts} if tensors else set()
    return [
        it.detach().clone() if it.untyped_storage().data_ptr() in addresses else it.detach()
        for it in tensors
    ]


def collect_gradients(optimizer: Any) -> list[torch.Tensor]:
    """Make the buffer hold each gradient, or zeros for none. Gives those that it does not hold."""
    slots = slots_of(optimizer)
    strays: list[torch.Tensor] = []
    elsewhere: list[torch.Tensor] = []
    for group in optimizer.param_groups if slots else []:
        for parameter in group["params"]:
            grad, slot = parameter.grad, slots.get(parameter)
            if grad is None or (slot and _is_at(grad, slot.gradient)):
                continue
            (strays if slot and _fits(grad, slot.gradient) else elsewhere).append(parameter)
    parts = [slot.gradient for slot in slots.values()]
    for parameter, grad in zip(elsewhere, _apart_from(parts, [it.grad for it in elsewhere])):
        parameter.grad = grad
    for parameter, grad in zip(strays, _apart_from(parts, [it.grad for it in strays])):
        record_use("fused")
        # A new view, which the caller may redirect.
        parameter.grad = slots[parameter].gradient.copy_(grad).detach()
    for parameter, slot in slots.items():
        if parameter.grad is None:
            slot.gradient.zero_()
    return [parameter.grad for parameter in elsewhere]


def collect_parameters(optimizer: Any) -> None:
    """Put back in the buffer those that have left it, as after `model.cpu()` and `model.npu()`."""
    slots = slots_of(optimizer)
    strays = [parameter for parameter, slot in slots.items() if not _is_at(parameter, slot.values)]
    for parameter in strays:
        if not _fits(parameter, slots[parameter].values):
            raise RuntimeError(
                f"{type(optimizer).__name__} cannot step a parameter that has become "
                f"{parameter.dtype} {list(parameter.shape)} on {parameter.device}; "
                "move the model back, or make a new optimizer"
            )
    parts = [slot.values for slot in slots.values()]
    for parameter, values in zip(strays, _apart_from(parts, strays)):
        record_use("fused")
        parameter.data = slots[parameter].values.copy_(values)
