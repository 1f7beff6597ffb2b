"""`module.npu(1)` goes to the current device, and `module.npu(torch.device(...))` may raise.

torch_npu's `Module.npu` drops its argument or, on later releases, takes it for an index.
Its `Module.to` does the same work and reads the device properly.
"""

from __future__ import annotations

import sys
from typing import Any

from .._edits import Function, Wrap
from .._patch import Patch
from . import _trials
from ._torch import torch


def _npu(original: Function, module: Any, device: Any = None) -> Any:
    if device is None:
        return original(module)
    name = str(device if isinstance(device, (str, torch.device)) else torch.device("npu", device))
    if "torch_npu.contrib.transfer_to_npu" in sys.modules:
        name = name.replace("cuda", "npu")
    if torch.device(name).type != "npu":
        raise RuntimeError(f"Invalid device {name!r}, must be an npu device")
    if (torch.device(name).index or 0) >= torch.npu.device_count():  # Some releases would abort.
        raise RuntimeError(f"Invalid device {name!r}: there are {torch.npu.device_count()} NPUs")
    return torch.nn.Module.to(module, name)


def _edits() -> list[Wrap]:
    # transfer_to_npu makes `cuda` another name for `npu`.
    names = [it for it in ("npu", "cuda") if getattr(torch.nn.Module, it) is torch.nn.Module.npu]
    return [Wrap(f"torch:nn.Module.{name}", _npu) for name in names]


def _expect_on_second_device(device: Any) -> None:
    expected = _trials.second_device()
    actual = torch.nn.Linear(2, 2).npu(device).weight.device
    _trials.expect(actual == expected, f"it went to {actual}")


def by_index() -> None:
    _expect_on_second_device(1)


def by_device() -> None:
    _expect_on_second_device(torch.device("npu:1"))


PATCH = Patch(
    name="module",
    revision=1,
    fault="mishandles the device in Module.npu(device)",
    edits=_edits,
    reproducers=(by_index, by_device),
    default=False,
)
