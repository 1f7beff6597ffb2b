"""Functions refuse arguments that stock torch's take, or that their `torch.cuda` twins take.

```python
torch.npu.get_device_name(device=0)  # TypeError
torch.distributed.gather(tensor, gathered, group_dst=0)  # TypeError
```

**Cause.** torch_npu's versions were copied from an older torch, or name their parameters
differently.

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

**Limits.** Where torch_npu refuses strided nested tensors on the NPU, it still does.
"""

from npu_compat import Patch

from . import _constructors, _gather, _queries

PATCH = Patch(
    name="arguments",
    fault="refuses arguments that stock torch takes",
    edits=lambda: [*_queries.edits(), *_gather.edits(), *_constructors.edits()],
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
)
