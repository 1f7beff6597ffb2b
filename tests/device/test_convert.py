import pytest
import torch
import torch_npu
from support import assert_same, format_of
from torch import nn

import npu_compat

pytestmark = pytest.mark.patch("convert")


def test_channels_last_3d():
    weight = nn.Conv3d(2, 2, 2).to(torch.float64, memory_format=torch.channels_last_3d).weight
    assert weight.dtype == torch.float64
    assert weight.is_contiguous(memory_format=torch.channels_last_3d)


@pytest.mark.parametrize("move", [lambda it: it.to("npu"), lambda it: it.npu()])
def test_a_cast_weight_that_is_not_meant_for_a_device_is_passed_over(move):
    class Layer(nn.Linear):
        def cast_weight(self, like):
            return self.weight.to(like.dtype)

    assert move(Layer(2, 2)).weight.is_npu and move(nn.Sequential(Layer(2, 2)))[0].weight.is_npu


@pytest.mark.guards_against_harm
def test_torch_npu_still_chooses_the_weights_formats():
    def formats():
        model = nn.Sequential(nn.Sequential(nn.Conv2d(16, 16, 3)), nn.Linear(16, 16)).to("npu")
        return [format_of(it) for it in model.parameters()]

    torch.npu.config.allow_internal_format = True
    patched = formats()
    npu_compat.revert()
    assert patched == formats() and len(set(patched)) > 1


@pytest.mark.guards_against_harm
@pytest.mark.parametrize("move", [lambda it: it.to("npu"), lambda it: it.npu()])
def test_a_cast_weight_that_steers_torch_npu_is_called_in_its_place(move):
    class Unformatted(nn.Sequential):
        def cast_weight(self, device):
            devices.append(device.type)

    devices = []
    torch.npu.config.allow_internal_format = True
    torch.npu.set_compile_mode(jit_compile=True)
    steered, other = move(nn.Sequential(Unformatted(nn.Conv2d(16, 16, 3)), nn.Conv2d(16, 16, 3)))
    assert devices == ["npu"] and format_of(steered[0].weight) != format_of(other.weight)


@pytest.mark.guards_against_harm
def test_channels_last_still_leaves_five_dimensions_alone():
    model = nn.Sequential(nn.Conv2d(2, 2, 2), nn.Conv3d(2, 2, 2))
    model.to(memory_format=torch.channels_last)
    assert [layer.weight.is_contiguous() for layer in model] == [False, True]


def test_an_older_chip_keeps_the_digits_and_the_dtype_of_a_conv3d():
    torch.npu.set_compile_mode(jit_compile=True)
    torch.npu.config.allow_internal_format = True
    torch.npu.get_device_name = torch_npu.npu.get_device_name = lambda: "Ascend910A"
    for layer in nn.Conv3d(16, 16, 1), nn.Conv3d(16, 16, 1).half():
        weight = layer.weight.detach().clone()
        assert_same(layer.to("npu").weight.detach().cpu(), weight)


def test_type_keeps_the_device_and_compiles():
    tensor = torch.ones(2).to("npu:1")
    assert_same(tensor.type(tensor.half().type()), tensor.half())
    assert torch.ones(1).type(torch.IntTensor).type() == "torch.IntTensor"
    compiled = torch.compile(lambda it: it.type(torch.half), backend="eager", fullgraph=True)
    assert_same(compiled(tensor), tensor.half())
