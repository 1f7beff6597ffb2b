"""NPU tensors cannot be passed between processes, or loaded by the process that sent them. A sparse
CPU tensor hangs a `DataLoader`.

**Cause.** Releases before 2.6.0.post3, except 2.1.0.post17, have no IPC. Later ones always send an
IPC handle, even where the driver, the format or the receiver cannot use one. Their reducer also
lacks torch's handling of sparse and nested CPU tensors.

**With the patch**, an NPU tensor passes through `ForkingPickler`, queues, pools, `mp.spawn` and
`DataLoader`, and everything else goes to stock torch's reducer. A reducer that you have registered
is asked first. [`examples/share_round_trip.py`](../examples/share_round_trip.py) sends a tensor as
text.

A tensor goes **by IPC** where it can. The receiver maps the sender's memory, and sees the writes
that were queued on the current stream of the thread that pickles it; only that stream is waited
for. The sender must stay alive. Loaded in the sending process, the result aliases the original, or
raises "this process has freed it since".

A tensor goes **by value**, with one warning in the process, if:

- the release has no IPC, or the driver refuses to export the memory;
- the driver is older than 25.3, or CANN older than 8.3.RC1 (a version that cannot be read counts as
  new enough);
- it is in a private format, or is a lazy `conj()` or negated view;
- it was itself received by IPC.

An empty tensor never gives that warning. A by-value message costs the size of the view. It
loads any number of times, after the sender has gone, and without npu-compat. It keeps the device
index, dtype, shape, `Parameter`-ness and `requires_grad`. If the receiver rewrites the index that
`rebuild_npu_tensor` is given, as SGLang does, a copy follows that too.

`NPU_COMPAT_SHARE=ipc` makes each of those cases an error, and `copy` always copies. Whatever it
says, no copy is made where you asked for shared memory: `reduce_tensor`, and a tensor or module on
which `share_memory_()` or `share_memory()` was called, use IPC or raise. Those two methods move
nothing.

**Limits.** `multiprocessing.Queue` and `Pool` pickle in a thread of their own, whose current stream
is the default one. If you wrote the tensor on another stream, synchronise that stream before `put`;
`SimpleQueue` and `Pipe` pickle in your thread, and need nothing.

A copy keeps the sender's device index, whatever the receiver rewrites, in float8 and the other
dtypes with no storage class and on 2.1.0.post17 (with a warning), and on a 2.7.1 receiver that has
no `share`. A tensor whose storage was resized to 0 arrives uninitialised, or is refused by a
release with no IPC.

As on CUDA, a non-leaf tensor that requires grad and a bare storage are refused. So is a `Tensor`
subclass other than `Parameter`, except on 2.7.1 and 2.8.0 without `pickle`, where it arrives as a
plain copy as it does unpatched.
"""

from __future__ import annotations

from npu_compat import Patch, Wrap
from npu_compat.helpers.machine import has_ipc

from . import _loopback, _marks, _reducers, _reproducers


def _edits() -> list[Wrap]:
    edits = [
        Wrap("multiprocessing.reduction:ForkingPickler.__init__", _reducers.init_pickler),
        Wrap("multiprocessing.reduction:ForkingPickler.dump", _reducers.dump),
        Wrap("torch.multiprocessing.reductions:reduce_tensor", _reducers.reduce_tensor),
        Wrap("torch.multiprocessing.reductions:reduce_storage", _reducers.reduce_storage),
        Wrap("torch:Tensor.share_memory_", _marks.share_tensor),
        Wrap("torch:Tensor.is_shared", _marks.is_shared),
        Wrap("torch:nn.Module.share_memory", _marks.share_module),
    ]
    if has_ipc():
        target = "torch_npu.multiprocessing.reductions:rebuild_npu_tensor"
        edits.append(Wrap(target, _loopback.rebuild, keep_identity=True))
    return edits


PATCH = Patch(
    name="share",
    fault="cannot pass some tensors between processes",
    edits=_edits,
    symptoms=(
        "RuntimeError: _share_fd_: only available on CPU",
        "NPU function error: …AclrtIpcMemImportByKey",
        "RuntimeError: Try to share a storage without base format",
        "RuntimeError: <function Module.share_memory at …> is not supported in npu",
        "NotImplementedError: Cannot access storage of Sparse…TensorImpl",
    ),
    reproducers=_reproducers.ALL,
)
