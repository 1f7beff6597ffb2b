import inspect
import pickle
from unittest import mock

import pytest
import torch
import torch_npu
from torch_npu.npu import _recovery

pytestmark = pytest.mark.patch("restart")


@pytest.mark.parametrize("owner", [torch_npu.npu, _recovery], ids=["npu", "_recovery"])
@pytest.mark.parametrize(
    ("args", "recovers", "marks"),
    [
        ((), False, False),
        ((True,), True, True),
        ((True, True), True, False),
        ((False, True), False, False),
    ],
)
def test_streams_are_recovered_and_tensors_marked_as_asked(owner, args, recovers, marks):
    torch.npu.set_device(0)
    tensor = torch.ones(2).npu()
    recover = mock.Mock(wraps=torch_npu._C._recovery_all_npu_stream)
    with mock.patch.object(torch_npu._C, "_recovery_all_npu_stream", recover):
        owner.restart_device(0, *args)
    assert recover.call_count == recovers
    assert _recovery.check_npu_tensor_is_safe(tensor) is not marks
    assert _recovery.get_npu_tensor_unsafe_check_flag() is marks


def test_a_check_that_is_on_stays_on():
    torch.npu.set_device(0)
    _recovery.set_npu_tensor_unsafe_check_flag(True)
    torch.npu.restart_device(0, rebuild_all_resources=True, disable_tensor_unsafe_check=True)
    assert _recovery.get_npu_tensor_unsafe_check_flag()


def test_both_names_are_one_function_with_the_new_signature():
    function = torch_npu.npu.restart_device
    assert function is _recovery.restart_device is pickle.loads(pickle.dumps(function))
    parameters = inspect.signature(function).parameters
    assert list(parameters) == ["device_id", "rebuild_all_resources", "disable_tensor_unsafe_check"]
