import copy
import gc
import os
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch
from support import (
    HAS_IPC,
    Peer,
    dumps,
    fractal,
    matrix,
    needs_ipc,
    needs_torch,
    packed,
    pin_saves,
    raw,
    reloaded,
    round_trip,
)

import npu_compat
from npu_compat import simulator
from npu_compat._verify import isolate

MODES = ["copy", "ipc"] if HAS_IPC else ["copy"]


def held():
    torch.npu.synchronize()
    if HAS_IPC:
        torch.npu.ipc_collect()
    gc.collect()
    resident, shared = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    return {
        "device": torch.npu.memory_allocated(),
        "reserved": simulator.counter("device_live_bytes"),
        "pinned": simulator.counter("pinned_live_bytes"),
        "files": len(os.listdir("/proc/self/fd")),
        "host": (resident - shared) * os.sysconf("SC_PAGE_SIZE"),
    }


def assert_flat(step, times, look=held):
    """A leak of one of the steps' tensors each time would be 64 KiB a step."""
    warnings.simplefilter("ignore")
    for _ in range(5000):  # torch_npu's queue of operators is a ring, whose pages fill with use.
        torch.empty(1, device="npu").clone()
    for _ in range(times // 10):
        step()
    before = look()
    for _ in range(times):
        step()
    growth = {name: value - before[name] for name, value in look().items()}
    print(f"growth over {times} steps: {growth}")
    assert growth.pop("host") < 4 << 20
    assert set(growth.values()) == {0}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fresh", [True, False], ids=["new tensors", "one tensor"])
def test_round_trips_in_one_process_leak_nothing(mode, fresh):
    npu_compat.apply()
    os.environ["NPU_COMPAT_SHARE"] = mode
    tensor = packed(1 << 16)
    assert_flat(lambda: round_trip(tensor.clone() if fresh else tensor), 10_000)


def size(tensor):
    return tensor.numel()


@pytest.mark.parametrize("mode", MODES)
def test_sends_to_another_process_leak_nothing_on_either_side(mode):
    npu_compat.apply()
    os.environ["NPU_COMPAT_SHARE"] = mode
    peer, tensor = Peer(), packed(1 << 16)

    def on_both_sides():
        theirs = peer(held)
        return {name: value + theirs[name] for name, value in held().items()}

    assert_flat(lambda: peer(size, tensor.clone()), 10_000, on_both_sides)


@pytest.mark.parametrize("pin", [False, pytest.param(True, marks=needs_torch("2.7"))])
@pytest.mark.parametrize("names", ["default", "all"])
def test_saves_leak_nothing(pin, names):
    npu_compat.apply(names)
    state = [packed(1 << 16), fractal(matrix())]
    if pin:
        pin_saves()
    assert_flat(lambda: reloaded(copy.deepcopy(state)), 1000)


def make_message():
    return dumps(packed())


@needs_ipc
def test_a_killed_sender_gives_the_receiver_an_error():
    npu_compat.apply()
    sender = Peer()
    message = sender(make_message)
    sender.kill()
    with pytest.raises(RuntimeError):
        ForkingPickler.loads(message)


def die_holding(tensor):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("mode", MODES)
def test_a_killed_receiver_gives_the_sender_an_error_and_the_sender_goes_on(mode):
    npu_compat.apply()
    os.environ["NPU_COMPAT_SHARE"] = mode
    first, second, tensor = Peer(), Peer(), packed()
    with pytest.raises((EOFError, ConnectionError)):
        first(die_holding, tensor)
    assert second(raw, tensor) == raw(round_trip(tensor)) == raw(tensor)


def while_toggling(work, names="all"):
    stop = threading.Event()

    def toggle():
        while not stop.is_set():
            npu_compat.apply(names)
            stop.wait(0.001)
            npu_compat.revert()
            stop.wait(0.001)

    with ThreadPoolExecutor(1) as pool:
        toggling = pool.submit(toggle)
        try:
            work()
        finally:
            stop.set()
        toggling.result()


@pytest.mark.parametrize("pin", [False, pytest.param(True, marks=needs_torch("2.7"))])
def test_patches_are_toggled_while_threads_copy_and_save(pin):
    tensors = [matrix().npu().add_(n) for n in range(3)]
    if pin:
        pin_saves()

    def copy_and_save(tensor):
        return {raw(reloaded(copy.deepcopy(tensor))) for _ in range(300)}

    def work():
        with ThreadPoolExecutor(len(tensors)) as pool:
            assert list(pool.map(copy_and_save, tensors)) == [{raw(it)} for it in tensors]

    while_toggling(work, "default" if pin else "all")


def test_a_fork_at_any_moment_leaves_no_lock_held():
    def in_child():
        with ThreadPoolExecutor(1) as pool:  # Not the thread that forked, which may re-enter.
            statuses = pool.submit(npu_compat.apply, "all").result()
            states = {it.state for name, it in statuses.items() if name != "cuda"}
        assert states <= {"active", "not-needed"}
        return "ok" if copy.deepcopy(torch.ones(1)).item() == 1 else "wrong"

    def work():
        assert {isolate.outcome(in_child, 30) for _ in range(40)} == {"ok"}

    while_toggling(work)
