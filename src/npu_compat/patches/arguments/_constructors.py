"""`from_dlpack` and the nested-tensor constructors."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import is_from_torch_npu, samples, stock, torch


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
    """Skip torch_npu's guard, unless the call is one that the guard is there to refuse."""
    is_jagged = hasattr(torch, "jagged") and kwargs.get("layout") is torch.jagged
    devices = [kwargs.get("device")]
    devices += [getattr(part, "device", None) for part in _parts_of(args, kwargs)]
    if not is_jagged and any(str(device).startswith("npu") for device in devices):
        return original(*args, **kwargs)
    record_use("arguments")
    return inspect.unwrap(original)(*args, **kwargs)


def _parts_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
    """The first argument, as a list. In torch 2.1, one constructor has no signature to bind."""
    by_keyword = [kwargs[name] for name in ("tensor_list", "ts", "data") if name in kwargs]
    first: Any = next(iter([*args, *by_keyword]), [])
    return first if isinstance(first, (list, tuple)) else [first]


def edits() -> Iterator[Wrap]:
    from_dlpack = torch.from_dlpack
    if is_from_torch_npu(from_dlpack) and "copy" not in from_dlpack.__code__.co_varnames:
        stock_has_options = torch.__version__ >= "2.9"
        for module in "torch", "torch.utils.dlpack":
            yield Wrap(f"{module}:from_dlpack", _from_dlpack, new_signature=stock_has_options)
    for name in "nested_tensor", "as_nested_tensor":
        if is_from_torch_npu(getattr(torch.nested, name)):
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
