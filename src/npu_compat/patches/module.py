"""`Module.npu` does not go to the device that it is given.

```python
model.npu(1)  # It goes to the current device.
model.npu(torch.device("npu:1"))  # The same, or TypeError on later releases.
```

**Cause.** `Module.npu` drops its argument or, on later releases, takes it for an index.

**With the patch**, it takes what `Module.cuda` takes: an index, a string or a `torch.device`.
"""

from __future__ import annotations

from typing import Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.helpers import as_npu, samples, torch


def _npu(original: Function, module: torch.nn.Module, device: Any = None) -> torch.nn.Module:
    if device is None:
        return original(module)
    if not isinstance(device, (str, torch.device)):
        device = torch.device("npu", device)
    name = as_npu(str(device))
    target = torch.device(name)
    if target.type != "npu":
        raise RuntimeError(f"Invalid device {name!r}, must be an npu device")
    if (target.index or 0) >= torch.npu.device_count():  # Some releases would abort.
        raise RuntimeError(f"Invalid device {name!r}: there are {torch.npu.device_count()} NPUs")
    record_use("module")
    return torch.nn.Module.to(module, name)


def _edits() -> list[Wrap]:
    edits = [Wrap("torch:nn.Module.npu", _npu)]
    if torch.nn.Module.cuda is torch.nn.Module.npu:  # As `transfer_to_npu` makes it.
        edits.append(Wrap("torch:nn.Module.cuda", _npu))
    return edits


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
    mends_wrong_results=True,
)
