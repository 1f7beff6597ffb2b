"""`module.npu(1)` goes to the current device, and `module.npu(torch.device("npu:1"))` does that or
raises.

**Cause.** `Module.npu` drops its argument or, on later releases, takes it for an index.

**With the patch**, it takes what `Module.cuda` takes: an index, a string or a `torch.device`.

**Why it is on request.** `module.npu(0)` really goes to device 0, whatever the current device is.
"""

from __future__ import annotations

from typing import Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.helpers import samples
from npu_compat.helpers.modules import as_npu, torch


def _npu(original: Function, module: Any, device: Any = None) -> Any:
    if device is None:
        return original(module)
    name = str(device if isinstance(device, (str, torch.device)) else torch.device("npu", device))
    name = as_npu(name)
    if torch.device(name).type != "npu":
        raise RuntimeError(f"Invalid device {name!r}, must be an npu device")
    if (torch.device(name).index or 0) >= torch.npu.device_count():  # Some releases would abort.
        raise RuntimeError(f"Invalid device {name!r}: there are {torch.npu.device_count()} NPUs")
    record_use("module")
    return torch.nn.Module.to(module, name)


def _edits() -> list[Wrap]:
    # transfer_to_npu makes `cuda` another name for `npu`.
    names = [it for it in ("npu", "cuda") if getattr(torch.nn.Module, it) is torch.nn.Module.npu]
    return [Wrap(f"torch:nn.Module.{name}", _npu) for name in names]


def _expect_on_second_device(device: Any) -> None:
    expected = samples.second_device()
    actual = torch.nn.Linear(2, 2).npu(device).weight.device
    samples.expect(actual == expected, f"it went to {actual}")


def by_index() -> None:
    _expect_on_second_device(1)


def by_device() -> None:
    _expect_on_second_device(torch.device("npu:1"))


PATCH = Patch(
    name="module",
    fault="mishandles the device in Module.npu(device)",
    edits=_edits,
    symptoms=("device(): argument 'index' (position 2) must be int, not torch.device",),
    reproducers=(by_index, by_device),
    default=False,
)
