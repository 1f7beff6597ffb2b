"""Under `torch_npu.contrib.transfer_to_npu`, some CUDA code is not translated. The patch edits
nothing until a script imports that module.

```python
from torch_npu.contrib import transfer_to_npu

torch.ones(1).cuda("cuda:0")  # RuntimeError
torch.jit.script(model).save("model.pt")  # AttributeError
```

There are more such faults:

- `torch.cuda.memory`, `jit.load` and some factories still go to CUDA.
- Cached functions, such as Inductor's `get_gpu_type`, lose `cache_clear`.

What `transfer_to_npu` gets wrong with no error is mended by default, in
[`arguments`](#arguments) and [`autocast`](#autocast). This patch mends that too.

**Cause.** `transfer_to_npu` wraps a list of functions, and makes `jit.script` do nothing. Its
wrappers are plain functions, which lack what the originals had.

**With the patch**, the functions above are covered too. A wrapped factory such as `torch.zeros`
pickles, is what `__torch_function__` is given, and can be scripted. `isinstance` works for
generators and events. `jit.script` compiles; if it cannot, it warns and returns its argument.

**Why it is on request.** Functions that ran as Python now run as TorchScript, which does not
translate "cuda".

**Limits.**

- `jit.script_method` still does nothing.
- `x.device.type` is still "npu".
"""

import pickle
from collections.abc import Iterator

from npu_compat import Edit, Patch
from npu_compat.helpers import TRANSFER, import_transfer, samples, torch


def _edits() -> Iterator[Edit]:
    from . import _arguments, _autocast, _script, _stand_ins  # Most jobs never get here.

    yield from _arguments.edits()
    yield from _stand_ins.edits()
    yield from _autocast.edits()
    yield _script.ALWAYS


def cuda_code() -> None:
    """One reproducer for all, as the import takes seconds."""
    import tempfile

    import_transfer()
    samples.expect_same(torch.ones(1).cuda("cuda:0"), torch.asarray([1.0], device="cuda:0"))
    with tempfile.TemporaryDirectory() as folder:
        for name in "run_cuda.pt", "run_npu.pt":
            torch.save(name, f"{folder}/{name}")
        samples.expect("cuda" in torch.load(f"{folder}/run_cuda.pt"), "it opened another file")
    with torch.autocast("cuda", torch.float16):
        samples.expect(torch.is_autocast_enabled(), "autocast is reported as off")
    samples.expect(isinstance(torch.default_generator, torch.Generator), "it is no Generator")
    samples.expect(pickle.loads(pickle.dumps(torch.zeros)) is torch.zeros, "it pickles as another")
    samples.expect(
        isinstance(torch.jit.script(torch.nn.ReLU()), torch.jit.ScriptModule), "no script"
    )


PATCH = Patch(
    name="transfer",
    fault="leaves some CUDA code untranslated under transfer_to_npu",
    edits=_edits,
    waits_for=TRANSFER,
    requires=("module",),
    symptoms=("RuntimeError: Invalid device, must be npu device",),
    reproducers=(cuda_code,),
    default=False,
)
