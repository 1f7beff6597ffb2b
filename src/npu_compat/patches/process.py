"""Importing torch_npu changes settings of the whole process, with no error.

```python
warnings.simplefilter("ignore", FutureWarning)
import torch_npu
warnings.warn("old", FutureWarning)  # It is shown.
```

The import, and that of `transfer_to_npu`, overrides your warning filters and your routing of
warnings, as by `logging.captureWarnings`. If torch_npu is imported before torch, child processes
have no `torch.npu`. On some releases, each process starts a pool of compiler workers. And each loop
over a `DataLoader` removes whatever wraps its iterator's `__next__`.

**Cause.** torch_npu's modules call `warnings.filterwarnings("once")`, set `warnings.showwarning`,
leave `TORCH_DEVICE_BACKEND_AUTOLOAD=0` in the environment, and import Inductor. Its profiler hook
assigns `__next__` anew for each loader.

**With the patch**, the import leaves those as it found them, and the workers start when something
is compiled. The profiler still gets its `dataloader` ranges.

**Why it is on request.** Your own `error` filter applies again, and a child that imports torch now
loads torch_npu too.

**Limits.**

- Turn it on before torch_npu is imported. After that, it mends only the loaders.
- `revert` does not redo what the import would have done.
- If your program has its own `showwarning`, `TORCH_NPU_DISABLED_WARNING` no longer filters what
  reaches it.
"""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from npu_compat import Function, Patch, Wrap, record_use, status
from npu_compat.helpers import TRANSFER, samples, torch, torch_npu

_PROFILER_HOOKS = "torch_npu.profiler._add_mstx_patch"


@contextlib.contextmanager
def _keeping_filters() -> Iterator[None]:
    """Drop torch_npu's two blanket filters. Those of torch and numpy name a message or a module."""
    before = list(warnings.filters)
    show = warnings.showwarning
    yield
    blanket = [("once", None, category, None, 0) for category in (Warning, FutureWarning)]
    added = [rule for rule in warnings.filters if rule not in before and rule not in blanket]
    warnings.resetwarnings()  # This also makes Python forget which warnings it has shown.
    warnings.filters[:] = [*added, *before]  # type: ignore[index]
    if show.__module__ != "warnings":
        warnings.showwarning = show
    record_use("process")


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    names = "TORCH_DEVICE_BACKEND_AUTOLOAD", "TORCH_WARM_POOL"
    before = {name: os.environ.get(name) for name in names}
    os.environ.setdefault("TORCH_WARM_POOL", "0")
    try:
        with _keeping_filters():
            yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _iterate(original: Function, loader: Any) -> Any:
    """Skip torch_npu's `__iter__`, which assigns `__next__`. `_next_batch` does its job."""
    return sys.modules[_PROFILER_HOOKS].original_iter(loader)


def _next_batch(original: Function, iterator: Any) -> Any:
    span = torch_npu.npu.mstx.range_start("dataloader")
    try:
        return original(iterator)
    finally:
        if span is not None:
            torch_npu.npu.mstx.range_end(span)


def _edits() -> list[Wrap]:
    if not hasattr(sys.modules.get(_PROFILER_HOOKS), "original_iter"):
        return []
    return [
        Wrap("torch.utils.data.dataloader:DataLoader.__iter__", _iterate),
        Wrap("torch.utils.data.dataloader:_BaseDataLoaderIter.__next__", _next_batch),
    ]


_IMPORT = """
import os, sys, warnings, _npu_compat_hook
_npu_compat_hook.install()
warnings.showwarning = show = lambda *args: None
import torch_npu
pools = getattr(sys.modules.get("torch._inductor.async_compile"), "_pool_set", ())
faults = {
    "a filter was overridden": ("once", None, FutureWarning, None, 0) in warnings.filters,
    "showwarning was replaced": warnings.showwarning is not show,
    "children lose torch.npu": os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD") == "0",
    "workers were started": pools,
}
print("", "; ".join(name for name, is_seen in faults.items() if is_seen), sep="\\n", flush=True)
os._exit(0)
"""


def the_import_changes_no_setting() -> None:
    import subprocess

    active = ",".join(name for name, patch in status().items() if patch.state == "active")
    variables = {**os.environ, "NPU_COMPAT": active or "off", "NPU_COMPAT_FORCE": "1"}
    variables.pop("TORCH_DEVICE_BACKEND_AUTOLOAD", None)
    printed = subprocess.check_output([sys.executable, "-c", _IMPORT], env=variables, text=True)
    samples.expect(not printed.splitlines()[-1], printed.splitlines()[-1])


def loaders_keep_others_wrappers() -> None:
    iterator = torch.utils.data.dataloader._SingleProcessDataLoaderIter
    iterator.__next__ = lambda self: "wrapped"
    batch = next(iter(torch.utils.data.DataLoader([1])))
    samples.expect(isinstance(batch, str), "the wrapper was removed")


PATCH = Patch(
    name="process",
    fault="changes the warnings, variables and hooks of the whole process",
    edits=_edits,
    on_import={"torch_npu": _importing, TRANSFER: _keeping_filters},
    reproducers=(the_import_changes_no_setting, loaders_keep_others_wrappers),
    default=False,
)
