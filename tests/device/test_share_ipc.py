import io
import os
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch_npu
from support import (
    Peer,
    assert_same,
    counting,
    describe,
    dumps,
    matrix,
    needs_ipc,
    our_warnings,
    packed,
    raw,
    round_trip,
)

import npu_compat

pytestmark = [pytest.mark.patch("share"), needs_ipc]


def overwrite(tensor):
    tensor.fill_(7)
    torch.npu.synchronize()


@pytest.mark.parametrize("patched", [True, False])
@pytest.mark.parametrize("mode", ["", "ipc", " IPC\r"])
@pytest.mark.guards_against_harm
def test_the_receiver_maps_the_senders_memory(patched, mode):
    os.environ["NPU_COMPAT_SHARE"] = mode
    peer, tensor = Peer(patched), torch.zeros(8, device="npu")
    with counting() as moved, our_warnings() as messages:
        peer(overwrite, tensor[4:])
    assert tensor.cpu().tolist() == [0] * 4 + [7] * 4
    assert (moved["host_bytes"], moved["d2d_bytes"], messages) == (0, 0, [])


@pytest.mark.parametrize("device", ["npu:0", "npu:1"])
@pytest.mark.guards_against_harm
def test_writes_on_the_current_stream_are_seen_without_waiting_for_the_device(device):
    peer, tensor = Peer(), torch.zeros(64, device=device)
    with counting() as moved, torch.npu.stream(torch.npu.Stream(device)):
        seen = peer(raw, tensor.add_(3))
    assert seen == raw(torch.full((64,), 3.0))
    assert moved["syncs"] > 0
    assert moved["device_syncs"] == 0


def test_loaded_by_the_sender_it_aliases_the_original():
    base = packed()
    message = dumps(base[512:576].view(torch.float16))
    for _ in range(2):
        assert ForkingPickler.loads(message).data_ptr() == base.data_ptr() + 512


def test_a_freed_original_never_gives_another_tensors_values():
    for _ in range(20):
        message = dumps(torch.full((256,), 1.0).npu())
        for _ in range(2):
            other = torch.full((256,), 2.0).npu()
            round_trip(other)
            try:
                assert raw(ForkingPickler.loads(message)) == raw(torch.ones(256))
            except RuntimeError as error:
                assert "freed it since" in str(error)
            torch.npu.ipc_collect()


@pytest.mark.guards_against_harm
def test_the_sender_may_drop_a_tensor_that_is_on_its_way():
    peer = Peer()
    message = dumps(matrix().npu())
    other = torch.zeros(33, 40).half().npu()
    assert peer(load_raw, message) == raw(matrix()) != raw(other)


def load_raw(message):
    return raw(ForkingPickler.loads(message))


def send_onward(tensor):
    with our_warnings() as messages:
        message = dumps(tensor)
    return message, messages


def test_a_received_tensor_goes_onward_by_value():
    peer, tensor = Peer(), matrix().npu()
    message, (warning,) = peer(send_onward, tensor)
    assert "writes will not be shared" in warning and "received" in warning
    copy = ForkingPickler.loads(message)
    assert_same(copy, tensor)
    assert copy.data_ptr() != tensor.data_ptr()


@pytest.mark.guards_against_harm
def test_a_received_tensor_is_an_error_to_send_onward_in_ipc_mode():
    os.environ["NPU_COMPAT_SHARE"] = "ipc"
    with pytest.raises(RuntimeError, match="received"):
        Peer()(send_onward, matrix().npu())


def test_shared_memory_that_was_asked_for_is_shared_even_in_copy_mode():
    os.environ["NPU_COMPAT_SHARE"] = "copy"
    peer, marked, plain = Peer(), packed().share_memory_(), packed()
    peer(overwrite, marked)
    peer(overwrite, plain)
    assert (raw(marked), raw(plain)) == (bytes([7] * 1024), raw(packed()))


def test_reduce_tensor_keeps_its_form():
    tensor = matrix().to("npu:1")
    rebuild, args = torch.multiprocessing.reductions.reduce_tensor(tensor)
    assert rebuild is torch_npu.multiprocessing.reductions.rebuild_npu_tensor
    assert (len(args), args[6]) == (15, 1)
    assert describe(rebuild(*args)) == describe(tensor)


class ArgumentsOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if name == "rebuild_npu_tensor":
            return lambda *arguments: arguments
        return super().find_class(module, name)


@pytest.mark.parametrize(
    "make",
    [
        lambda: matrix().to("npu:1").t()[1::2],
        lambda: packed()[512:576].view(torch.float16),
        lambda: torch.tensor(3.0).npu().requires_grad_(),
        lambda: torch.nn.Parameter(matrix().npu()),
    ],
)
@pytest.mark.guards_against_harm
def test_a_message_says_what_torch_npus_own_says(make):
    def message():
        arguments = ArgumentsOnly(io.BytesIO(dumps(tensor))).load()
        *about_the_tensor, _file, _slot, _event, waits_for_an_event = arguments
        return about_the_tensor, waits_for_an_event  # Each has its own counter and event.

    tensor = make()
    patched = message()
    npu_compat.revert()
    assert patched == message()


@pytest.mark.guards_against_harm
def test_hooks_that_stay_behind_are_warned_of():
    tensor = matrix().npu().requires_grad_()
    tensor.register_hook(print)
    with pytest.warns(UserWarning, match="will not be serialized"):
        dumps(tensor)


@pytest.mark.skipif(not hasattr(torch.Tensor, "names"), reason="this torch has no named tensors")
@pytest.mark.guards_against_harm
def test_names_are_not_dropped_in_silence():
    with pytest.raises(RuntimeError, match="Named tensors"):
        dumps(matrix().npu().refine_names("rows", None))


@pytest.mark.guards_against_harm
def test_a_message_waits_no_more_than_torch_npu_does():
    def waits():
        with counting() as moved:
            dumps(tensors)
        return moved["syncs"]

    tensors = [packed() for _ in range(20)]
    patched = waits()
    npu_compat.revert()
    assert patched == waits() == len(tensors)


@pytest.mark.parametrize(("kind", "sees_it"), [("SimpleQueue", True), ("Queue", False)])
def test_only_the_stream_of_the_thread_that_pickles_is_waited_for(kind, sees_it):
    """The limit that the docs state."""
    queue = getattr(torch.multiprocessing.get_context("fork"), kind)()
    tensor, side = torch.zeros(4).npu(), torch.npu.Stream()
    with torch.npu.stream(side):
        queue.put(tensor.fill_(1))
    assert bool(queue.get().cpu().all()) == sees_it
