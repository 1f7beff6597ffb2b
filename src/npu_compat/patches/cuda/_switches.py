"""The switches of `torch.backends`. Those for TF32 move the NPU's for HF32, which is as exact."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch

from npu_compat import Edit, Function, Wrap, record_use, warn
from npu_compat.helpers.caller import find_caller


def _tf32_switches() -> dict[str, bool]:
    """By the NPU's name for each. From torch 2.9, the older queries raise if the newer are used."""
    if precision_of := getattr(torch._C, "_get_fp32_precision_getter", None):
        return {kind: precision_of("cuda", kind) == "tf32" for kind in ("matmul", "conv")}
    return {"matmul": torch._C._get_cublas_allow_tf32(), "conv": torch._C._get_cudnn_allow_tf32()}


def _set_hf32(kind: str, is_allowed: bool) -> None:
    record_use("cuda")
    getattr(torch.npu, kind).allow_hf32 = is_allowed


def _set(original: Function, *args: Any, **kwargs: Any) -> Any:
    before = _tf32_switches()
    result = original(*args, **kwargs)
    for kind, is_allowed in _tf32_switches().items():
        if is_allowed != before[kind]:  # Set at once, it would start the device.
            torch.npu._lazy_call(functools.partial(_set_hf32, kind, is_allowed))
    return result


def _set_of_cudnn(original: Function, switches: object, name: str, value: object) -> None:
    if name == "deterministic" and value and not torch.are_deterministic_algorithms_enabled():
        advice = "For the same results in each run, call torch.use_deterministic_algorithms(True)."
        warn(f"the NPU has no cudnn.deterministic. {advice}", find_caller().line)
    _set(original, switches, name, value)


def edits() -> Iterator[Edit]:
    yield Wrap("torch.backends.cuda:cuBLASModule.__setattr__", _set)
    yield Wrap("torch.backends.cudnn:CudnnModule.__setattr__", _set_of_cudnn)
    yield Wrap("torch.backends.cudnn:m.set_flags", _set)
    yield Wrap("torch:set_float32_matmul_precision", _set)
    if hasattr(torch.backends, "_FP32Precision"):
        yield Wrap("torch.backends:_FP32Precision.__setattr__", _set)
        yield Wrap("torch.backends:GenericModule.__setattr__", _set)
