"""Messages that carry a tensor's values, and name only torch's and torch_npu's functions."""

from __future__ import annotations

import copyreg
import ctypes
import functools
import io
import pickle
from typing import Any, NamedTuple

from npu_compat import Function
from npu_compat.helpers import storages, torch
from npu_compat.helpers.storages import Reduction

_MOST_DEVICES = 32


class Call:
    """Pickles as the given call, out of reach of the reducers that would use shared memory."""

    def __init__(self, function: Function, *args: Any) -> None:
        self._reduction = function, args

    def __reduce__(self) -> Reduction:
        return self._reduction


class Values(NamedTuple):
    """A tensor's values on the host."""

    #: What pickling their storage would hold.
    legacy_file: bytes
    stride: tuple[int, ...]

    @classmethod
    def of(cls, dense: torch.Tensor) -> Values:
        """With one copy of the bytes, and no `torch.save`."""
        memory = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())
        return cls(b"".join((_header(dense.dtype, dense.numel()), memory)), dense.stride())


def reduce_builtin(function: Any) -> Any:
    """Pickle two of torch's builtins by name, as an allow-list may refuse the usual `getattr`."""
    if function is torch.get_device or function is torch.select:
        return function.__name__
    registered = copyreg.dispatch_table.get(type(function))
    return registered(function) if registered else function.__reduce__()


def device_of(probe: Reduction, own_index: int) -> Call:
    """The device on which the receiver rebuilds `probe`, an empty tensor sent as shared memory.

    So a receiver that rewrites the index in such messages moves this one too. The receiver runs:

        torch.device("npu", torch.LongTensor([0, 1, …, own_index])[torch.get_device(probe)])

    Some releases put an empty tensor on the CPU. Its index is then -1, which picks `own_index`.
    """
    rebuild, args = probe
    table = Call(torch.LongTensor, [*range(_MOST_DEVICES), own_index])
    index = Call(torch.get_device, Call(rebuild, *args))
    return Call(torch.device, "npu", Call(torch.select, table, 0, index))


def can_follow_a_device() -> bool:
    """Whether torch can move a tensor from the CPU to a given device as it loads."""
    return hasattr(torch._utils, "_rebuild_device_tensor_from_cpu_tensor")


def reduce(tensor: torch.Tensor, device: Call | str, fetched: Values | None) -> Reduction:
    torch.utils.hooks.warn_if_has_hooks(tensor)
    if not isinstance(tensor, torch.nn.Parameter):
        return _reduce_values(tensor, device, fetched, tensor.requires_grad)
    rebuild, args = _reduce_values(tensor, device, fetched, requires_grad=False)
    return torch._utils._rebuild_parameter, (Call(rebuild, *args), tensor.requires_grad, None)


def _reduce_values(
    tensor: torch.Tensor, device: Call | str, fetched: Values | None, requires_grad: bool
) -> Reduction:
    if not can_follow_a_device():
        return _as_device_storage(tensor.detach(), requires_grad)
    carrier = _with_a_storage_class(tensor.detach())
    if fetched is None:
        values = storages.readable(carrier).cpu().resolve_conj().resolve_neg()
        # Older releases can send only contiguous float8 to the device.
        fetched = Values.of(values if carrier.dtype == tensor.dtype else values.contiguous())
    storage = Call(torch.storage._load_from_bytes, fetched.legacy_file)
    view = storage, 0, tuple(tensor.shape), fetched.stride, False, None
    if carrier.dtype == tensor.dtype:
        on_the_cpu = Call(torch._utils._rebuild_tensor_v2, *view)
    else:
        on_the_cpu = Call(torch._utils._rebuild_tensor_v3, *view, tensor.dtype)
    to_device = torch._utils._rebuild_device_tensor_from_cpu_tensor
    return to_device, (on_the_cpu, tensor.dtype, device, requires_grad)


def _with_a_storage_class(tensor: torch.Tensor) -> torch.Tensor:
    lacks_one = tensor.dtype in storages.dtypes_without_storage_class()
    return storages.as_integers(tensor) if lacks_one else tensor


@functools.lru_cache(maxsize=256)
def _header(dtype: torch.dtype, elements: int) -> bytes:
    """All of a legacy file of one storage that comes before the values."""
    file = io.BytesIO()
    pickle.dump(torch.serialization.MAGIC_NUMBER, file, 2)
    pickle.dump(torch.serialization.PROTOCOL_VERSION, file, 2)
    pickle.dump({"little_endian": True}, file, 2)
    # The saved object is a reference to storage "0", which pickle calls a persistent id.
    identity = pickle.dumps(
        ("storage", storages.storage_class(dtype), "0", "cpu", elements, None), 2
    )
    file.write(identity.removesuffix(pickle.STOP) + pickle.BINPERSID + pickle.STOP)
    pickle.dump(["0"], file, 2)
    return file.getvalue() + elements.to_bytes(8, "little")


def _as_device_storage(tensor: torch.Tensor, requires_grad: bool) -> Reduction:
    """A saved storage names its device, so it needs no function to move it."""
    dtype = tensor.dtype
    tensor = _with_a_storage_class(tensor)
    carrier = tensor.dtype
    compact = torch.empty(tensor.shape, dtype=carrier, device=tensor.device)
    compact.copy_(tensor.cpu() if tensor.numel() and storages.is_private(tensor) else tensor)
    file = io.BytesIO()
    torch.save(storages.typed(compact.untyped_storage(), carrier), file)
    storage = Call(torch.storage._load_from_bytes, file.getvalue())
    view = storage, 0, tuple(compact.shape), compact.stride()
    if dtype == carrier:
        return torch._utils._rebuild_tensor_v2, (*view, requires_grad, None)
    without_grad = torch._utils._rebuild_tensor_v3, (*view, False, None, dtype)
    return storages.with_grad(without_grad, requires_grad)
