"""NPU tensors cannot be passed between processes, or loaded by the process that sent them.

Older releases have no reducer for NPU tensors. Later ones always send an IPC handle, even where
the driver, the format or the receiver cannot use one, and their reducer has lost torch's handling
of sparse and nested tensors.
"""

from __future__ import annotations

from ..._edits import Wrap
from ..._patch import Patch
from . import _ipc, _loopback, _marks, _reducers, _reproducers


def _edits() -> list[Wrap]:
    edits = [
        Wrap("multiprocessing.reduction:ForkingPickler.__init__", _reducers.init_pickler),
        Wrap("torch.multiprocessing.reductions:reduce_tensor", _reducers.reduce_tensor),
        Wrap("torch.multiprocessing.reductions:reduce_storage", _reducers.reduce_storage),
        Wrap("torch:Tensor.share_memory_", _marks.share_tensor),
        Wrap("torch:Tensor.is_shared", _marks.is_shared),
        Wrap("torch:nn.Module.share_memory", _marks.share_module),
    ]
    if _ipc.is_in_release():
        target = "torch_npu.multiprocessing.reductions:rebuild_npu_tensor"
        edits.append(Wrap(target, _loopback.rebuild, keep_identity=True))
    return edits


PATCH = Patch(
    name="share",
    revision=1,
    fault="cannot pass some tensors between processes",
    edits=_edits,
    reproducers=_reproducers.ALL,
)
