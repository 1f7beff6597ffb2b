"""`torch.npu.get_device_capability()` gives None, where code for CUDA compares a pair.

With the patch it gives (0, 0), so such code takes its most cautious path.
"""

from collections.abc import Callable
from typing import Any

from npu_compat import Patch, Wrap, record_use


def capability(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    answer = original(*args, **kwargs)
    if answer is not None:
        return answer
    record_use("acme.capability")
    return 0, 0


def can_be_compared() -> None:
    import torch  # Not at the top: `npu-compat status` loads this module too.

    if torch.npu.get_device_capability() >= (8, 0):
        raise AssertionError("it claims features of CUDA")


PATCH = Patch(
    name="acme.capability",
    fault="has no device capability to compare",
    edits=lambda: [Wrap("torch_npu.npu:get_device_capability", capability)],
    reproducers=[can_be_compared],
    symptoms=["not supported between instances of 'NoneType' and 'tuple'"],
    releases=">=2.6",
    default=False,
)
