import pytest
import torch
from support import assert_same, format_of
from torch import nn

import npu_compat

pytestmark = pytest.mark.patch("convert")


def test_channels_last_3d():
    weight = nn.Conv3d(2, 2, 2).to(torch.float64, memory_format=torch.channels_last_3d).weight
    assert weight.dtype == torch.float64
    assert weight.is_contiguous(memory_format=torch.channels_last_3d)


@pytest.mark.parametrize("move", [lambda it: it.to("npu"), lambda it: it.npu()])
def test_a_cast_weight_of_the_users_is_not_called(move):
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


def test_type_keeps_the_device_and_compiles():
    tensor = torch.ones(2).to("npu:1")
    assert_same(tensor.type(tensor.half().type()), tensor.half())
    assert torch.ones(1).type(torch.IntTensor).type() == "torch.IntTensor"
    compiled = torch.compile(lambda it: it.type(torch.half), backend="eager", fullgraph=True)
    assert_same(compiled(tensor), tensor.half())
