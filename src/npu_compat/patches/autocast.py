"""`DataParallel` runs its replicas with autocast off, with no error.

```python
with torch.autocast("npu", torch.float16):
    torch.nn.DataParallel(model)(inputs).dtype  # torch.float32
```

On some releases `autocast("npu", torch.float32)` also switches autocast off, with a warning. So
half-precision inputs are not raised to float32. Under `transfer_to_npu`, torch's queries and
`custom_fwd` see `autocast("cuda")` as off, so `cast_inputs` is ignored.

**Cause.** The threads that run the replicas copy CUDA's autocast state, not the NPU's. And float32
is missing from the dtypes that torch_npu lists for autocast.

**With the patch**, each replica runs under the caller's autocast and its dtype, and float32 is
accepted. Under `transfer_to_npu`, a question about CUDA's autocast is one about the NPU's.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from npu_compat import Edit, Function, Patch, Wrap, record_use
from npu_compat.helpers import TRANSFER, samples, torch, torch_npu


def _under_autocast(dtype: torch.dtype, replica: Function, /, *args: Any, **kwargs: Any) -> Any:
    with torch.autocast("npu", dtype):
        return replica(*args, **kwargs)


def _apply(original: Function, replicas: Any, *args: Any) -> Any:
    if torch.npu.is_autocast_enabled():
        record_use("autocast")
        dtype = torch.npu.get_autocast_dtype()
        replicas = [functools.partial(_under_autocast, dtype, replica) for replica in replicas]
    return original(replicas, *args)


def _dtypes(original: Function) -> list[torch.dtype]:
    dtypes = list(original())
    return dtypes if torch.float32 in dtypes else [*dtypes, torch.float32]


def _edits() -> Iterator[Wrap]:
    yield Wrap("torch_npu.npu:get_amp_supported_dtype", _dtypes)
    yield Wrap("torch.nn.parallel.data_parallel:parallel_apply", _apply, keep_identity=True)
    if hasattr(getattr(torch_npu.utils, "_module", None), "_parallel_apply"):
        yield Wrap("torch_npu.utils._module:_parallel_apply", _apply)


def _edits_after_transfer() -> Iterator[Edit]:
    from .transfer import _autocast

    return _autocast.edits()


def replicas_keep_autocast() -> None:
    inputs = [(torch.ones(1).npu(),), (torch.ones(1).to(samples.second_device()),)]
    replicas = [lambda _: torch.npu.is_autocast_enabled()] * 2
    parallel = torch.nn.DataParallel(torch.nn.Identity(), [0, 1])
    with torch.autocast("npu"):
        samples.expect(all(parallel.parallel_apply(replicas, inputs, ({}, {}))), "autocast is off")


def float32() -> None:
    with torch.autocast("npu", torch.float32):
        samples.expect(torch.npu.is_autocast_enabled(), "autocast is off")


PATCH = Patch(
    name="autocast",
    fault="switches autocast off in replicas, or for float32",
    edits=_edits,
    edits_after={TRANSFER: _edits_after_transfer},
    reproducers=(replicas_keep_autocast, float32),
    mends_wrong_results=True,
)
