"""Code that says "cuda" does not run on the NPU. This patch mends no fault, so only its name turns
it on, and `all` leaves it out. [Running CUDA code](porting.md) is the guide.

```python
torch.ones(2, device="cuda")  # AssertionError: Torch not compiled with CUDA enabled
```

**Cause.** torch_npu's translator, `transfer_to_npu`, has to be imported by each process. It leaves
out much that programs use: the capability, CUDA's back end, the profiler's table, nvtx and more.

**With the patch**, `transfer_to_npu` is imported with torch, and the rest is translated too. What
cannot be raises, and names your line.

**Limits.**

- `revert` takes off this patch's own edits. It cannot undo `transfer_to_npu`, so "cuda" goes on
  meaning the NPU until the process ends. Nor does it restore `ASCEND_RT_VISIBLE_DEVICES`, the
  switches of `torch.npu`, or a `flash_attn` that has been imported.
- `npu_compat.apply("cuda")` reaches only its own process and its forks. `NPU_COMPAT=+cuda` reaches
  every worker.
- `import torch` takes some seconds longer, as `transfer_to_npu` imports Inductor.
"""

from __future__ import annotations

import contextlib
import importlib.metadata
import sys
import warnings
from collections.abc import Iterator

from npu_compat import Edit, Patch
from npu_compat.helpers import TRANSFER, import_transfer, samples, torch

from . import _visible


@contextlib.contextmanager
def _importing_transfer() -> Iterator[None]:
    """Keep `transfer_to_npu` quiet, and from importing transformers, accelerate and their like.

    It imports those that are installed, to hide CUDA from them. Here one of them may be half
    imported, having just asked for torch. And they need no hiding, as their CUDA code now runs.
    """
    version_of = importlib.metadata.version

    def unless_transfer_asks(distribution_name: str) -> str:
        if sys._getframe(1).f_globals.get("__name__") == TRANSFER:
            raise importlib.metadata.PackageNotFoundError(distribution_name)
        return version_of(distribution_name)

    importlib.metadata.version = unless_transfer_asks
    try:
        with warnings.catch_warnings(record=True):
            yield
    finally:
        importlib.metadata.version = version_of


def _edits() -> Iterator[Edit]:
    yield from _visible.edits()
    import_transfer()


def _edits_after_transfer() -> Iterator[Edit]:
    # Most jobs never get here.
    from . import _devices, _modules, _profiling, _refusals, _runtime, _switches

    for part in _devices, _runtime, _switches, _profiling, _modules, _refusals:
        yield from part.edits()


def _edits_of_flex_attention() -> Iterator[Edit]:
    from . import _flex

    return _flex.edits()


def _edits_of_triton() -> Iterator[Edit]:
    from . import _refusals

    return _refusals.edits_of_triton()


def cuda_script() -> None:
    was_available = torch.cuda.is_available()
    import_transfer()
    samples.expect(was_available, "torch.cuda.is_available() is False")
    with torch.cuda.nvtx.range("step"), torch.profiler.profile() as profile:
        samples.expect_same(torch.ones(1, device="cuda") + 1, torch.full([1], 2.0).npu())
    samples.expect("aten::add" in profile.key_averages().table(), "the profiler has no table")
    samples.expect(torch.cuda.get_device_capability() >= (7, 0), "it has no capability")


PATCH = Patch(
    name="cuda",
    fault='does not run code that says "cuda"',
    edits=_edits,
    on_import={"torch_npu": _visible.from_the_start, TRANSFER: _importing_transfer},
    edits_after={
        TRANSFER: _edits_after_transfer,
        "torch.nn.attention.flex_attention": _edits_of_flex_attention,
        "triton.runtime.driver": _edits_of_triton,
    },
    requires=("transfer", "process", "oom"),
    reproducers=(cuda_script,),
    default=False,
    only_by_name=True,
)
