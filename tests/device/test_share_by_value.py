import os
import pickletools
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch_npu
from support import (
    HAS_IPC,
    Peer,
    counting,
    describe,
    dumps,
    fractal,
    int4_weights,
    matrix,
    needs_ipc,
    our_warnings,
    packed,
    python,
    raw,
    round_trip,
)
from torch.utils._pytree import tree_leaves

from npu_compat import simulator

pytestmark = pytest.mark.patch("share")


def on_machine(**variables):
    os.environ.update(variables, NPU_COMPAT_SIM_NO_IPC="1")
    return matrix().npu()


OBSTACLES = {
    "driver is 24.1.0": lambda: on_machine(NPU_COMPAT_SIM_DRIVER="24.1.0"),
    "driver is 25.2.0": lambda: on_machine(NPU_COMPAT_SIM_DRIVER="25.2.0"),
    "the driver refused": on_machine,
    "refused to export": lambda: on_machine(PYTORCH_NPU_ALLOC_CONF="expandable_segments:True"),
    "private format": lambda: fractal(matrix()),
}
if not HAS_IPC:
    OBSTACLES = {"has no IPC": lambda: matrix().npu()}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_a_copy_is_sent_with_one_warning(reason):
    peer, tensor = Peer(patched=False), OBSTACLES[reason]()
    with our_warnings() as messages:
        assert peer(describe, tensor) == peer(describe, tensor) == describe(tensor)
    assert len(messages) == 1
    assert reason in messages[0] and "writes will not be shared" in messages[0]


@pytest.mark.parametrize("reason", OBSTACLES)
def test_it_is_an_error_where_shared_memory_was_asked_for(reason):
    tensor = OBSTACLES[reason]()
    with pytest.raises(RuntimeError, match=reason):
        torch.multiprocessing.reductions.reduce_tensor(tensor)
    os.environ["NPU_COMPAT_SHARE"] = "ipc"
    with pytest.raises(RuntimeError, match=reason):
        dumps(tensor)
    module = torch.nn.Module()
    module.weight = torch.nn.Parameter(OBSTACLES[reason]())
    for mode in "auto", "copy":
        os.environ["NPU_COMPAT_SHARE"] = mode
        for marked in tensor.share_memory_(), tensor.detach(), module.share_memory():
            with pytest.raises(RuntimeError, match=reason):
                dumps(marked)


@needs_ipc
def test_an_old_toolkit_gets_a_copy(patches):
    code = """
import torch, torch_npu
tensor, pickler = torch.ones(2).npu(), torch.multiprocessing.reducer.ForkingPickler
assert pickler.loads(pickler.dumps(tensor)).data_ptr() != tensor.data_ptr()
"""  # Some releases read the toolkit's version as they are imported.
    done = python(code, NPU_COMPAT=patches, NPU_COMPAT_SIM_CANN="8.2.RC1")
    assert "the CANN toolkit is 8.2.RC1, and IPC needs 8.3" in done.stderr


def make_message():
    os.environ["NPU_COMPAT_SHARE"] = "copy"
    return dumps(torch.nn.Parameter(matrix().bfloat16().to("npu:1")))


def test_a_message_outlives_its_sender_and_needs_no_npu_compat(patches):
    sender = Peer()
    message = sender(make_message)
    sender.kill()
    code = f"""
import pickle, sys, torch, torch_npu
for _ in range(2):
    it = pickle.loads({message!r})
    print(type(it).__name__, it.device, it.dtype, it.requires_grad, it.cpu().float().sum().item())
"""
    total = matrix().bfloat16().float().sum().item()
    lines = python(code, NPU_COMPAT="off").stdout.splitlines()[-2:]
    assert lines == [f"Parameter npu:1 torch.bfloat16 True {total}"] * 2
    assert b"npu_compat" not in message


