import gc
import io
import os
import pickle
import threading

import pytest
import torch
import torch.distributed.checkpoint as dcp
import torch_npu
from support import (
    Peer,
    assert_same,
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
    saved_legacy,
)

import npu_compat
from npu_compat import checkpoint

pytestmark = pytest.mark.patch("save")


def load_raw(data):
    return raw(torch.load(io.BytesIO(data), weights_only=False))


def unpickle_raw(data):
    return raw(pickle.loads(data))


PRIVATE = {
    "whole tiles": lambda: fractal(matrix(32, 64)),
    "padded tiles": lambda: fractal(matrix()),
    "transposed": lambda: fractal(matrix()).t(),
    "parameter": lambda: torch.nn.Parameter(fractal(matrix())),
}


@pytest.mark.parametrize("kind", PRIVATE)
def test_private_format_by_pickle(kind):
    unpatched, tensor = Peer(patched=False), PRIVATE[kind]()
    data = pickle.dumps(tensor)
    assert unpickle_raw(data) == unpatched(unpickle_raw, data) == raw(tensor)
    assert b"npu_compat" not in data


@pytest.mark.parametrize("kind", PRIVATE)
def test_private_format_in_a_legacy_file(kind):
    unpatched, tensor = Peer(patched=False), PRIVATE[kind]()
    data = saved(tensor, _use_new_zipfile_serialization=False).getvalue()
    assert load_raw(data) == unpatched(load_raw, data) == raw(tensor)
    assert b"npu_compat" not in data


@needs_torch("2.7")
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_float8(name, device):
    tensor = packed(device=device).view(getattr(torch, name))[8:]
    assert_same(reloaded(tensor, weights_only=True), tensor)


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}])
def test_device_memory_is_freed_at_once(options):
    gc.disable()
    saved({"weight": packed()}, **options)
    assert torch.npu.memory_allocated() == 0


@pytest.mark.guards_against_harm
def test_a_loaded_dtype_view_saves_again():
    view = torch.arange(64.0).npu().view(torch.uint8)[8:24]
    assert_same(reloaded(reloaded(view)), view)


@pytest.mark.guards_against_harm
def test_a_loaded_view_in_a_wider_dtype_keeps_the_size_of_its_storage():
    """Some releases describe it with the old shape and the new dtype, which is twice its size."""
    view = packed(64).view(4, 16).clone().view(torch.int16)
    storage = reloaded(view).untyped_storage()
    assert bytes(torch.UntypedStorage(64).copy_(storage).tolist()) == raw(view)
    assert storage.nbytes() == 64


@pytest.mark.guards_against_harm
def test_the_default_set_keeps_views_compact_and_formats_restored():
    view, tiles = packed(1 << 20)[:16], fractal(matrix())

    def observe():
        return len(saved(view).getvalue()), format_of(reloaded(tiles))

    npu_compat.revert()
    unpatched = observe()
    npu_compat.apply()
    assert observe() == unpatched


@pytest.mark.guards_against_harm
def test_a_pickle_module_of_the_users_own_is_used():
    seen = []

    class Pickler(pickle.Pickler):
        def reducer_override(self, obj):
            seen.append(type(obj))
            return NotImplemented

    module = type(pickle)("own")
    vars(module).update(vars(pickle), Pickler=Pickler)
    tensor = matrix().npu()
    assert_same(torch.load(saved(tensor, pickle_module=module), weights_only=False), tensor)
    assert torch.Tensor in seen


@pytest.mark.parametrize("way", ["zip", "pinned", "legacy"])
@pytest.mark.guards_against_harm
def test_a_picklers_own_table_is_asked_first(way):
    class Pickler(pickle.Pickler):
        dispatch_table = {torch.Tensor: lambda tensor: (str, ("theirs",))}  # noqa: RUF012

    module = type(pickle)("own")
    vars(module).update(vars(pickle), Pickler=Pickler)
    if way == "pinned" and torch.__version__ >= "2.7":
        pin_saves()
    file = saved(packed(), pickle_module=module, _use_new_zipfile_serialization=way != "legacy")
    assert torch.load(file, weights_only=False) == "theirs"


