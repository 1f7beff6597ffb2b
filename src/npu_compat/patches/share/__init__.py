"""NPU tensors cannot be passed between processes, or loaded by the process that sent them. A sparse
CPU tensor hangs a `DataLoader`.

```python
queue = torch.multiprocessing.get_context("spawn").Queue()
queue.put(torch.ones(3).npu())
queue.get()  # RuntimeError, or it never returns.
```

**Cause.** Releases before 2.6.0.post3, except 2.1.0.post17, cannot map one process's device memory
into another, which is called IPC. Later ones always send an IPC handle, even where the driver, the
format or the receiver cannot use one. They also lack torch's way with sparse and nested CPU
tensors.

**With the patch**, an NPU tensor passes through `ForkingPickler`, queues, pools, `mp.spawn` and
`DataLoader`. Everything else goes to stock torch's reducer. A reducer that you have registered is
asked first. [`examples/share_round_trip.py`](../examples/share_round_trip.py) sends a tensor as
text.

A tensor goes **by IPC** where it can. The receiver maps the sender's memory, so the sender must
stay alive. The receiver sees the writes that were queued on the sending thread's current stream.
If the sender loads its own message, it gets a view of the original, or an error if it has freed
that.

A tensor goes **by value**, with one warning in the process, if:

- the release has no IPC;
- the driver refuses to export memory, which the patch asks it once for each device;
- the driver is older than 25.3, or CANN older than 8.3.RC1, where their versions can be read;
- the tensor is in a private format, or is a lazy `conj()` or negated view;
- it was itself received by IPC, or torch_npu did not allocate its memory.

Such a message is as large as the view. It loads any number of times, after the sender has gone,
and without npu-compat. It keeps the device index, dtype, shape and `requires_grad`, and a
`Parameter` stays one. If the receiver rewrites the device index of IPC messages, as SGLang does, a
copy goes to that device too. An empty tensor gives no warning.

`NPU_COMPAT_SHARE=ipc` raises in place of sending a copy, and `NPU_COMPAT_SHARE=copy` always sends
one. But no copy is ever sent where you asked for shared memory: `reduce_tensor` uses IPC or raises,
and so does a tensor or module after `share_memory_()` or `share_memory()`. Those two methods move
nothing.

**Limits.**

- `Queue` and `Pool` pickle in a thread of their own, which waits only for the default stream. If
  you wrote the tensor on another stream, synchronise that stream before `put`. `SimpleQueue` and
  `Pipe` pickle in your thread, and need nothing.
- On 2.1.0.post17, a copy ignores a device index that the receiver rewrites, with a warning.
- A 2.7.1 receiver without `share` ignores a rewritten index too.
- A tensor whose storage was resized to 0 arrives uninitialised, or is refused if there is no IPC.
- A bare storage is refused, and so is a non-leaf tensor that requires grad, as on CUDA.
- A `Tensor` subclass other than `Parameter` is refused. On 2.7.1 and 2.8.0 without `pickle`, it
  arrives as a copy instead, as it does unpatched.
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
        "_npu_reduce_tensor\nNotImplementedError: Cannot access storage of Sparse…TensorImpl",
    ),
    reproducers=_reproducers.ALL,
)
