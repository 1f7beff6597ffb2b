import pytest
import torch
import torch.distributed as dist
import torch_npu

from npu_compat.helpers import samples

Options = torch_npu._C._distributed_c10d.ProcessGroupHCCL.Options
pytestmark = [
    pytest.mark.patch("priority"),
    pytest.mark.skipif(not hasattr(Options, "is_high_priority_stream"), reason="it has no option"),
]


@pytest.mark.parametrize("is_urgent", [True, False])
def test_a_new_group_keeps_the_option_and_communicates(is_urgent):
    samples.start_one_rank("hccl")
    options = Options()
    options.is_high_priority_stream = is_urgent
    group = dist.new_group([0], pg_options=options)
    dist.all_reduce(tensor := torch.ones(1).npu(), group=group)
    assert tensor.item() == 1
    assert group._get_backend(torch.device("npu")).options.is_high_priority_stream == is_urgent
