"""The names that a checkpoint may use without being trusted."""

from __future__ import annotations

import codecs
import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

NPU_REBUILD = "torch_npu.utils.storage._rebuild_npu_tensor"
NPU_FORMAT = "torch_npu.npu._format.Format"
#: Each is given a storage, an offset, sizes and strides first.
DENSE = {
    "torch._utils._rebuild_tensor",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    NPU_REBUILD,
}
#: They look at the values of the tensors that they are given.
READING = {
    "torch._utils._rebuild_qtensor",
    "torch._utils._rebuild_sparse_tensor",
    "torch._utils._rebuild_nested_tensor",
}
OTHER_TENSORS = {
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_meta_tensor_no_storage",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._tensor._rebuild_from_type_v2",
    "torch.serialization._get_layout",
    "torch.nn.parameter.Parameter",
    "torch.Tensor",
    "torch.device",
}


class DenseArguments(NamedTuple):
    """What any function in DENSE is given."""

    storage: Any
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]
    requires_grad: bool
    #: None if it is the storage's.
    dtype: torch.dtype | None
    #: Whether it is conjugated or negated, and torch_npu's description of the storage.
    metadata: dict[str, bool]
    npu_format: int | None

    @classmethod
    def parse(cls, function: str, args: tuple[Any, ...]) -> DenseArguments:
        storage, offset, size, stride, *more = args
        requires_grad, _hooks, *extras = more or (False, None)
        dtype = extras.pop(0) if function.endswith("_v3") else None
        npu_format = int(extras.pop(0)) if function == NPU_REBUILD else None
        metadata = extras[0] if extras and isinstance(extras[0], dict) else {}
        return cls(storage, offset, size, stride, bool(requires_grad), dtype, metadata, npu_format)


def _encode(text: str, encoding: str) -> bytes:
    """How protocol 2 spells bytes. Another codec's name would import a module."""
    return codecs.encode(text, {"latin1": "latin1"}[encoding])


VALUES: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    "builtins.set": set,
    "builtins.complex": complex,
    "builtins.bytearray": bytearray,
    "builtins.bytes": bytes,
    "_codecs.encode": _encode,
    "torch.Size": torch.Size,
    NPU_FORMAT: int,
}


def full_name(module: str, name: str) -> str:
    return f"{'builtins' if module == '__builtin__' else module}.{name}"


def constant(name: str) -> Any:
    """A dtype or a quantization scheme, or None. A storage's class counts as its dtype."""
    module, _, short = name.rpartition(".")
    if name == "torch.storage.UntypedStorage":
        return torch.uint8
    if module in ("torch", "torch.cuda", "torch.npu", "torch_npu.npu"):
        value = torch.storage._storage_type_to_dtype_map().get(short, vars(torch).get(short))
        return value if isinstance(value, (torch.dtype, torch.qscheme)) else None
    return None


def is_known(name: str) -> bool:
    return name in {*DENSE, *READING, *OTHER_TENSORS, *VALUES} or constant(name) is not None