@pytest.mark.parametrize("chip", ["910A", "310P"])
def test_files_and_pickles_in_jit_mode(chip):
    os.environ["NPU_COMPAT_SIM_CHIP"] = chip
    npu_compat.apply("load")
    tensor = matrix().npu()
    assert not torch_npu.npu.is_jit_compile_false()
    assert raw(pickle.loads(pickle.dumps(tensor))) == raw(tensor)
    for source in tensor, matrix():
        assert_same(torch.load(saved_legacy(source), "npu:0", weights_only=False), tensor)


ROUTES = {
    "cpu": lambda storage: storage.cpu(),
    "copy_": lambda storage: torch.UntypedStorage(storage.nbytes()).copy_(storage),
    "clone": lambda storage: storage.clone().cpu(),
    "tolist": lambda storage: storage,
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("shape", [(32, 64), (33, 40)])
def test_a_storage_gives_rows(route, shape):
    values = bytes(ROUTES[route](fractal(matrix(*shape)).untyped_storage()).tolist())
    assert values.startswith(raw(matrix(*shape)))


def test_a_storage_takes_rows():
    tensor = fractal(torch.zeros(32, 64).half())
    tensor.untyped_storage().copy_(matrix(32, 64).untyped_storage())
    assert raw(tensor) == raw(matrix(32, 64))


@pytest.mark.parametrize("shape", [(32, 64), (33, 40)])
def test_an_asynchronous_checkpoint_of_tiles(tmp_path, shape):
    dcp.async_save({"weight": fractal(matrix(*shape))}, checkpoint_id=tmp_path).result()
    dcp.load(state := {"weight": torch.zeros(shape).half()}, checkpoint_id=tmp_path)
    assert_same(state["weight"], matrix(*shape))


def test_save_async_sees_the_callers_writes(tmp_path):
    torch_npu.utils.save_async([torch.zeros(8).npu().add_(3)], str(tmp_path / "async.pt"))
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()
    assert torch.load(tmp_path / "async.pt", weights_only=False)[0].tolist() == [3] * 8


@pytest.mark.parametrize("way", ["zip", "legacy", "pickle"])
@pytest.mark.parametrize("shape", [(32, 256), (32, 192), (20, 40)])
def test_int4_weights_are_saved_with_their_values_and_are_not_suspect(way, shape, tmp_path):
    tiled, rows = int4_weights(*shape)
    assert raw(tiled) != raw(rows), "the device cannot cast these tiles"
    path = tmp_path / "weights.pt"
    if way == "pickle":
        path.write_bytes(pickle.dumps(tiled))
    else:
        torch.save(tiled, path, _use_new_zipfile_serialization=way == "zip")
    assert checkpoint.inspect(path)[str(path)]["verdict"] != "suspect"
    assert raw(checkpoint.load(path)) == raw(rows)


@pytest.mark.parametrize("shape", [(32, 256), (20, 40)])
def test_int4_weights_are_offloaded_as_rows_and_restored_as_they_were(shape):
    (tiled, rows), (other, _) = int4_weights(*shape), int4_weights(*shape)
    storage = other.untyped_storage()
    host = torch.UntypedStorage(storage.nbytes()).copy_(tiled.untyped_storage())
    assert bytes(host.tolist()).startswith(raw(rows))
    storage.copy_(torch.zeros(storage.nbytes(), dtype=torch.uint8).untyped_storage())
    storage.copy_(host)
    assert raw(other) == raw(tiled)


@needs_torch("2.6")
@pytest.mark.parametrize("route", ROUTES)
def test_a_storage_that_torch_npu_did_not_allocate(route):
    tensor = matrix().npu()
    shared = torch.utils.dlpack.from_dlpack(torch.utils.dlpack.to_dlpack(tensor))
    make = torch._C._construct_storage_from_data_pointer
    for storage in shared.untyped_storage(), make(tensor.data_ptr(), tensor.device, tensor.nbytes):
        assert bytes(ROUTES[route](storage).tolist()) == raw(tensor)
        assert storage.data_ptr() == tensor.data_ptr()
