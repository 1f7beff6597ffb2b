import pytest
import torch

pytestmark = pytest.mark.patch("autocast")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, None])
def test_replicas_compute_in_the_callers_dtype(dtype):
    replicas = [torch.nn.Linear(2, 2).to(f"npu:{index}") for index in (0, 1)]
    inputs = [(torch.ones(1, 2).to(it.weight.device),) for it in replicas]
    parallel = torch.nn.DataParallel(replicas[0], [0, 1])
    with torch.autocast("npu", dtype, enabled=dtype is not None):
        outputs = parallel.parallel_apply(replicas, inputs, ({}, {}))
    assert [it.dtype for it in outputs] == [dtype or torch.float32] * 2


def test_float32_raises_half_precision_inputs():
    half = torch.ones(2, 2).half().npu()
    with torch.autocast("npu", torch.float32):
        assert (half @ half).dtype == torch.float32
