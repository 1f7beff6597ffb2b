"""Keeps a fused optimizer's buffers and its parameters the same thing, whatever the job does.

The optimizer moves every parameter into one buffer and every gradient into another, and from then
on reads and writes only those.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from npu_compat import Function, record_use
from npu_compat.helpers import torch, torch_npu

#: An optimizer's attribute: the `Slot` of each parameter.
_SLOTS = "_npu_compat_slots"


class Slot(NamedTuple):
    """A parameter's parts of the two buffers."""

    values: torch.Tensor
    gradient: torch.Tensor


def slots_of(optimizer: Any) -> dict[torch.Tensor, Slot]:
    return getattr(optimizer, _SLOTS, {})


def combine(original: Function, optimizer: Any) -> None:
    if optimizer.is_params_grads_combined:
        original(optimizer)
        return
    groups = [
        [parameter for parameter in group["params"] if parameter.grad is not None]
        for group in optimizer.param_groups
    ]
    for parameters in groups:
        for parameter in parameters:
            _make_contiguous(parameter, optimizer.state.get(parameter, {}))
    doubles = [[it for it in parameters if it.dtype is torch.float64] for parameters in groups]
    with _gradients_hidden([parameter for parameters in doubles for parameter in parameters]):
        original(optimizer)
    if any(doubles):
        with torch.no_grad():
            _add_buffers_for(optimizer, doubles)
    if optimizer.is_params_grads_combined:
        parameters = [each for one_dtype in optimizer.params_all_group for each in one_dtype]
        slots = {each: Slot(each.detach(), each.grad.detach()) for each in parameters}
        setattr(optimizer, _SLOTS, slots)


def _make_contiguous(parameter: torch.Tensor, state: dict[str, Any]) -> None:
    """The buffers are stepped element by element, so all must be laid out alike."""
    for tensor in filter(torch.is_tensor, [parameter, parameter.grad, *state.values()]):
        if tensor.layout is torch.strided and not tensor.is_contiguous():
            record_use("fused")
            tensor.data = tensor.data.contiguous()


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
    if dst.dtype is not torch.float64 or src.dtype is not torch.float64:
        return original(dst, src, index)
    in_halves = [tensor.detach().view(-1).view(torch.float32) for tensor in (dst, src)]
    return original(*in_halves, 2 * index)


def _fits(tensor: torch.Tensor, part: torch.Tensor) -> bool:
    return (tensor.device, tensor.dtype, tensor.shape) == (part.device, part.dtype, part.shape)


def collect_gradients(optimizer: Any) -> list[torch.Tensor]:
    """Make the buffer hold each gradient, or zeros for none. Gives those that it cannot hold."""
    elsewhere = []
    for parameter, slot in slots_of(optimizer).items():
        if parameter.grad is None:
            slot.gradient.zero_()
        elif parameter.grad.data_ptr() == slot.gradient.data_ptr():
            continue
        elif _fits(parameter.grad, slot.gradient):
            record_use("fused")
            slot.gradient.copy_(parameter.grad.detach())
            parameter.grad = slot.gradient.detach()  # A new view, which the caller may redirect.
        else:
            elsewhere.append(parameter.grad)
    return elsewhere


def collect_parameters(optimizer: Any) -> None:
    """Put back in the buffer those that have left it, as after `model.cpu()` and `model.npu()`."""
    for parameter, slot in slots_of(optimizer).items():
        if parameter.data_ptr() == slot.values.data_ptr():
            continue
        if not _fits(parameter, slot.values):
            raise RuntimeError(
                f"{type(optimizer).__name__} cannot step a parameter that has become "
                f"{parameter.dtype} {list(parameter.shape)} on {parameter.device}; "
                "move the model back, or make a new optimizer"
            )
        record_use("fused")
        slot.values.copy_(parameter.detach())
        parameter.data = slot.values
