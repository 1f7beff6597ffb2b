import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from support import assert_same, needs_torch

pytestmark = pytest.mark.patch("arguments")


@pytest.mark.parametrize("device", [None, 1, "npu", "npu:1", torch.device("npu")])
def test_queries_take_what_cudas_take(device):
    torch.npu.set_device(1)
    assert torch.npu.get_device_name(device=device) == torch.npu.get_device_name(1)
    assert torch.npu.get_device_properties(device=device).name == torch.npu.get_device_name(1)
    assert torch.npu.mem_get_info(device=device) == torch.npu.mem_get_info(1)
    assert torch.npu.is_bf16_supported(including_emulation=False) == torch.npu.is_bf16_supported()


def test_torch_npus_own_keywords_and_errors_stay():
    assert torch.npu.get_device_name(device_name=0) == torch.npu.get_device_name(0)
    own = torch.npu.can_device_access_peer(device_id=0, peer_device_id=1)
    assert torch.npu.can_device_access_peer(device="npu:0", peer_device="npu:1") == own
    with pytest.raises((AssertionError, ValueError)):
        torch.npu.get_device_name(device=9)


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_gather_takes_a_rank_in_the_group(device):
    def gather(rank):
        group = dist.new_group([1, 2])
        if not rank:
            return None
        tensors = [torch.zeros(1, device=device) for _ in range(2)] if rank == 2 else None
        objects = [None, None] if rank == 2 else None
        dist.gather(torch.full((1,), 1.0 * rank, device=device), tensors, group=group, group_dst=1)
        dist.gather_object(-rank, objects, group=group, group_dst=1)
        with pytest.raises(ValueError, match="both"):
            dist.gather_object(0, objects, 2, group, group_dst=1)
        return tensors and [it.item() for it in tensors] + objects

    assert on_ranks(3, gather, device) == [None, None, [1, 2, -1, -2]]


@needs_torch("2.9")
@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.parametrize("copy", [None, False, True])
def test_from_dlpack(device, copy):
    source = torch.arange(3.0).to(device)
    result = torch.from_dlpack(source, device=source.device, copy=copy)
    assert_same(result, source)
    assert (result.data_ptr() != source.data_ptr()) == bool(copy)


def test_nested_tensors():
    parts = [torch.ones(1), torch.ones(2)]
    assert [len(it) for it in torch.nested.nested_tensor(tensor_list=parts).unbind()] == [1, 2]
    assert torch.nested.nested_tensor([]).is_nested
    assert len(torch.nested.as_nested_tensor(torch.ones(3, 2)).unbind()) == 3
    jagged = torch.nested.nested_tensor(parts, layout=torch.jagged, device="npu")
    assert_same(jagged.values(), torch.ones(3).npu())