@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e4m3fn])
def test_a_message_costs_the_view_and_names_only_torchs_helpers(dtype):
    os.environ["NPU_COMPAT_SHARE"] = "copy"
    view = packed(1 << 20)[512:576].view(dtype)
    with counting() as moved, our_warnings() as messages:
        message = dumps(view)
    assert len(message) < 2000 and moved["host_bytes"] == 64 and not messages
    assert raw(ForkingPickler.loads(message)) == raw(view)
    words = {arg for _, arg, _ in pickletools.genops(message) if isinstance(arg, str)}
    modules = {"torch", "torch._utils", "torch.storage", "torch_npu.multiprocessing.reductions"}
    names = {word for word in words - modules if not word.startswith(("_rebuild_", "float", "npu"))}
    finds_the_device = {"rebuild_npu_tensor", "get_device", "select", "device", "LongTensor"}
    its_probe = {"Tensor", "Size", "TypedStorage", "uint8"}
    assert names - finds_the_device - its_probe == {"_load_from_bytes"}


@needs_ipc
@pytest.mark.parametrize(
    "make",
    [
        lambda: fractal(matrix()),
        lambda: packed(64).view(8, 8).t().view(torch.float8_e4m3fn),
        lambda: torch.empty(0, 4).npu(),
        lambda: torch.empty(0, 4, dtype=torch.uint8).npu().view(torch.float8_e4m3fn),
    ],
)
def test_a_copy_follows_a_receiver_that_remaps_the_device(make):
    os.environ["NPU_COMPAT_SHARE"] = "copy"
    tensor, theirs = make(), torch_npu.multiprocessing.reductions
    message, rebuild = dumps(tensor), theirs.rebuild_npu_tensor
    theirs.rebuild_npu_tensor = lambda *args: rebuild(*args[:6], 1, *args[7:])
    kind, _, *rest = describe(tensor)
    assert describe(ForkingPickler.loads(message)) == (kind, "npu:1", *rest)


def test_small_tensors_are_fetched_behind_one_wait():
    os.environ["NPU_COMPAT_SHARE"] = "copy"
    state = {index: (matrix(3, 5) + index).npu() for index in range(50)}
    state.update(tiles=fractal(matrix()), again=[state[0], packed(7)], flag=packed(3).bool())
    state["weight"] = torch.nn.Parameter(torch.zeros(3, device="npu").add_(2))
    with counting() as moved:
        message = dumps(state)
    assert moved["syncs"] == 1 or torch.__version__ < "2.7"  # Those wait in each such copy.
    arrived = ForkingPickler.loads(message)
    assert list(map(describe, tree_leaves(arrived))) == list(map(describe, tree_leaves(state)))


def test_batches_hold_whatever_lies_between_their_tensors():
    os.environ["NPU_COMPAT_SHARE"] = "copy"
    tensors = [packed(250 << 10).add_(index) for index in range(80)]
    tensors[5:5] = [matrix().npu().t(), packed(1 << 20), matrix().to("npu:1"), matrix()]
    assert list(map(describe, round_trip(tensors))) == list(map(describe, tensors))


def test_a_tensor_that_changes_as_the_message_is_pickled_is_not_fetched_early():
    class Changes:
        def __reduce__(self):
            last.fill_(7)
            return int, ()

    os.environ["NPU_COMPAT_SHARE"] = "copy"
    last = packed(4)
    assert round_trip([packed(), packed(), Changes(), last])[-1].tolist() == [7] * 4


@pytest.mark.parametrize("count", [1, 3], ids=["alone", "in a batch"])
def test_int4_weights_arrive_with_their_values(count):
    os.environ["NPU_COMPAT_SHARE"] = "copy"
    tiled, rows = zip(*[int4_weights() for _ in range(count)])
    assert [raw(tensor) for tensor in round_trip(tiled)] == [raw(tensor) for tensor in rows]


@needs_ipc
@pytest.mark.guards_against_harm
def test_a_refused_export_holds_no_memory():
    round_trip(on_machine())
    torch.npu.ipc_collect()
    assert torch.npu.memory_allocated() == 0


@pytest.mark.parametrize("mode", ["auto", "copy"])
def test_a_queue_opens_no_device_but_the_tensors(mode):
    os.environ["NPU_COMPAT_SHARE"] = mode
    torch.npu.set_device(1)
    queue, tensors = torch.multiprocessing.get_context("fork").Queue(), [packed(), packed()]
    for _ in range(2):
        queue.put(tensors)
        assert [raw(tensor) for tensor in queue.get(timeout=20)] == [raw(packed())] * 2
    assert simulator.counter("opened_devices") == 1
