"""Takes CUDA's autocast to mean the NPU's. The patch `autocast` makes these edits too."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from npu_compat import Edit, Replace, Wrap
from npu_compat.helpers import as_npu, torch

from ._arguments import any_argument
from ._builtin import Builtin

#: They take a device's type, and with none they mean CUDA.
_AUTOCAST = (
    "is_autocast_enabled",
    "set_autocast_enabled",
    "get_autocast_dtype",
    "set_autocast_dtype",
)


class _AutocastSetting(Builtin):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "device_type" in kwargs:
            kwargs["device_type"] = as_npu(kwargs["device_type"])
        elif args and isinstance(args[0], str):
            args = as_npu(args[0]), *args[1:]
        else:
            return getattr(torch.npu, self._self_name)(*args, *kwargs.values())
        return self.__wrapped__(*args, **kwargs)


def edits() -> Iterator[Edit]:
    torch.jit._builtins._get_builtin_table()  # It must meet the builtins before they are replaced.
    for name in _AUTOCAST:
        if inspect.isbuiltin(builtin := inspect.unwrap(getattr(torch, name, None))):  # type: ignore[arg-type]
            yield Replace(f"torch:{name}", _AutocastSetting(builtin, name))
    yield Replace("torch:get_autocast_gpu_dtype", torch.npu.get_autocast_dtype)
    yield Replace("torch:set_autocast_gpu_dtype", torch.npu.set_autocast_dtype)
    for name in "custom_fwd", "custom_bwd":
        if hasattr(torch.amp, name):
            yield Wrap(f"torch:amp.{name}", any_argument)
