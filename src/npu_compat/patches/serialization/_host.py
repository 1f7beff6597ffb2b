"""The ways in which a whole storage's bytes reach the host. Each gives rows, and all of them."""

from __future__ import annotations

from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import storages
from npu_compat.helpers.modules import torch

#: How many storages in a private format have been copied to the host.
private_reads = 0


def _to_host(original: Function, storage: Any) -> Any:
    """torch_npu copies in the descriptor's dtype, and cannot copy every dtype."""
    global private_reads
    if storages.is_on_npu(storage) and storage.nbytes():
        base = storages.base_of(storage)
        if not storages.is_private(base):
            return storages.as_bytes(base).cpu().untyped_storage()
        private_reads += 1
    return original(storage)


def _copy(original: Function, target: Any, *args: Any, **kwargs: Any) -> Any:
    """torch copies storages as bytes. `to`, `clone` and checkpoint staging all come here."""
    source: Any = args[0] if args else kwargs.get("src")
    is_storage = isinstance(source, torch.UntypedStorage)
    # Only the host has no index.
    if not is_storage or source.device.index is target.device.index is None:
        return original(target, *args, **kwargs)
    tiled_source, tiled_target = map(storages.private_base_of, (source, target))
    if (tiled_source is None and tiled_target is None) or source.nbytes() != target.nbytes():
        return original(target, *args, **kwargs)
    record_use("save")
    # The rows come first, and zeros take the place of the tiles' padding.
    rows = torch.zeros(source.nbytes(), dtype=torch.uint8, device="cpu")
    if tiled_source is None:
        original(rows.untyped_storage(), source)
    else:
        _laid_out_as(tiled_source, rows).copy_(tiled_source)
    if tiled_target is None:
        return original(target, rows.untyped_storage())
    tiled_target.copy_(_laid_out_as(tiled_target, rows))
    return target


def _laid_out_as(base: Any, host: Any) -> Any:
    return storages.view_as(host, base.dtype, base.shape, base.stride())


def _through_host(original: Function, storage: Any, *args: Any) -> Any:
    """torch reads a device storage through a tensor with no format, which JIT mode refuses."""
    if storages.is_on_npu(storage):
        is_tiled = storages.private_base_of(storage) is not None
        host = torch.UntypedStorage(storage.nbytes()) if is_tiled else None
        storage = (
            storage.cpu() if host is None else _copy(torch._C.StorageBase.copy_, host, storage)
        )
    return original(storage, *args)


#: With these, saving a storage writes all of its bytes, whatever its descriptor says.
SAVING_EDITS = (
    Wrap("torch_npu:_C._tensor_construct_from_storage", storages.spanning),
    Wrap("torch:UntypedStorage.cpu", _to_host),
    Wrap("torch:UntypedStorage._write_file", _through_host),
)
COPYING_EDITS = (
    Wrap("torch:UntypedStorage.copy_", _copy),
    Wrap("torch:UntypedStorage.tolist", _through_host),
)
