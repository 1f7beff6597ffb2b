"""Messages that carry a tensor's values, and name only torch's and torch_npu's functions."""

from __future__ import annotations

import copyreg
import ctypes
import functools
import io
import pickle
from typing import Any

from npu_compat import Function
from npu_compat.helpers import storages
from npu_compat.helpers.modules import dtypes_without_storage_class, torch
from npu_compat.helpers.storages import Reduction

_MOST_DEVICES = 32


class Call:
    """Pickles as the given call, out of reach of the reducers that would use shared memory."""

    def __init__(self, function: Function, *args: Any) -> None:
        self._reduction = function, args

    def __reduce__(self) -> Reduction:
        return self._reduction


def reduce_builtin(function: Any) -> Any:
    """torch's builtins pickle through `getattr`, which an allow-list may refuse."""
    if function is torch.get_device or function is torch.select:
        return function.__name__
    registered = copyreg.dispatch_table.get(type(function))
    return registered(function) if registered else function.__reduce__()


def device_of(probe: Reduction, own_index: int) -> Call:
    """The device on which the receiver rebuilds an empty tensor that was sent as shared memory.

    So a receiver that rewrites the index in such messages moves this one too. Some releases put
    an empty tensor on the CPU; its index is then -1, which picks the sender's from the table.
    """
    table = Call(torch.LongTensor, [*range(_MOST_DEVICES), own_index])
    index = Call(torch.get_device, Call(probe[0], *probe[1]))
    return Call(torch.device, "npu", Call(torch.select, table, 0, index))


def follows_device(tensor: Any) -> bool:
    """Whether torch can move the tensor from the CPU to a given device as it loads."""
    can_move = hasattr(torch._utils, "_rebuild_device_tensor_from_cpu_tensor")
    return can_move and tensor.dtype not in dtypes_without_storage_class()


def reduce(tensor: Any, device: Any, host: Any = None) -> Reduction:
    """`host` has the tensor's values, if they have been fetched."""
    torch.utils.hooks.warn_if_has_hooks(tensor)
    if isinstance(tensor, torch.nn.Parameter):
        rebuild, args = _reduce_values(tensor, device, host, False)
        return torch._utils._rebuild_parameter, (Call(rebuild, *args), tensor.requires_grad, None)
    return _reduce_values(tensor, device, host, tensor.requires_grad)


def _reduce_values(tensor: Any, device: Any, host: Any, requires_grad: bool) -> Reduction:
    if not follows_device(tensor):
        return _as_device_storage(tensor.detach(), requires_grad)
    if host is None:
        host = tensor.detach().cpu().resolve_conj().resolve_neg()
    storage = Call(torch.storage._load_from_bytes, _as_legacy_file(host))
    data = Call(
        torch._utils._rebuild_tensor_v2, storage, 0, tuple(host.shape), host.stride(), False, None
    )
    to_device = torch._utils._rebuild_device_tensor_from_cpu_tensor
    return to_device, (data, tensor.dtype, device, requires_grad)


def _as_legacy_file(dense: Any) -> bytes:
    """What pickling its storage would hold, with one copy of the bytes and no `torch.save`."""
    values = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())
    return b"".join((_header(dense.dtype, dense.numel()), values))


@functools.lru_cache(maxsize=256)
def _header(dtype: Any, elements: int) -> bytes:
    file, form = io.BytesIO(), torch.serialization
    for part in form.MAGIC_NUMBER, form.PROTOCOL_VERSION, {"little_endian": True}:
        pickle.dump(part, file, 2)
    storage_type = getattr(torch, torch.storage._dtype_to_storage_type_map()[dtype])
    identity = pickle.dumps(("storage", storage_type, "0", "cpu", elements, None), 2)
    file.write(identity.removesuffix(pickle.STOP) + pickle.BINPERSID + pickle.STOP)
    pickle.dump(["0"], file, 2)
    return file.getvalue() + elements.to_bytes(8, "little")


def _as_device_storage(tensor: Any, requires_grad: bool) -> Reduction:
    """A saved storage names its device, so it needs no function to move it."""
    dtype = carrier = tensor.dtype
    if dtype in dtypes_without_storage_class():
        carrier = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
        tensor = tensor.view(carrier)
    compact = torch.empty(tensor.shape, dtype=carrier, device=tensor.device)
    compact.copy_(tensor.cpu() if tensor.numel() and storages.is_private(tensor) else tensor)
    file = io.BytesIO()
    torch.save(storages.typed(compact.untyped_storage(), carrier), file)
    storage = Call(torch.storage._load_from_bytes, file.getvalue())
    common = (storage, 0, tuple(compact.shape), compact.stride())
    if dtype == carrier:
        return torch._utils._rebuild_tensor_v2, (*common, requires_grad, None)
    rebuild = torch._utils._rebuild_tensor_v3
    return storages.with_grad((rebuild, (*common, False, None, dtype)), requires_grad)
