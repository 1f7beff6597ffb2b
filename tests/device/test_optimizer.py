import pytest
import torch
import torch_npu
from torch.optim.optimizer import _default_to_fused_or_foreach

import npu_compat

pytestmark = pytest.mark.patch("optimizer")


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adagrad", "RMSprop"])
@pytest.mark.parametrize("foreach", [None, True])
def test_a_step_on_the_cpu_leaves_the_npu_alone(name, foreach):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    torch.nn.utils.clip_grad_norm_([weight], 1)
    getattr(torch.optim, name)([weight], lr=0.1, foreach=foreach).step()
    assert weight[0] < 1
    assert not torch.npu.is_initialized()


@pytest.mark.guards_against_harm
def test_npu_parameters_keep_their_implementation():
    torch_npu.utils._optim._cann_version = "8.3.RC1"  # Read from a file that is not here.
    _default_to_fused_or_foreach([torch.nn.Parameter(torch.ones(2))], False)
    parameters = [torch.nn.Parameter(torch.ones(2).npu())]
    patched = _default_to_fused_or_foreach(parameters, False)
    npu_compat.revert()
    assert patched == _default_to_fused_or_foreach(parameters, False) == (False, True)
