"""The memory functions of `torch.accelerator` fail an internal assertion.

```python
torch.accelerator.memory_reserved()  # RuntimeError
torch.accelerator.empty_cache()  # RuntimeError
```

**Cause.** They ask torch's generic allocator interface, which torch_npu's allocator does not
implement on these releases.

**With the patch**, `empty_cache`, `get_memory_info`, `memory_stats`, its two resets and the four
functions that read it are answered by `torch.npu`.
"""

from __future__ import annotations

import functools
from typing import Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.helpers import samples, torch

#: By a function of `torch.accelerator`, its twin in `torch.npu`. The rest call `memory_stats`.
_TWINS = {
    "empty_cache": "empty_cache",
    "get_memory_info": "mem_get_info",
    "memory_stats": "memory_stats",
    "reset_accumulated_memory_stats": "reset_accumulated_memory_stats",
    "reset_peak_memory_stats": "reset_peak_memory_stats",
}
_REFUSALS = ("is not a DeviceAllocator", "is not implemented for this allocator")


def _or_twin(twin: str, original: Function, *devices: Any) -> Any:
    try:
        return original(*devices)
    except RuntimeError as error:
        if not any(refusal in str(error) for refusal in _REFUSALS):
            raise
    record_use("accelerator")
    index_of = torch.accelerator._utils._get_device_index
    indices = [None if device is None else index_of(device, optional=True) for device in devices]
    return getattr(torch.npu, twin)(*indices)


def _edits() -> list[Wrap]:
    return [
        Wrap(f"torch.accelerator:{name}", functools.partial(_or_twin, twin))
        for name, twin in _TWINS.items()
        if hasattr(getattr(torch, "accelerator", None), name)
    ]


def memory_statistics() -> None:
    samples.need_torch("2.9")
    tensor = samples.packed()
    torch.accelerator.empty_cache()
    torch.accelerator.reset_peak_memory_stats()
    samples.expect(torch.accelerator.memory_allocated() >= tensor.nbytes, "it is not counted")


def free_memory() -> None:
    samples.need_torch("2.10")
    free, total = torch.accelerator.get_memory_info()
    samples.expect(free <= total == torch.npu.mem_get_info()[1], "it differs from torch.npu's")


PATCH = Patch(
    name="accelerator",
    fault="fails in the memory functions of torch.accelerator",
    edits=_edits,
    symptoms=("device_allocator INTERNAL ASSERT FAILED",),
    reproducers=(memory_statistics, free_memory),
)
