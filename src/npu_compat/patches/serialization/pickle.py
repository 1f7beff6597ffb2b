"""There is no error. On 2.7.1 and 2.8.0, tied weights and views are saved as separate copies,
`npu:1` comes back as the current device, and stock torch cannot open the file. A subclass comes
back as `Tensor`, on the CPU too, so it loses its class on the way from a `DataLoader` worker. On
later releases, a pickled NPU tensor comes back on the CPU.

**Cause.** The first group overrides `Tensor.__reduce_ex__`. The second loads pickled storages as
legacy files, on the CPU.

**With the patch**, tensors are saved as stock torch saves them, and plain ones load there with
`map_location="cpu"`. A base and its view of another dtype still save together where they did.
Pickled storages are in the legacy format, so this patch corrects that format as `save` does.

**Why it is on request.** A small view saves its whole storage. And a tensor returns to the device
that it came from, so the results of `all_gather_object` no longer share one device.

**Limits.** A private format keeps its values and format, but stock torch may not open it; a reader
with neither `pickle` nor `load` may get it in a base format. Under `weights_only=True` without
`load`, it may go to the current device. On 2.7.1 and 2.8.0, turning `pickle` on without `pinned`
having been on can fail a pinned save that another thread is in the middle of.
"""

from __future__ import annotations

import io
import pickle
from typing import Any

from npu_compat import Edit, Function, Patch, Wrap, record_use
from npu_compat.helpers import samples, storages
from npu_compat.helpers.modules import torch

from . import _host, _legacy, _reduce, _zip
from ._switches import switch

# A pickled storage names its device within this many bytes.
_HEADER_SIZE = 512


def _rebuild_npu_tensor(original: Function, storage: Any, *args: Any) -> Any:
    """It moves the tensor to the current device, so make that the storage's."""
    device = storages.untyped(storage).device
    if device.type != "npu":
        return original(storage, *args)
    with torch.npu.device(device):
        tensor, npu_format = original(storage, *args), args[-1]
    if tensor.device != device or tensor.requires_grad or isinstance(npu_format, bool):
        return tensor
    is_flat = not storages.is_private(tensor)
    return storages.in_format(tensor, int(npu_format), is_loaded=is_flat)


def _load_from_bytes(original: Function, data: bytes) -> Any:
    if data.startswith(pickle.PROTO) and b"npu:" in data[:_HEADER_SIZE]:
        # Under weights_only, torch_npu leaves each storage on the device that it names.
        record_use("pickle")
        return torch.load(io.BytesIO(data), weights_only=True)
    return original(data)


def _edits() -> list[Edit]:
    edits: list[Edit] = [*_legacy.EDITS, *_host.SAVING_EDITS]
    edits.append(Wrap("torch.storage:_load_from_bytes", _load_from_bytes, keep_identity=True))
    if _reduce.is_overridden():
        target = "torch_npu.utils.storage:_rebuild_npu_tensor"
        edits.append(Wrap(target, _rebuild_npu_tensor, keep_identity=True))
        edits += [_zip.EDIT, _reduce.EDIT, switch("stock_form")]
    return edits


def keeps_the_device() -> None:
    tensor = samples.matrix().npu()
    samples.expect_same(pickle.loads(pickle.dumps(tensor)), tensor)


def keeps_the_second_device() -> None:
    tensor = samples.matrix().to(samples.second_device())
    samples.expect_same(samples.reloaded(tensor), tensor)


def keeps_tied_weights() -> None:
    weight = samples.matrix().npu()
    first, second = samples.reloaded([weight, weight.detach()])
    samples.expect(first.data_ptr() == second.data_ptr(), "they were saved as two copies")


def keeps_the_subclass() -> None:
    # A class pickles only if its module holds it.
    subclass = globals()["Tagged"] = type("Tagged", (torch.Tensor,), {"__module__": __name__})
    loaded = pickle.loads(pickle.dumps(torch.ones(2).as_subclass(subclass)))
    samples.expect(type(loaded) is subclass, f"it came back as {type(loaded).__name__}")


PATCH = Patch(
    name="pickle",
    fault="loses a pickled tensor's device, ties or subclass",
    edits=_edits,
    reproducers=(keeps_the_device, keeps_the_second_device, keeps_tied_weights, keeps_the_subclass),
    default=False,
)
