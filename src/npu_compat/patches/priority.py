"""HCCL's `is_high_priority_stream` option is reset as the group is made, with no error.

```python
options = torch_npu._C._distributed_c10d.ProcessGroupHCCL.Options()
options.is_high_priority_stream = True
torch.distributed.new_group(pg_options=options)
options.is_high_priority_stream  # False
```

**Cause.** torch_npu sets it to false on your options, where torch does so only for its own
defaults.

**With the patch**, the option keeps your value. The group reads it when it first communicates.

**Why it is on request.** Collectives then run on other streams, which only a physical NPU can time.

**Limits.**

- Older releases, 2.7.1 among them, choose their streams without reading the option.
- A group that connects as it is made, through `device_id`, may have chosen its first stream
  already.
"""

from __future__ import annotations

from typing import Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.helpers import samples, torch, torch_npu


def _is_urgent(argument: object) -> bool:
    is_options = isinstance(argument, torch_npu._C._distributed_c10d.ProcessGroupHCCL.Options)
    return is_options and getattr(argument, "is_high_priority_stream", False)


def _runs_on_the_npu(group: Any) -> bool:
    """A rank that is not in the group gets a number in its place."""
    is_member = isinstance(group, torch.distributed.ProcessGroup)
    return is_member and any(str(device) == "npu" for device in group._device_types)


def _new_group(original: Function, *args: Any, **kwargs: Any) -> Any:
    urgent = [argument for argument in (*args, *kwargs.values()) if _is_urgent(argument)]
    group, store = original(*args, **kwargs)
    for options in urgent:
        record_use("priority")
        options.is_high_priority_stream = True
        if _runs_on_the_npu(group):  # Its back end has a copy of the options.
            group._get_backend(torch.device("npu")).options.is_high_priority_stream = True
    return group, store


def _edits() -> list[Wrap]:
    return [Wrap("torch.distributed.distributed_c10d:_new_process_group_helper", _new_group)]


def the_option_is_kept() -> None:
    options = torch_npu._C._distributed_c10d.ProcessGroupHCCL.Options()
    samples.need(hasattr(options, "is_high_priority_stream"), "the option")
    options.is_high_priority_stream = True
    samples.start_one_rank("hccl", pg_options=options)
    group = torch.distributed.group.WORLD._get_backend(torch.device("npu"))
    samples.expect(group.options.is_high_priority_stream, "it was reset")


PATCH = Patch(
    name="priority",
    fault="resets HCCL's is_high_priority_stream",
    edits=_edits,
    reproducers=(the_option_is_kept,),
    default=False,
)
