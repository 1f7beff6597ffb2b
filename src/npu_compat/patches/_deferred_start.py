"""Starts the device late, for the calls that relied on a start which a patch has left out.

`dataloader` and `optimizer` keep torch_npu from starting the device for work on the CPU. Most of
`torch.npu` starts it on demand, but the calls here raise or give nothing until something else has.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from npu_compat import Edit, Function, Replace, Wrap
from npu_compat.helpers import is_started, torch, torch_npu

#: Of `torch.npu`, and of `torch.accelerator` where that has them.
_NEED_THE_DEVICE = (
    "memory_stats_as_nested_dict",
    "memory_stats",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
    "get_device_limit",
    "set_device_limit",
)
#: These read `memory_stats`, but are 0 on a device that has only just started, so they leave it.
_ARE_ZERO = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")
_OF_THE_ALLOCATOR = ("_snapshot", "_record_memory_history")

#: The process that would have started the device by now. A fork of it would not have the device.
_deferring_process: int | None = None


def defer() -> None:
    """Note that torch_npu would have started the device here."""
    global _deferring_process
    _deferring_process = os.getpid()


def _is_deferred() -> bool:
    return _deferring_process == os.getpid() and not is_started()


def _start_if_deferred() -> None:
    if _is_deferred() and torch.npu.is_available():
        torch.npu.synchronize()


def _after_starting(original: Function, *args: Any, **kwargs: Any) -> Any:
    _start_if_deferred()
    return original(*args, **kwargs)


def _zero_if_deferred(original: Function, *args: Any, **kwargs: Any) -> Any:
    return 0 if _is_deferred() else original(*args, **kwargs)


class Generators(tuple[Any, ...]):
    """Stands for `torch.npu.default_generators`, which is empty until a start replaces it."""

    def _current(self) -> tuple[torch.Generator, ...]:
        _start_if_deferred()
        generators = torch_npu.npu.default_generators
        return () if isinstance(generators, Generators) else generators

    def __getitem__(self, index: Any) -> Any:
        return self._current()[index]

    def __iter__(self) -> Iterator[torch.Generator]:
        return iter(self._current())

    def __len__(self) -> int:
        return len(self._current())


def edits() -> Iterator[Edit]:
    modules = {"torch_npu.npu": torch_npu.npu}
    if hasattr(torch, "accelerator"):
        modules["torch.accelerator"] = torch.accelerator
    for module_name, module in modules.items():
        for names, wrapper in (_NEED_THE_DEVICE, _after_starting), (_ARE_ZERO, _zero_if_deferred):
            for name in names:
                if hasattr(module, name):
                    yield Wrap(f"{module_name}:{name}", wrapper)
    for name in _OF_THE_ALLOCATOR:
        if hasattr(torch_npu.npu.memory, name):
            yield Wrap(f"torch_npu.npu.memory:{name}", _after_starting)
    if not is_started() and hasattr(torch_npu.npu, "default_generators"):
        yield Replace("torch_npu.npu:default_generators", Generators())
