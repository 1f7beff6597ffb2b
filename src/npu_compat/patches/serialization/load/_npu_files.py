"""Files that name `_rebuild_npu_tensor`, as torch_npu 2.7.1 and 2.8.0 write them.

They hold each NPU tensor as a CPU storage and a format, with no device index.
"""

from __future__ import annotations

from typing import Any

from npu_compat import Function, record_use
from npu_compat.helpers import storages, torch, torch_npu

from ._call import Call, thread

_PLACED = "_npu_compat_placed"


def allowed_globals(original: Function) -> dict[str, Any]:
    """The two names that these files need under weights_only."""
    return {
        # The enum itself would let a file set attributes on its members.
        "torch_npu.npu._format.Format": _format_number,
        **original(),
        "torch_npu.utils.storage._rebuild_npu_tensor": torch_npu.utils.storage._rebuild_npu_tensor,
    }


def _format_number(value: int) -> int:
    return int(value)


def get_restore_location(original: Function, map_location: Any) -> Any:
    """Mark the storages that do name an NPU, as `map_location` has had its say on them."""
    restore = original(map_location)
    if map_location is None or isinstance(map_location, (str, torch.device)):
        return restore

    def restore_and_mark(storage: Any, location: str) -> Any:
        restored = restore(storage, location)
        if location.startswith("npu"):
            setattr(restored, _PLACED, True)
        return restored

    return restore_and_mark


def rebuild(original: Function, storage: torch.TypedStorage, *args: Any) -> torch.Tensor:
    if torch._guards.detect_fake_mode(None) is not None:
        return original(storage, *args)
    record_use("load")
    offset, size, stride, requires_grad, hooks, npu_format = args
    source = torch._utils._rebuild_tensor(storage, offset, size, stride)
    call = thread.call
    if call and call.late_copies is None and source.numel():
        tensor = _tied_to_the_others(source, npu_format, call)
    else:
        tensor = _placed(source, npu_format)
        if call and call.late_copies is not None and tensor is not source:
            call.late_copies.append((tensor, source))
    tensor.requires_grad = requires_grad
    tensor._backward_hooks = hooks
    return tensor


def _placed(source: torch.Tensor, npu_format: int) -> torch.Tensor:
    tensor = source.to(_destination(source.untyped_storage()))
    # The oldest files have a bool in the format's place.
    if tensor.device.type == "npu" and not isinstance(npu_format, bool):
        tensor = storages.in_format(tensor, int(npu_format), is_loaded=tensor is source)
    return tensor


def _tied_to_the_others(source: torch.Tensor, npu_format: int, call: Call) -> torch.Tensor:
    """A storage is moved once, for the first tensor that has it. The rest are views of that."""
    storage = source.untyped_storage()
    if storage._cdata not in call.moved:
        if source.is_contiguous() and source.nbytes == storage.nbytes():
            tensor = _placed(source, npu_format)
            call.moved[storage._cdata] = storage, tensor
            return tensor
        flat = source.as_strided([storage.nbytes() // source.element_size()], [1], 0)
        call.moved[storage._cdata] = storage, flat.to(_destination(storage))
    _, whole = call.moved[storage._cdata]
    return whole.data.as_strided(source.shape, source.stride(), source.storage_offset()).data


def _destination(storage: torch.UntypedStorage) -> torch.device | str:
    """Where a tensor goes. Its storage is on the CPU, unless `map_location` has moved it."""
    if thread.call is None and torch_npu.utils.serialization.RE_MAP_CPU:
        return "cpu"
    map_location = thread.call.map_location if thread.call else None
    if map_location is None:
        return storage.device if storage.device.type == "npu" else "npu"
    if isinstance(map_location, (str, torch.device)):
        return map_location
    if hasattr(storage, _PLACED):
        return storage.device
    if isinstance(map_location, dict):
        return map_location.get("npu:0", "npu")
    placed = map_location(storage, "npu:0")
    return "npu" if placed is None else placed.device
