"""What a device says of itself, and the back end that it has."""

from __future__ import annotations

import types
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from npu_compat import Edit, Function, Replace, Wrap, record_use, setting
from npu_compat.helpers import as_npu, chips

#: CUDA code compares with these to learn whether it has float16's cores, bfloat16 and float8.
_WITH_FLOAT16, _WITH_BFLOAT16, _WITH_FLOAT8 = (7, 0), (8, 0), (8, 9)


def _capability(device: Any = None) -> tuple[int, int]:
    record_use("cuda")
    torch.npu.get_device_properties(as_npu(device))  # It raises if there is no such device.
    if major_and_minor := setting("TORCH_NPU_DEVICE_CAPABILITY"):
        major, _, minor = major_and_minor.partition(".")
        if not (major.isdecimal() and minor.isdecimal()):
            raise ValueError(f"TORCH_NPU_DEVICE_CAPABILITY is {major_and_minor!r}, not like 8.0")
        return int(major), int(minor)
    if chips.started().name == "950":
        return _WITH_FLOAT8
    return _WITH_BFLOAT16 if _has_bfloat16() else _WITH_FLOAT16


def _has_bfloat16(including_emulation: bool = True) -> bool:
    torch.npu.init()
    return bool(torch.npu.is_bf16_supported())


def _properties(device: Any = None) -> types.SimpleNamespace:
    """torch_npu's own fields, and those of CUDA's that mean something on an NPU."""
    own = torch.npu.get_device_properties(as_npu(device))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns of each field that it leaves as None.
        fields = {name: getattr(own, name) for name in dir(own) if not name.startswith("_")}
    fields["major"], fields["minor"] = _capability(device)
    fields["multi_processor_count"] = fields.get("cube_core_num")
    fields.update(gcnArchName=own.name, is_integrated=0, is_multi_gpu_board=0)
    return types.SimpleNamespace(**fields)


class _BackEnds(dict[str, str]):
    """It answers for "cuda" and does not list it, or a process group would start HCCL twice."""

    def __missing__(self, device: str) -> str:
        if device == "cuda":
            return "hccl"
        raise KeyError(device)

    def __contains__(self, device: object) -> bool:
        return device == "cuda" or super().__contains__(device)

    def get(self, device: str, default: Any = None) -> Any:
        return self[device] if device in self else default  # noqa: SIM401


def _init_process_group(original: Function, backend: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Given none, torch starts HCCL alone but makes gloo the default, on which DDP then fails."""
    if backend is None and torch.npu.is_available():
        backend = "hccl"
    return original(backend, *args, **kwargs)


def _index_of(original: Function, device: Any, *args: Any, **kwargs: Any) -> Any:
    return original(as_npu(device), *args, **kwargs)


def _npu_if_there_is_one(original: Function) -> Any:
    return "npu" if torch.npu.is_available() else original()


def edits() -> Iterator[Edit]:
    # `transfer_to_npu` replaces this in its own module, but not where it has been imported.
    held = "torch.nn.parallel.data_parallel:_get_available_device_type"
    yield Wrap(held, _npu_if_there_is_one, keep_identity=True)
    yield Replace("torch.cuda:get_device_capability", _capability)
    yield Replace("torch.cuda:get_device_properties", _properties)
    yield Replace("torch.cuda:is_bf16_supported", _has_bfloat16)
    yield Replace("torch.cuda:get_arch_list", list)
    yield Replace("torch.cuda.nccl:is_available", lambda tensors: False)
    if back_ends := getattr(torch.distributed.Backend, "default_device_backend_map", None):
        listed = _BackEnds({device: name for device, name in back_ends.items() if device != "cuda"})
        yield Replace("torch.distributed:Backend.default_device_backend_map", listed)
    if torch.__version__ >= "2.6":
        yield Wrap("torch.distributed:init_process_group", _init_process_group)
    if hasattr(getattr(torch, "accelerator", None), "_get_device_index"):
        yield Wrap("torch.accelerator:_get_device_index", _index_of, keep_identity=True)
