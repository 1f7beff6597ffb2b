import os

import pytest
import torch
from support import Peer, counting, matrix, needs_ipc, python, raw

from npu_compat import simulator


def ready(tensor):
    torch.npu.synchronize()
    return tensor


@pytest.mark.parametrize("waits", [False, True])
def test_a_missing_wait_gives_wrong_values(waits):
    x, side = ready(torch.ones(4, 4).npu()), torch.npu.Stream()
    with torch.npu.stream(side):
        x.copy_(x @ x)
        for _ in range(3):
            x.sum()
    if waits:
        torch.npu.current_stream().wait_stream(side)
    assert (x + 1).max().item() == (5 if waits else 2)


def test_an_event_orders_only_what_came_before_it():
    x, side = ready(torch.zeros(4).npu()), torch.npu.Stream()
    with torch.npu.stream(side):
        x.add_(1)
        event = side.record_event()
        x.add_(1)
    event.synchronize()
    assert event.query() and x.tolist() == [1] * 4
    while not side.query():
        pass
    assert x.tolist() == [2] * 4


def test_events_keep_time():
    start, end = (torch.npu.Event(enable_timing=True) for _ in range(2))
    start.record()
    torch.ones(99, 99, device="npu").exp()
    end.record()
    end.synchronize()
    assert start.elapsed_time(end) > 0


@pytest.mark.parametrize("recorded", [False, True])
def test_memory_that_is_freed_under_another_stream_is_used_again(recorded):
    x, side = ready(torch.ones(256).npu()), torch.npu.Stream()
    with torch.npu.stream(side):
        total = x.sum()
    if recorded:
        x.record_stream(side)
    del x
    other = torch.full((256,), 2.0, device="npu")
    torch.npu.synchronize()
    assert (total.item(), other[0].item()) == (256 if recorded else 512, 2)


def test_a_training_step_waits_for_nothing():
    model, x = torch.nn.Linear(4, 4).npu(), torch.ones(2, 4).npu()
    optimizer, rows = torch.optim.AdamW(model.parameters()), torch.tensor([1, 0]).npu()
    with counting() as moved:
        torch.nn.functional.dropout(model(x)[rows]).softmax(1).square().sum().backward()
        optimizer.step()
    assert moved["syncs"] == moved["host_bytes"] == 0


def test_a_loop_that_never_waits_still_computes():
    x = ready(torch.zeros(1).npu())
    with torch.npu.stream(torch.npu.Stream()):
        for _ in range(10_000):
            x.add_(1)
    assert 0 < x.item() < 10_000


@pytest.mark.parametrize("wait", ["stream", "device", "event", "item", "nonzero"])
def test_a_queued_failure_is_raised_once_by_the_next_wait(wait):
    x = torch.ones(1).npu()
    simulator.fail_queued_operator("on purpose")
    stream = torch.npu.current_stream()
    waits = {"stream": stream.synchronize, "device": torch.npu.synchronize, "item": x.item}
    waits.update(event=stream.record_event().synchronize, nonzero=x.nonzero)
    with pytest.raises(RuntimeError, match=r"on purpose|507015"):
        waits[wait]()
    assert (x + x).item() == 2


def test_an_index_out_of_range_fails_at_the_wait():
    torch.ones(3).npu()[torch.tensor([3]).npu()]
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.npu.synchronize()


@pytest.mark.parametrize("size", ["64MiB", " 64 m\r", '"0.0625GB"'])
def test_the_device_runs_out_of_memory_at_the_chosen_size(size):
    os.environ["NPU_COMPAT_SIM_MEMORY"] = size
    held = [torch.empty(40 << 20, dtype=torch.uint8, device=f"npu:{it}") for it in range(2)]
    assert torch.npu.mem_get_info()[1] == 64 << 20
    with pytest.raises(RuntimeError, match="out of memory"):
        held[0].clone()
    del held
    assert torch.ones(50 << 20, dtype=torch.uint8, device="npu")[-1].item() == 1


@needs_ipc
def test_expandable_segments_grow_shrink_and_are_shared():
    code = """
import multiprocessing, torch, torch_npu
def receive(connection):
    connection.send(connection.recv().add_(1).sum().item())
ours, theirs = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=receive, args=(theirs,), daemon=True).start()
theirs.close()
first, second = (torch.ones(30 << 20, dtype=torch.uint8, device="npu") for _ in range(2))
assert [it["is_expandable"] for it in torch.npu.memory_snapshot()] == [True]
ours.send(second)
assert ours.recv() == second.sum().item() == 60 << 20
reserved = torch.npu.memory_reserved()
del first
torch.npu.empty_cache()
assert torch.npu.memory_reserved() < reserved and second[0].item() == 2
"""
    assert python(code, PYTORCH_NPU_ALLOC_CONF="expandable_segments:True").returncode == 0


def describe_chip(chip):
    os.environ["NPU_COMPAT_SIM_CHIP"] = chip
    part = matrix().npu().t()[1::2, 3:9]
    assert raw(part.float().expand(2, -1, -1)) == raw(
        matrix().t()[1::2, 3:9].float().expand(2, -1, -1)
    )
    part.copy_(part * 2)
    assert raw(part) == raw(matrix().t()[1::2, 3:9] * 2)
    return torch.npu.get_device_name(), not torch.npu.is_jit_compile_false()


def test_a_setting_picks_the_chip():
    seen = [Peer()(describe_chip, chip) for chip in ("", "910a", "310P")]
    assert seen == [("Ascend910B3", False), ("Ascend910A", True), ("Ascend310P3", True)]
