"""There is no error: `ProcessGroupHCCL.Options.is_high_priority_stream` is reset as the group is
made.

**Cause.** torch_npu sets it to false on your options, where torch does so only for its own
defaults.

**With the patch**, the option keeps your value. The group reads it when it first communicates.

**Why it is on request.** Collectives then run on other streams, which only a physical NPU can time.

**Limits.** Older releases, 2.7.1 among them, choose their streams without reading the option. A
group that connects as it is made, through `device_id`, may have chosen its first stream already.
"""

from __future__ import annotations

from typing import Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.helpers import samples
from npu_compat.helpers.modules import torch, torch_npu


def _new_group(original: Function, *args: Any, **kwargs: Any) -> Any:
    kind = torch_npu._C._distributed_c10d.ProcessGroupHCCL.Options
    given = [it for it in (*args, *kwargs.values()) if isinstance(it, kind)]
    urgent = [it for it in given if getattr(it, "is_high_priority_stream", False)]
    made = original(*args, **kwargs)
    for options in urgent:
        record_use("priority")
        options.is_high_priority_stream = True
        if isinstance(made[0], torch.distributed.ProcessGroup) and "npu" in map(
            str, made[0]._device_types
        ):
            made[0]._get_backend(
                torch.device("npu")
            ).options.is_high_priority_stream = True  # A copy.
    return made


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
    edits=lambda: [
        Wrap("torch.distributed.distributed_c10d:_new_process_group_helper", _new_group)
    ],
    reproducers=(the_option_is_kept,),
    default=False,
)
