"""`torch.load` refuses some files, and puts the tensors of others in the wrong place.

```python
torch.load("saved_by_2.7.1.pt", weights_only=True)  # UnpicklingError, on some releases.
torch.load("saved_by_2.7.1.pt", map_location="npu:1")  # It goes to the current device.
torch.load(pathlib.Path("model.pt"), mmap=True)  # TypeError
```

`map_location` is also ignored for modules in legacy files. Writes to a file that was mapped with
`MAP_SHARED` are lost. On older releases, 2.6.0 among them, a FRACTAL_NZ tensor **sometimes has
wrong values** if it is loaded onto a device other than the current one.

**Cause.** torch_npu replaces `torch.load` with an edited copy of an older one. 2.7.1 and 2.8.0 save
NPU tensors under a function of their own, which knows only the CPU and the current device. The
wrong values come from a cast that runs on the wrong device's stream.

**With the patch:**

- Files from 2.7.1 and 2.8.0 load under `weights_only=True`, and follow `map_location`. They record
  no device index, so a dict or a function sees their tensors as on `npu:0`. A tensor that it does
  not place goes to the current device.
- `mmap=True` takes a `Path`, and honours `MAP_SHARED`.
- A missing device or a lack of memory is raised with its own class and message. The error is still
  an `UnpicklingError` too.
- Tensors that share a storage in such a file are tied on the device.
- A legacy file or a pickle that was [scrambled when it was saved](checkpoints.md) is repaired as it loads. It
  raises if the file does not say how. A pickle that may as well be right gives a warning.

`weights_only=True` admits two more names: `_rebuild_npu_tensor`, and
`torch_npu.npu._format.Format`, which is read as a plain integer. torch_npu's own checks, such as
refusing tar files, stay.

**Limits.**

- Some releases load legacy files on the CPU. There, what `map_location` does not place stays on
  the CPU.
- If a legacy file's tensors cannot be placed as they are read, as when they are quantized, torch_npu
  moves them afterwards. If one is inside an object, where it would be left on the CPU, the load raises.
- A read-only file cannot be mapped shared. It is mapped privately, with a warning.
- torch before 2.4 cannot admit a name under `weights_only=True`.
- torch before 2.5 still words every `RuntimeError` as a refusal.
- A release with no `torch_npu.npu._format`, such as 2.5.1, opens a file from 2.7.1 or 2.8.0 only
  under `weights_only=True`.
"""  # noqa: E501

from __future__ import annotations

from npu_compat import Patch, Wrap
from npu_compat.helpers import torch

from . import _call, _legacy, _npu_files, _reproducers, _scrambled


def _edits() -> list[Wrap]:
    npu = "torch_npu.utils.serialization"
    edits = [
        Wrap("torch:load", _call.load),
        Wrap(f"{npu}:load", _call.load),
        Wrap(f"{npu}:_update_cpu_remap_info", _call.note_map_location),
        Wrap(f"{npu}:_load", _call.load_zip),
        Wrap(f"{npu}:_legacy_load", _legacy.load),
        Wrap("torch._utils:set_tensor_metadata", _call.on_its_device),
        Wrap("torch._utils:set_tensor_metadata", _scrambled.set_metadata),
        Wrap("torch:UntypedStorage._set_from_file", _legacy.set_from_file),
        Wrap(
            "torch.serialization:_get_restore_location",
            _npu_files.get_restore_location,
            keep_identity=True,
        ),
        Wrap("torch_npu.utils.storage:_rebuild_npu_tensor", _npu_files.rebuild, keep_identity=True),
    ]
    if hasattr(torch._weights_only_unpickler, "_get_user_allowed_globals"):
        target = "torch._weights_only_unpickler:_get_user_allowed_globals"
        edits.append(Wrap(target, _npu_files.allowed_globals))
    return edits


PATCH = Patch(
    name="load",
    fault="refuses or misplaces some files in torch.load",
    edits=_edits,
    symptoms=(
        "GLOBAL torch_npu.… was not an allowed global",
        "_rebuild_npu_tensor\nRuntimeError: a leaf Variable that requires grad is being used",
        "torch_npu/utils/\nTypeError: f must be a string filename in order to use mmap argument",
        "weights_only=True…Attempting to deserialize object on NPU device",
    ),
    reproducers=_reproducers.ALL,
    mends_wrong_results=True,
)
