"""`from_dlpack` and the nested-tensor constructors."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import samples
from npu_compat.helpers.modules import stock, torch


def _from_dlpack(
    original: Function, ext_tensor: Any, *, device: Any = None, copy: Any = None
) -> Any:
    if device is None and copy is None:
        return original(ext_tensor)
    record_use("arguments")
    is_on_npu = isinstance(ext_tensor, torch.Tensor) and ext_tensor.device.type == "npu"
    if not is_on_npu and not str(device).startswith("npu"):
        return stock("torch.utils.dlpack:from_dlpack")(ext_tensor, device=device, copy=copy)
    shared = original(ext_tensor)
    result = shared.to(shared.device if device is None else device, copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError(f"cannot move a tensor from {shared.device} to {device} with copy=False")
    return result


def _nested(original: Function, *args: Any, **kwargs: Any) -> Any:
    """torch_npu's guard reads the first argument as a list that is there and is not empty."""
    unguarded = inspect.unwrap(original)
    # In torch 2.1, one of the two is a builtin, and has no signature to bind.
    parts = args[0] if args else kwargs.get("tensor_list", kwargs.get("ts", kwargs.get("data")))
    parts = parts if isinstance(parts, (list, tuple)) else [parts]
    places = [kwargs.get("device"), *(getattr(it, "device", None) for it in parts)]
    is_jagged = kwargs.get("layout") is getattr(torch, "jagged", ...)
    if not is_jagged and any(str(it).startswith("npu") for it in places):
        return original(*args, **kwargs)
    record_use("arguments")
    return unguarded(*args, **kwargs)


def _is_torch_npus(function: Any) -> bool:
    return "torch_npu" in getattr(function, "__globals__", {}).get("__name__", "")


def edits() -> Iterator[Wrap]:
    if _is_torch_npus(torch.from_dlpack) and "copy" not in torch.from_dlpack.__code__.co_varnames:
        for module in "torch", "torch.utils.dlpack":
            yield Wrap(
                f"{module}:from_dlpack", _from_dlpack, new_signature=torch.__version__ >= "2.9"
            )
    for name in "nested_tensor", "as_nested_tensor":
        if _is_torch_npus(getattr(torch.nested, name)):
            yield Wrap(f"torch.nested:{name}", _nested)


def dlpack_options() -> None:
    samples.need_torch("2.9")
    source = torch.ones(2)
    copied = torch.from_dlpack(source, device="cpu", copy=True)
    samples.expect(copied.equal(source) and copied.data_ptr() != source.data_ptr(), "it is no copy")


def nested_tensors_on_the_cpu() -> None:
    for construct in torch.nested.nested_tensor, torch.nested.as_nested_tensor:
        samples.expect_same(construct([torch.ones(1), torch.ones(2)])[1], torch.ones(2))


def jagged_tensor() -> None:
    samples.need_torch("2.4")
    parts = [torch.ones(1).npu(), torch.ones(2).npu()]
    nested = torch.nested.as_nested_tensor(parts, layout=torch.jagged)
    samples.expect_same(nested.values(), torch.ones(3).npu())
