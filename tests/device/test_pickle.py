import io
import pickle

import pytest
import torch
from support import (
    SAVES_COPIES,
    Tagged,
    assert_same,
    format_of,
    fractal,
    matrix,
    packed,
    pin_saves,
    python,
    raw,
    reloaded,
    saved,
)

import npu_compat

pytestmark = pytest.mark.patch("pickle")


def repickled(obj):
    return pickle.loads(pickle.dumps(obj))


@pytest.mark.parametrize("again", [reloaded, repickled])
@pytest.mark.parametrize("device", ["cpu", "npu:0", "npu:1"])
@pytest.mark.parametrize("kind", [torch.Tensor, Tagged, torch.nn.Parameter])
def test_device_class_and_attributes_are_kept(again, device, kind):
    tensor = matrix().to(device)
    tensor = kind(tensor) if kind is torch.nn.Parameter else tensor.as_subclass(kind)
    tensor.note = "kept"
    loaded = again(tensor)
    assert_same(loaded, tensor)
    assert loaded.note == "kept"


def test_ties_and_views_share_one_storage():
    weight = matrix().npu()
    first, tied, row = reloaded([weight, weight.detach(), weight[2]])
    assert first.data_ptr() == tied.data_ptr() == row.data_ptr() - 2 * 40 * 2
    assert_same(row, weight[2])


@pytest.mark.skipif(not SAVES_COPIES, reason="as in stock torch, they never saved together here")
def test_a_base_and_its_dtype_view_still_save_together():
    base = packed()
    family = [base[512:576].view(torch.float16).requires_grad_(), base]
    view_copy, base_copy = loaded = reloaded(family, weights_only=True)
    for copy, source in zip(loaded, family):
        assert_same(copy, source)
    assert view_copy.data_ptr() == base_copy.data_ptr() + 512


@pytest.mark.parametrize("device", ["npu:0", "npu:1"])
def test_a_private_format_keeps_its_values_and_what_format_it_kept(device):
    tensor = fractal(matrix(), device)
    if not SAVES_COPIES:  # On these releases, other patches mend private formats.
        npu_compat.apply("save,load")
    loaded = reloaded(tensor)
    assert_same(loaded, tensor)
    assert_same(repickled(tensor), tensor)
    npu_compat.revert()
    assert format_of(loaded) == format_of(reloaded(tensor))


def test_stock_torch_opens_the_file(tmp_path, patches):
    state = {"weight": matrix().to("npu:1"), "view": packed()[512:576].view(torch.float16)}
    torch.save(state, tmp_path / "state.pt")
    code = f"""
import sys
sys.modules["torch_npu"] = None
import torch
for tensor in torch.load("{tmp_path}/state.pt", map_location="cpu", weights_only=True).values():
    print(tensor.numpy().tobytes().hex())
"""
    done = python(code, TORCH_DEVICE_BACKEND_AUTOLOAD="0", NPU_COMPAT="off")
    assert done.stdout.split() == [raw(tensor).hex() for tensor in state.values()]


def test_map_location_still_decides():
    data = saved(matrix().to("npu:1")).getvalue()
    assert_same(torch.load(io.BytesIO(data), map_location="cpu"), matrix())
    assert_same(repickled(matrix().npu()), matrix().npu())


@pytest.mark.skipif(not SAVES_COPIES, reason="only here does it change what a pinned save is given")
@pytest.mark.guards_against_harm
def test_a_pinned_save_still_works():
    pin_saves()
    for tensor in matrix().npu(), fractal(matrix()):
        assert_same(reloaded(tensor), tensor)


@pytest.mark.skipif(not SAVES_COPIES, reason="others leave the tensor to torch")
def test_an_empty_tensor_stays_on_its_device():
    tensor = torch.empty(0, 3, device="npu:1")
    assert_same(reloaded(tensor), tensor)
