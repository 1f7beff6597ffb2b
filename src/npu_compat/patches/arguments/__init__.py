"""Functions refuse arguments that stock torch's take, or that their `torch.cuda` twins take. Under
`transfer_to_npu`, they **get other arguments than they were given**.

```python
torch.npu.get_device_name(device=0)  # TypeError
torch.distributed.gather(tensor, gathered, group_dst=0)  # TypeError

from torch_npu.contrib import transfer_to_npu

torch.load("run_cuda.pt")  # It opens run_npu.pt.
```

**Cause.** torch_npu's versions were copied from an older torch, or name their parameters
differently. `transfer_to_npu` rewrites "cuda" and "nccl" in any string that it sees, and makes
`jit.script` return its argument.

**With the patch**, these work as well as every call that did:

| function | now takes |
|---|---|
| `torch.npu.get_device_name`, `get_device_properties` | `device=` |
| `torch.npu.can_device_access_peer` | `device=` and `peer_device=`, and any form of device |
| `torch.npu.mem_get_info`, `get_per_process_memory_fraction` | a device with no index |
| `torch.npu.is_bf16_supported` | `including_emulation` |
| `torch.distributed.gather`, `gather_object` | `group_dst=` and `dst=None`, on any back end |
| `torch.from_dlpack` | `device=` and `copy=`, where stock torch has them |
| `torch.nested`'s constructors | keywords, empty lists, one tensor, and jagged NPU tensors |

Under `transfer_to_npu`, only whole names of devices and back ends are rewritten. So paths, addresses,
a `map_location` dict and an integer `device_id` arrive right. A scripted function or module still
runs as Python, and a trace compiles it, so that it keeps its branches.

**Limits.** Where torch_npu refuses strided nested tensors on the NPU, it still does.
"""  # noqa: E501

from npu_compat import Edit, Patch
from npu_compat.helpers import TRANSFER

from . import _constructors, _gather, _queries


def _edits_after_transfer() -> list[Edit]:
    from ..transfer import _arguments, _script

    return [*_arguments.edits_of_names(), *_script.IN_A_TRACE]


PATCH = Patch(
    name="arguments",
    fault="refuses some arguments, and under transfer_to_npu garbles others",
    edits=lambda: [*_queries.edits(), *_gather.edits(), *_constructors.edits()],
    edits_after={TRANSFER: _edits_after_transfer},
    symptoms=(
        "TypeError: get_device_…() got an unexpected keyword argument 'device'",
        "ValueError: Expected a torch.device with a specified index or an integer, but got…npu",
        "TypeError: _gather…() got an unexpected keyword argument 'group_dst'",
        "from_dlpack() got an unexpected keyword argument",
        "RuntimeError: <function …nested_tensor at …> is not supported in npu",
    ),
    reproducers=(
        _queries.device_by_keyword,
        _queries.device_without_index,
        _gather.rank_in_the_group,
        _constructors.dlpack_options,
        _constructors.nested_tensors_on_the_cpu,
        _constructors.jagged_tensor,
    ),
    mends_wrong_results=True,
)
