import os

import pytest
import torch
import torch._inductor.config
from support import our_warnings

import npu_compat
from npu_compat import simulator

pytestmark = pytest.mark.patch("compile", by_itself=True)
NOT_NEEDED = npu_compat.status()["compile"].state == "not-needed"


@pytest.mark.skipif(NOT_NEEDED, reason="this release compiles it unpatched, in half a minute")
def test_inductor_compiles_a_cpu_function(tmp_path):
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(tmp_path), TORCHINDUCTOR_COMPILE_THREADS="1")
    npu_compat.apply("compile")
    with torch._inductor.config.patch({"compile_threads": 1, "cpp.simdlen": 1}):
        assert torch.compile(lambda it: it * 2 + 1)(torch.ones(2)).tolist() == [3, 3]
    assert list(tmp_path.glob("*/*.so"))


def test_a_graph_with_an_npu_tensor_runs_eagerly_with_one_warning():
    npu_compat.apply("compile")
    weight = torch.ones(2).npu().requires_grad_()
    with our_warnings() as messages:
        assert torch.compile(lambda it: it.npu() * 2 + 1)(torch.ones(2)).tolist() == [3, 3]
        torch.compile(lambda it: (it * 3).sum(), mode="reduce-overhead")(weight).backward()
    assert weight.grad.tolist() == [3, 3]
    assert len(messages) == 1 and "triton-ascend" in messages[0]
    assert [it["operator"] for it in simulator.unchecked()] == ["torch.compile"] * 2


@pytest.mark.guards_against_harm
def test_another_of_torch_npus_back_ends_is_left_to_it():
    npu_compat.apply("compile")
    os.environ["TORCHINDUCTOR_NPU_BACKEND"] = "mlir"
    with pytest.raises(Exception, match=r"mlir|MLIR|triton|active drivers|npu not supported"):
        torch.compile(lambda it: it * 2 + 1)(torch.ones(2).npu())
    assert npu_compat.status()["compile"].uses == 0
