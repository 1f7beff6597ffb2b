"""`torch.load` refuses or misplaces some files, ignores some arguments, and hides real errors.

torch_npu replaces `torch.load` with an edited copy of an older one. That copy stays in charge,
with its safety checks, and is corrected at the functions that it calls.
"""

from __future__ import annotations

from ..._edits import Wrap
from ..._patch import Patch
from .._torch import torch
from . import _call, _legacy, _npu_files, _reproducers


def _edits() -> list[Wrap]:
    npu = "torch_npu.utils.serialization"
    edits = [
        Wrap("torch:load", _call.load),
        Wrap(f"{npu}:load", _call.load),
        Wrap(f"{npu}:_update_cpu_remap_info", _call.note_map_location),
        Wrap(f"{npu}:_load", _call.load_zip),
        Wrap(f"{npu}:_legacy_load", _legacy.load),
        Wrap("torch._utils:set_tensor_metadata", _call.on_its_device),
        Wrap("torch._utils:set_tensor_metadata", _legacy.set_tensor_metadata),
        Wrap("torch.serialization:_get_restore_location", _npu_files.get_restore_location),
        Wrap("torch_npu.utils.storage:_rebuild_npu_tensor", _npu_files.rebuild, keep_identity=True),
    ]
    if hasattr(torch._weights_only_unpickler, "_get_user_allowed_globals"):
        target = "torch._weights_only_unpickler:_get_user_allowed_globals"
        edits.append(Wrap(target, _npu_files.allowed_globals))
    if torch.__version__ < "2.6":
        edits.append(Wrap("torch:UntypedStorage._set_from_file", _legacy.set_from_file))
    return edits


PATCH = Patch(
    name="load",
    revision=1,
    fault="refuses or misplaces some files in torch.load",
    edits=_edits,
    reproducers=_reproducers.ALL,
)
