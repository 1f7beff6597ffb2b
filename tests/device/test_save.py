import gc
import io
import pickle

import pytest
import torch
from support import (
    Peer,
    assert_same,
    format_of,
    fractal,
    matrix,
    needs_torch,
    packed,
    raw,
    reloaded,
    saved,
)

import npu_compat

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


def test_a_loaded_dtype_view_saves_again():
    view = torch.arange(64.0).npu().view(torch.uint8)[8:24]
    assert_same(reloaded(reloaded(view)), view)


def test_the_default_set_keeps_views_compact_and_formats_restored():
    view, tiles = packed(1 << 20)[:16], fractal(matrix())

    def observe():
        return len(saved(view).getvalue()), format_of(reloaded(tiles))

    npu_compat.revert()
    unpatched = observe()
    npu_compat.apply()
    assert observe() == unpatched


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
