"""A tensor does not return to its device when it is saved or pickled, as it does in stock torch.

```python
torch.save(torch.ones(2, device="npu:1"), "model.pt")
torch.load("model.pt").device  # On 2.7.1 and 2.8.0: the current device.
pickle.loads(pickle.dumps(tensor)).device  # On later releases: the CPU.
```

On 2.7.1 and 2.8.0, stock torch cannot open such a file. The ties and subclasses that are lost there
are kept by default, by [`save`](#save). This patch keeps them too.

**Cause.** 2.7.1 and 2.8.0 override `Tensor.__reduce_ex__`. Later releases load a pickled storage as
a legacy file, and they load those on the CPU.

**With the patch**, tensors are saved as stock torch saves them. Stock torch opens a file of plain
tensors with `map_location="cpu"`. A base and its view of another dtype still save together where
they did. Pickles of private formats get the right values, as with [`save`](#save).

**Why it is on request.** A small view saves its whole storage. And a tensor returns to the device
that it came from, so the results of `all_gather_object` no longer share one device.

**Limits.**

- Stock torch may not open a file that holds a private format.
- A reader with neither `pickle` nor `load` may get such a tensor in a base format.
- A reader without `load` may get it on the current device, under `weights_only=True`.
- On 2.7.1 and 2.8.0 without `pinned`, do not turn `pickle` on while another thread is making a
  pinned save. That save can fail.
"""

from __future__ import annotations

import io
import pickle
from typing import Any

from npu_compat import Edit, Function, Patch, Wrap, record_use
from npu_compat.helpers import samples, storages, torch

from ._switches import switch


def _rebuild_npu_tensor(original: Function, storage: Any, *args: Any) -> torch.Tensor:
    """`original` moves the tensor to the current device, so make that the storage's."""
    device = storages.untyped(storage).device
    if device.type != "npu":
        return original(storage, *args)
    with torch.npu.device(device):
        tensor = original(storage, *args)
    npu_format = args[-1]
    # The oldest files have a bool in the format's place.
    if tensor.device != device or tensor.requires_grad or isinstance(npu_format, bool):
        return tensor
    return storages.in_format(tensor, int(npu_format), is_loaded=not storages.is_private(tensor))


def _load_from_bytes(original: Function, data: bytes) -> Any:
    if data.startswith(pickle.PROTO) and b"npu:" in data[: storages.PICKLE_HEADER_SIZE]:
        # Under weights_only, torch_npu leaves each storage on the device that it names.
        record_use("pickle")
        return torch.load(io.BytesIO(data), weights_only=True)
    return original(data)


def _edits() -> list[Edit]:
    from . import _host, _legacy, _reduce, _zip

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
    subclass = type("Tagged", (torch.Tensor,), {"__module__": __name__})
    globals()["Tagged"] = subclass
    loaded = pickle.loads(pickle.dumps(torch.ones(2).as_subclass(subclass)))
    samples.expect(type(loaded) is subclass, f"it came back as {type(loaded).__name__}")


PATCH = Patch(
    name="pickle",
    fault="does not return a saved or pickled tensor to its device",
    edits=_edits,
    reproducers=(keeps_the_device, keeps_the_second_device, keeps_tied_weights, keeps_the_subclass),
    default=False,
)
