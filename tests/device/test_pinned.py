import gc
import io
import pickle
import signal
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from support import (
    NZ,
    SAVES_COPIES,
    Peer,
    assert_same,
    counting,
    describe,
    format_of,
    fractal,
    int4_weights,
    matrix,
    needs_torch,
    packed,
    pin_saves,
    raw,
    reloaded,
    saved,
)

import npu_compat
from npu_compat import simulator
from npu_compat.helpers import samples

pytestmark = [pytest.mark.patch("pinned"), needs_torch("2.7")]

TENSORS = {
    "plain": lambda: matrix().npu(),
    "bfloat16": lambda: matrix().bfloat16().npu(),
    "padded tiles": lambda: fractal(matrix()),
    "whole tiles": lambda: fractal(matrix(32, 64)),
    "tiles on the second device": lambda: fractal(matrix(), "npu:1"),
    "transposed tiles": lambda: fractal(matrix()).t(),
    "dtype view": lambda: packed()[512:576].view(torch.float16),
    "byte view": lambda: matrix().npu().view(torch.uint8),
    "float8": lambda: packed().view(torch.float8_e4m3fn),
    "transposed base": lambda: matrix().t().npu(),
    "second device": lambda: matrix().to("npu:1"),
    "empty": lambda: torch.empty(0, 3).npu(),
    "scalar": lambda: torch.tensor(3.0).npu(),
    "parameter": lambda: torch.nn.Parameter(matrix().npu()),
    "leaf": lambda: matrix().npu().requires_grad_(),
    "leaf in tiles": lambda: fractal(matrix()).requires_grad_(),
    "cpu": matrix,
}


def load_and_describe(data):
    return describe(torch.load(io.BytesIO(data), weights_only=False))


def without_device(description):
    return description[0], *description[2:]


@pytest.mark.parametrize("kind", TENSORS)
def test_values_are_right_here_and_in_an_unpatched_process(kind):
    unpatched, tensor = Peer(patched=False), TENSORS[kind]()
    pin_saves()
    with counting() as moved:
        data = saved(tensor).getvalue()
    assert moved["d2h_pageable_bytes"] == 0
    for seen in load_and_describe(data), unpatched(load_and_describe, data):
        assert without_device(seen) == without_device(describe(tensor))


def test_int4_weights():
    tiled, rows = int4_weights()
    pin_saves()
    assert raw(reloaded([packed(), tiled], map_location="cpu")[1]) == raw(rows)


def test_the_second_device_is_kept():
    pin_saves()
    assert str(reloaded(matrix().to("npu:1")).device) == "npu:1"


def test_a_private_format_is_restored_where_it_was():
    tensor = fractal(matrix())
    pin_saves()
    patched = format_of(reloaded(tensor))
    npu_compat.revert("pickle")
    file = saved(tensor)
    pin_saves(False)
    npu_compat.revert()
    assert patched == format_of(torch.load(file, weights_only=False)) == format_of(reloaded(tensor))
    assert format_of(tensor) == NZ


@pytest.mark.guards_against_harm
def test_dtype_views_save_together_where_they_did():
    base = packed()
    family = [base, base[512:576].view(torch.float16)]
    if not SAVES_COPIES:  # As in stock torch, a storage is saved under one dtype only.
        family[0] = base.view(torch.float16)
    pin_saves()
    for loaded, source in zip(reloaded(family), family):
        assert_same(loaded, source)


@pytest.mark.guards_against_harm
def test_a_loaded_view_in_a_wider_dtype_saves_again():
    view = packed(64).view(4, 16).clone().view(torch.int16)
    loaded = reloaded(view)
    pin_saves()
    assert_same(reloaded(loaded), view)


@pytest.mark.guards_against_harm
def test_one_storage_under_two_dtypes_is_refused_as_in_stock_torch():
    storage = packed().untyped_storage()
    typed = torch.TypedStorage(wrap_storage=storage, dtype=torch.float16, _internal=True)
    pin_saves()
    for pair in [storage, typed], [typed, storage]:
        with pytest.raises(RuntimeError, match="different types"):
            saved(pair)


@pytest.mark.parametrize("size", [100, 6 << 20], ids=["one batch", "several"])
def test_the_real_writer_is_handed_pinned_storages_with_the_right_bytes(size):
    tensors, seen = [packed(size + index).add_(index) for index in range(7)], []

    def note(writer, name, data, size):
        if name.startswith("data/"):
            values = torch.empty(0, dtype=torch.uint8).set_(data)
            seen.append((data.is_pinned("npu"), values.is_pinned(), raw(values)))

    pin_saves()
    with mock.patch("torch._C.PyTorchFileWriter.write_record", note):
        saved(tensors)
    assert seen == [(True, True, raw(tensor)) for tensor in tensors]


def test_write_record_is_handed_pinned_storages():
    pin_saves()
    writer = mock.Mock()
    torch.serialization._save([packed(), matrix().npu()], writer, pickle, 2, False)
    records = {call.args[0]: call.args[1] for call in writer.write_record.call_args_list}
    for name in "data/0", "data/1":
        assert torch.empty(0, dtype=torch.uint8).set_(records[name]).is_pinned()


