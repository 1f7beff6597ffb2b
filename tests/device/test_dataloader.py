import pytest
import torch
from support import Peer, counting, packed, raw

pytestmark = pytest.mark.patch("dataloader")


def batches():
    return [it.tolist() for it in torch.utils.data.DataLoader(range(4), 2, num_workers=1)]


def use_the_npu():
    return raw(packed(3))


def test_workers_leave_the_npu_to_a_later_fork():
    assert batches() == [[0, 1], [2, 3]]
    assert not torch.npu.is_initialized()
    assert Peer()(use_the_npu) == bytes([0, 1, 2])


@pytest.mark.skipif(torch.__version__ < "2.6", reason="older releases do not wait")
@pytest.mark.guards_against_harm
def test_a_started_device_is_still_waited_for():
    with counting() as moved:
        assert batches() == [[0, 1], [2, 3]]
    assert moved["device_syncs"] == 1


@pytest.mark.guards_against_harm
def test_the_calls_that_relied_on_the_start_still_work():
    batches()
    torch.npu.reset_peak_memory_stats(0)
    assert torch.npu.memory_stats()["allocated_bytes.all.peak"] == 0


def test_asking_how_much_is_allocated_still_leaves_the_npu_to_a_fork():
    batches()
    assert torch.npu.memory_allocated() == torch.npu.max_memory_reserved(0) == 0
    assert Peer()(torch.npu.memory_stats) == {}, "a child owes no start"
    assert Peer()(use_the_npu) == bytes([0, 1, 2])
