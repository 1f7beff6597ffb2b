"""With a CUDA build of torch, `DataParallel` aborts the process. That is the build which
`pip install torch` gives on x86-64.

```python
torch.nn.DataParallel(model.npu())(inputs)  # terminate called after throwing 'c10::Error'
```

**Cause.** torch_npu adds its own scatter, gather and broadcast as overloads of torch's. A CUDA
build has those already, with the same parameters, so CUDA's are the ones that run.

**With the patch**, they copy between NPUs. With a CPU build of torch, it edits nothing.

**Limits.** A broadcast is one copy for each tensor and device, and does not use HCCL.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.helpers import samples, torch

if TYPE_CHECKING:
    from torch import Tensor


def _on(index: int, tensor: Tensor) -> Tensor:
    return tensor.to(torch.device("npu", index))


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, _: object
) -> list[Tensor]:
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(sizes, dim)
    return [_on(index, chunk) for index, chunk in zip(devices, chunks)]


def _scatter_out(tensor: Tensor, out: Sequence[Tensor], dim: int, _: object) -> list[Tensor]:
    chunks = tensor.split([target.size(dim) for target in out], dim)
    return [target.copy_(chunk) for target, chunk in zip(out, chunks)]


def _gather(tensors: Sequence[Tensor], dim: int, index: int) -> Tensor:
    return torch.cat([each.cpu() if index == -1 else _on(index, each) for each in tensors], dim)


def _gather_out(tensors: Sequence[Tensor], out: Tensor, dim: int) -> Tensor:
    return torch.cat([each.to(out.device) for each in tensors], dim, out=out)


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [_on(index, tensor) for index in devices]


def _broadcast_out(tensor: Tensor, out: Sequence[Tensor]) -> list[Tensor]:
    return [target.copy_(tensor) for target in out]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], _: int
) -> list[list[Tensor]]:
    return [[_on(index, tensor) for tensor in tensors] for index in devices]


def _unless_for_gpus(copy: Function, original: Function, source: Any, *args: Any) -> Any:
    tensors = [source] if torch.is_tensor(source) else source
    if not any(each.device.type == "npu" for each in tensors) and torch._C._cuda_getDeviceCount():
        return original(source, *args)
    record_use("parallel")
    return copy(source, *args)


def _suit_nccl(original: Function, tensors: Sequence[Tensor]) -> Any:
    return not any(each.device.type == "npu" for each in tensors) and original(tensors)


def _edits() -> Iterator[Wrap]:
    if not torch.version.cuda:
        return
    yield Wrap("torch.cuda.nccl:is_available", _suit_nccl)
    copies: list[Function] = [_scatter, _scatter_out, _gather, _gather_out]
    copies += [_broadcast, _broadcast_out, _broadcast_coalesced]
    for copy in copies:
        yield Wrap(f"torch._C:{copy.__name__}", functools.partial(_unless_for_gpus, copy))


def scatter_and_gather() -> None:
    if not torch.version.cuda:
        return
    second = samples.second_device()
    parts = torch.nn.parallel.comm.scatter(torch.arange(4.0).npu(), [0, 1])
    samples.expect(parts[1].device == second, f"a part went to {parts[1].device}")
    samples.expect_same(torch.nn.parallel.comm.gather(parts, 0, 0), torch.arange(4.0).npu())


PATCH = Patch(
    name="parallel",
    fault="aborts in DataParallel, with a CUDA build of torch",
    edits=_edits,
    reproducers=(scatter_and_gather,),
)
