"""The ways in which a whole storage's bytes reach the host. Each gives rows, and all of them."""

from __future__ import annotations

from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import storages, torch

#: How many storages in a private format have been copied to the host.
private_reads = 0


def _to_host(original: Function, storage: torch.UntypedStorage) -> torch.UntypedStorage:
    global private_reads
    if not storages.is_on_npu(storage) or not storage.nbytes():
        return original(storage)
    base = storages.base_of(storage)
    if not storages.is_private(base):
        # torch_npu would copy in the descriptor's dtype, and it cannot copy every dtype.
        return storages.as_bytes(base).cpu().untyped_storage()
    private_reads += 1
    if storages.uncastable_tiling(base):
        return storages.readable(base).untyped_storage()
    return original(storage)


def _copy(original: Function, target: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    """torch copies storages as bytes. `to`, `clone` and checkpoint staging all come here."""
    source = args[0] if args else kwargs.get("src")
    if not isinstance(source, torch.UntypedStorage):
        return original(target, *args, **kwargs)
    is_within_the_host = source.device.index is None and target.device.index is None
    if is_within_the_host or source.nbytes() != target.nbytes():
        return original(target, *args, **kwargs)

    tiled_source = storages.private_base_of(source)
    tiled_target = storages.private_base_of(target)
    safe_source = storages.with_descriptor(source)
    safe_target = storages.with_descriptor(target)
    if tiled_source is None and tiled_target is None:
        kwargs.pop("src", None)
        original(safe_target, safe_source, *args[1:], **kwargs)
        return target

    record_use("save")
    # The rows come first, and zeros take the place of the tiles' padding.
    rows = torch.zeros(source.nbytes(), dtype=torch.uint8, device="cpu")
    if tiled_source is None:
        original(rows.untyped_storage(), safe_source)
    else:
        _laid_out_as(tiled_source, rows).copy_(storages.readable(tiled_source))
    if tiled_target is None:
        original(safe_target, rows.untyped_storage())
    else:
        storages.fill_from_host(tiled_target, _laid_out_as(tiled_target, rows))
    return target


def _laid_out_as(base: torch.Tensor, host: torch.Tensor) -> torch.Tensor:
    return storages.view_as(host, base.dtype, base.shape, base.stride())


def _through_host(original: Function, storage: torch.UntypedStorage, *args: Any) -> Any:
    """torch reads a device storage through a tensor with no format, which JIT mode refuses."""
    storage = storages.with_descriptor(storage)
    if not storages.is_on_npu(storage) or not storages.has_descriptor(storage):
        return original(storage, *args)
    if storages.private_base_of(storage) is None:
        return original(storage.cpu(), *args)
    # `cpu()` would leave out the padding, which the caller has counted.
    host = torch.UntypedStorage(storage.nbytes())
    return original(_copy(torch._C.StorageBase.copy_, host, storage), *args)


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
