import pytest
import torch
from support import needs_torch, packed

pytestmark = [pytest.mark.patch("accelerator"), needs_torch("2.10")]

READERS = ["memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"]


@pytest.mark.parametrize("device", [None, 1, "npu:1", "npu", torch.device("npu:1")])
def test_the_statistics_are_those_of_torch_npu(device):
    torch.npu.set_device(1)
    held, _ = packed(4096), packed(1 << 16, "npu:0")
    for name in READERS:
        assert (
            getattr(torch.accelerator, name)(device) == getattr(torch.npu, name)(1) >= held.nbytes
        )
    assert torch.accelerator.get_memory_info(device) == torch.npu.mem_get_info(1)


def test_the_resets_and_the_cache():
    packed(4096)
    torch.accelerator.reset_peak_memory_stats()
    torch.accelerator.reset_accumulated_memory_stats()
    assert torch.accelerator.max_memory_allocated() == 0 < torch.accelerator.memory_reserved()
    assert torch.accelerator.memory_stats()["allocated_bytes.all.allocated"] == 0
    torch.accelerator.memory.empty_cache()
    assert torch.npu.memory_reserved() == 0


def test_asking_starts_no_device():
    torch.accelerator.empty_cache()
    assert torch.accelerator.memory_allocated() == 0
    assert not torch.npu.is_initialized()


@pytest.mark.guards_against_harm
def test_a_device_of_another_type_is_refused():
    packed()
    with pytest.raises((ValueError, RuntimeError)):
        torch.accelerator.memory_stats("cpu")
