import pytest
import torch
from torch.distributed.fsdp import sharded_grad_scaler

pytestmark = pytest.mark.patch("scaler")


@pytest.mark.parametrize("dynamic", [True, False])
def test_a_stock_state_loads_and_leaves_dynamic_alone(dynamic):
    state = torch.amp.GradScaler("cpu", 8.0, growth_interval=5).state_dict()
    scaler = torch.npu.amp.GradScaler(dynamic=dynamic)
    scaler.load_state_dict(state)
    assert scaler.state_dict() == {**state, "dynamic": dynamic}
    assert "dynamic" not in state


def test_its_own_state_still_sets_dynamic():
    scaler = torch.npu.amp.GradScaler()
    scaler.load_state_dict(torch.npu.amp.GradScaler(dynamic=False).state_dict())
    assert scaler.state_dict()["dynamic"] is False


@pytest.mark.parametrize(("args", "options"), [(["npu", 4.0], {}), ([], {"device": "npu"})])
def test_the_sharded_scaler_takes_a_device(args, options):
    options = options and {**options, "init_scale": 4.0}
    scaler = sharded_grad_scaler.ShardedGradScaler(*args, **options)
    assert scaler.scale(torch.ones(1).npu()).item() == 4
