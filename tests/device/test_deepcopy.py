import copy
import warnings
from unittest import mock

import pytest
import torch
from support import NZ, assert_same, counting, format_of, fractal, int4_weights, matrix, packed, raw

pytestmark = pytest.mark.patch("deepcopy")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int32, torch.float64])
@pytest.mark.parametrize("device", ["npu:0", "npu:1"])
def test_dtype_view(dtype, device):
    view = packed(device=device)[512:576].view(dtype)[1::2]
    clone = copy.deepcopy(view)
    assert_same(clone, view)
    assert (clone.stride(), clone.storage_offset()) == (view.stride(), view.storage_offset())
    assert clone.data_ptr() != view.data_ptr()


def test_views_still_alias_and_the_source_is_untouched():
    base = packed()
    before = raw(base), format_of(base), base.data_ptr()
    base_copy, view_copy = copy.deepcopy([base, base[512:576].view(torch.float16)])
    view_copy.fill_(0)
    assert raw(base_copy) == before[0][:512] + bytes(64) + before[0][576:]
    assert (raw(base), format_of(base), base.data_ptr()) == before


@pytest.mark.parametrize("size", [0, 1, 7, 1023])
def test_odd_and_empty_storages(size):
    base = packed(size)
    family = [base, base[: size // 2 * 2].view(torch.float16)]
    for clone, source in zip(copy.deepcopy(family), family):
        assert_same(clone, source)
        assert clone.untyped_storage().nbytes() == size


@pytest.mark.parametrize("allow_internal_format", [True, False])
def test_private_format(allow_internal_format):
    tensor = fractal(matrix())
    torch.npu.config.allow_internal_format = allow_internal_format
    clone = copy.deepcopy(tensor)
    assert_same(clone, tensor)
    assert format_of(clone) == format_of(tensor) == NZ


def test_one_copy_on_the_device_and_none_through_the_host():
    base = packed(1 << 16)
    family = [base, base.view(torch.float32), base[8:]]
    with counting() as moved:
        copy.deepcopy(family)
    assert (moved["d2d_bytes"], moved["host_bytes"]) == (1 << 16, 0)


@pytest.mark.guards_against_harm
def test_module_with_tied_weights_and_gradients():
    module = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)).to("npu")
    module[1].weight = module[0].weight
    clone = copy.deepcopy(module)
    assert clone[0].weight is clone[1].weight
    assert_same(clone[0].weight, module[0].weight)


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_no_deprecation_warning(device):
    tensor = torch.ones(3).to(device)
    warnings.simplefilter("error")
    assert_same(copy.deepcopy(tensor), tensor)


def test_meta_storage():
    storage = torch.empty(4, device="meta")._typed_storage()
    clone = storage._deepcopy({})
    assert (clone._untyped_storage.device.type, clone._untyped_storage.nbytes()) == ("meta", 16)


@pytest.mark.guards_against_harm
def test_a_private_format_too_large_for_torch_npus_raw_copy():
    """That copy counts elements in an int. The simulator's untouched memory takes no room."""
    like = {"dtype": torch.uint8, "device": "npu", "acl_format": NZ, "keep_format": True}
    tensor = torch.ops.npu.unsafe_empty_with_format((1 << 16, 1 << 15), **like)
    in_rows = torch.empty(tensor.shape, dtype=torch.uint8, device="npu")
    with mock.patch.object(torch.Tensor, "clone", lambda _: in_rows):  # It would take minutes.
        assert copy.deepcopy(tensor).data_ptr() == in_rows.data_ptr()


def test_int4_weights_keep_their_values():
    tiled, rows = int4_weights()
    assert raw(copy.deepcopy(tiled)) == raw(rows)
