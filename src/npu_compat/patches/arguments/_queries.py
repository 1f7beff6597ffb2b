"""Questions about a device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import as_npu, samples, torch


def _indexed(device: Any) -> Any:
    """The index of an NPU that is named. Anything else is left for torch_npu to judge."""
    if not isinstance(device, (str, torch.device)) or not str(as_npu(device)).startswith("npu"):
        return device
    record_use("arguments")
    index = torch.device(as_npu(device)).index
    return torch.npu.current_device() if index is None else index


def _by_device(original: Function, device: Any = None) -> Any:
    return original(_indexed(device))


def _by_either_name(original: Function, device_name: Any = None, *, device: Any = None) -> Any:
    return original(_indexed(device_name if device is None else device))


def _can_access(
    original: Function,
    device_id: Any = None,
    peer_device_id: Any = None,
    *,
    device: Any = None,
    peer_device: Any = None,
) -> Any:
    own = device_id if device is None else device
    peer = peer_device_id if peer_device is None else peer_device
    return original(_indexed(own), _indexed(peer))


def _has_bfloat16(original: Function, including_emulation: bool = True) -> Any:
    return original()


def edits() -> Iterator[Wrap]:
    for name, wrapper, lacking in (
        ("get_device_name", _by_either_name, "device"),
        ("get_device_properties", _by_either_name, "device"),
        ("can_device_access_peer", _can_access, "device"),
        ("is_bf16_supported", _has_bfloat16, "including_emulation"),
    ):
        code = getattr(getattr(torch.npu, name, None), "__code__", None)
        if code and lacking not in code.co_varnames[: code.co_argcount]:
            yield Wrap(f"torch_npu.npu:{name}", wrapper, new_signature=True)
    for name in "mem_get_info", "get_per_process_memory_fraction":
        if hasattr(torch.npu, name):
            yield Wrap(f"torch_npu.npu:{name}", _by_device)


def device_by_keyword() -> None:
    samples.expect(
        torch.npu.get_device_name(device=0) == torch.npu.get_device_name(0), "it differs"
    )


def device_without_index() -> None:
    samples.expect(torch.npu.mem_get_info("npu")[1] == torch.npu.mem_get_info()[1], "it differs")
