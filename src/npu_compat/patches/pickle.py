"""A pickled or saved tensor loses its device, its subclass, or its ties to other tensors.

On 2.7.1 and 2.8.0, `Tensor.__reduce_ex__` saves a host copy of each tensor under a function of
torch_npu's own. On later releases, a pickled storage is a small file in the legacy format, and
torch_npu's `torch.load` puts whatever is in such a file on the CPU.
"""

from __future__ import annotations

import io
import pickle
from typing import Any

from .._edits import Function, Wrap
from .._patch import Patch
from . import _legacy_format, _picklers, _staging, _stock_form, _storages, _trials
from ._torch import torch

# A pickled storage names its device within this many bytes.
_HEADER_SIZE = 512


def _reduce_ex(original: Function, tensor: Any, protocol: int) -> Any:
    return _stock_form.reduce(tensor, protocol)


def _rebuild_npu_tensor(original: Function, storage: Any, *args: Any) -> Any:
    """It moves the tensor to the current device, so make that the storage's."""
    device = _storages.untyped(storage).device
    if device.type != "npu":
        return original(storage, *args)
    with torch.npu.device(device):
        tensor, npu_format = original(storage, *args), args[-1]
    if tensor.device != device or tensor.requires_grad or isinstance(npu_format, bool):
        return tensor
    is_flat = not _storages.is_private(tensor)
    return _storages.in_format(tensor, int(npu_format), is_loaded=is_flat)


def _load_from_bytes(original: Function, data: bytes) -> Any:
    if data.startswith(pickle.PROTO) and b"npu:" in data[:_HEADER_SIZE]:
        # Under weights_only, torch_npu leaves each storage on the device that it names.
        return torch.load(io.BytesIO(data), weights_only=True)
    return original(data)


def _edits() -> list[Wrap]:
    edits = [Wrap("torch.storage:_load_from_bytes", _load_from_bytes, keep_identity=True)]
    if _stock_form.is_overridden():
        # With the data left on the device, these releases' own save would hold on to it, and
        # their pinned save would raise.
        edits += [Wrap(_stock_form.TARGET, _reduce_ex), _picklers.LET_GO_EDIT, _staging.EDIT]
        target = "torch_npu.utils.storage:_rebuild_npu_tensor"
        edits.append(Wrap(target, _rebuild_npu_tensor, keep_identity=True))
    return [*edits, *_legacy_format.edits(), *_storages.WHOLE_STORAGE_EDITS]


def keeps_the_device() -> None:
    tensor = _trials.matrix().npu()
    _trials.expect_same(pickle.loads(pickle.dumps(tensor)), tensor)


def keeps_the_second_device() -> None:
    tensor = _trials.matrix().to(_trials.second_device())
    _trials.expect_same(_trials.reloaded(tensor), tensor)


def keeps_tied_weights() -> None:
    weight = _trials.matrix().npu()
    first, second = _trials.reloaded([weight, weight.detach()])
    _trials.expect(first.data_ptr() == second.data_ptr(), "they were saved as two copies")


def keeps_the_subclass() -> None:
    # A class pickles only if its module holds it.
    subclass = globals()["Tagged"] = type("Tagged", (torch.Tensor,), {"__module__": __name__})
    loaded = pickle.loads(pickle.dumps(torch.ones(2).as_subclass(subclass)))
    _trials.expect(type(loaded) is subclass, f"it came back as {type(loaded).__name__}")


PATCH = Patch(
    name="pickle",
    revision=1,
    fault="loses a pickled tensor's device, ties or subclass",
    edits=_edits,
    reproducers=(keeps_the_device, keeps_the_second_device, keeps_tied_weights, keeps_the_subclass),
    unaffected=(
        "<2.7",
        "==2.9.0",
        ">=2.9.0.post9,<2.9.1",
        ">=2.10.0.post7,<2.10.1",
        ">=2.11.0.post3,<2.11.1",
        ">=2.12.0.post3",
    ),
    default=False,
)