@pytest.mark.parametrize(
    "sizes", [[4 << 20] * 64, [(1 << power) + 1 for power in range(8, 23)]], ids=["even", "rising"]
)
def test_each_byte_crosses_once_through_bounded_staging(sizes):
    tensors = [torch.empty(size, dtype=torch.uint8, device="npu") for size in sizes]
    pin_saves()
    with counting() as moved:
        torch.save([*tensors, tensors[0][1:]], "/dev/null")
    assert (moved["d2h_pinned_bytes"], moved["d2h_pageable_bytes"]) == (sum(sizes), 0)
    assert moved["pinned_allocated_bytes"] <= 32 << 20
    assert (moved["syncs"], moved["device_syncs"]) == (-(-sum(sizes) // (16 << 20)), 0)


@pytest.mark.guards_against_harm
def test_nothing_is_pinned_with_the_setting_off():
    tensor = packed()
    pin_saves(False)
    with counting() as moved:
        assert_same(reloaded(tensor), tensor)
    assert moved["pinned_allocated_bytes"] == moved["d2h_pinned_bytes"] == 0


@pytest.mark.guards_against_harm
def test_threads_save_at_once():
    tensors = [packed(1 << 16).add_(n) for n in range(4)]
    pin_saves()
    start = threading.Barrier(len(tensors))

    def save_often(tensor):
        start.wait()
        return [saved([tensor, tensor.clone()]) for _ in range(20)]

    with ThreadPoolExecutor(len(tensors)) as pool:
        for tensor, files in zip(tensors, pool.map(save_often, tensors)):
            assert {raw(it) for file in files for it in torch.load(file, weights_only=False)} == {
                raw(tensor)
            }


class FullDisk(io.BytesIO):
    def write(self, data):
        if self.tell() + len(data) > 3 << 20:
            raise OSError(28, "No space left on device")
        return super().write(data)


@pytest.mark.guards_against_harm
def test_a_full_disk_raises_as_on_the_cpu_and_returns_the_staging():
    tensors = [torch.ones(1 << 19) for _ in range(3)]
    on_npu = [tensor.npu() for tensor in tensors]
    with pytest.raises(Exception) as on_cpu:
        torch.save(tensors, FullDisk())
    pin_saves()
    gc.disable()
    errors = []
    with counting() as moved:
        for _ in range(3):
            with pytest.raises(on_cpu.type) as error:
                torch.save(on_npu, FullDisk())
            errors.append(error)
            torch.npu.synchronize()
    assert moved["pinned_allocated_bytes"] <= 8 << 20
    assert_same(reloaded(on_npu)[2], on_npu[2])


def test_skip_data():
    tensor = packed(1 << 16)
    pin_saves()
    with counting() as moved, torch.serialization.skip_data():
        file = saved(tensor)
        assert torch.serialization._serialization_tls.skip_data
    assert moved["host_bytes"] == 0
    assert 1 << 16 in [it.file_size for it in zipfile.ZipFile(file).infolist()]
    assert_same(reloaded(tensor), tensor)


def test_device_memory_is_freed_at_once():
    pin_saves()
    gc.disable()
    saved([packed(), fractal(matrix())])
    assert torch.npu.memory_allocated() == 0


class SavesWhenPickled:
    def __init__(self, tensor):
        self.tensor = tensor

    def __reduce__(self):
        return list, ([saved(self.tensor).getvalue(), pickle.dumps(self.tensor)],)


@pytest.mark.guards_against_harm
def test_saves_and_pickles_within_a_save():
    inner, outer = fractal(matrix()) if SAVES_COPIES else packed(), matrix().npu()
    pin_saves()
    (file, pickled), loaded = reloaded([SavesWhenPickled(inner), outer])
    assert_same(loaded, outer)
    assert raw(torch.load(io.BytesIO(file), weights_only=False)) == raw(inner)
    assert raw(pickle.loads(pickled)) == raw(inner)


@pytest.mark.parametrize("moment", ["as it pickles", "as it writes"])
def test_a_signal_handler_saves_during_a_save(moment):
    class Preempted(io.BytesIO):
        def write(self, data):
            if len(data) > 3000 and moment == "as it writes":
                signal.raise_signal(signal.SIGUSR1)
            return super().write(data)

        def __reduce__(self):
            if moment == "as it pickles":
                signal.raise_signal(signal.SIGUSR1)
            return int, ()

    state, files = [packed(5000), fractal(matrix()), matrix(), packed(6000).add_(1)], []
    signal.signal(signal.SIGUSR1, lambda *_: files.append(saved(state[::-1])))
    pin_saves()
    torch.save([*state, Preempted()], file := Preempted())
    outer = torch.load(io.BytesIO(file.getvalue()), weights_only=False)[:-1]
    inner = torch.load(files[0], weights_only=False)[::-1]
    assert [*map(raw, outer)] == [*map(raw, inner)] == [*map(raw, state)]


def test_a_wrapper_subclass_that_holds_tiles():
    from torch.distributed.tensor import DTensor, init_device_mesh

    samples.start_one_rank("hccl")
    tensor = DTensor.from_local(fractal(matrix()), init_device_mesh("npu", (1,)))
    pin_saves()
    assert raw(reloaded(tensor).to_local()) == raw(matrix())


@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.guards_against_harm
def test_a_writer_that_keeps_what_it_is_given(device):
    from torch.distributed._serialization import _streaming_load, _streaming_save

    state, stream = [packed(9 << 20, device).add_(it) for it in range(5)], io.BytesIO()
    pin_saves()
    _streaming_save(state, stream)
    stream.seek(0)
    assert [*map(raw, _streaming_load(stream, "cpu", weights_only=False))] == [*map(raw, state)]


def test_the_error_of_a_failed_operator_fails_the_save():
    tensor = packed()
    pin_saves()
    simulator.fail_queued_operator()
    with pytest.raises(RuntimeError, match="it was made to fail"):
        saved(tensor)
