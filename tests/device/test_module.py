import pytest
import torch

pytestmark = pytest.mark.patch("module")


@pytest.mark.parametrize(
    ("current", "device", "expected"),
    [
        (0, 1, 1),
        (1, 0, 0),
        (0, torch.device("npu:1"), 1),
        (0, "npu:1", 1),
        (1, "npu", 1),
        (1, torch.device("npu"), 1),
        (1, None, 1),
    ],
)
def test_it_goes_to_the_device_that_is_named(current, device, expected):
    torch.npu.set_device(current)
    module = torch.nn.BatchNorm1d(2)
    assert module.npu(device=device) is module
    assert {str(it.device) for it in module.state_dict().values()} == {f"npu:{expected}"}
    assert torch.npu.current_device() == current


@pytest.mark.parametrize("device", ["cpu", torch.device("cpu"), -1, 9, 1.5])
def test_what_is_no_npu_is_refused(device):
    module = torch.nn.Linear(2, 2)
    with pytest.raises((RuntimeError, TypeError)):
        module.npu(device)
    assert module.weight.device.type == "cpu"
