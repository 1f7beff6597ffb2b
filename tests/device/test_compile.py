import os

import pytest
import torch
import torch._inductor.config

import npu_compat

pytestmark = pytest.mark.patch("compile", by_itself=True)
NOT_NEEDED = npu_compat.status()["compile"].state == "not-needed"


@pytest.mark.skipif(NOT_NEEDED, reason="this release compiles it unpatched, in half a minute")
def test_inductor_compiles_a_cpu_function(tmp_path):
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(tmp_path), TORCHINDUCTOR_COMPILE_THREADS="1")
    npu_compat.apply("compile")
    with torch._inductor.config.patch({"compile_threads": 1, "cpp.simdlen": 1}):
        assert torch.compile(lambda it: it * 2 + 1)(torch.ones(2)).tolist() == [3, 3]
    assert list(tmp_path.glob("*/*.so"))


@pytest.mark.guards_against_harm
def test_a_graph_with_an_npu_tensor_is_left_to_torch_npu():
    npu_compat.apply("compile", force=True)
    with pytest.raises(Exception, match=r"triton|active drivers|npu not supported"):
        torch.compile(lambda it: it.npu() * 2 + 1)(torch.ones(2))
    assert npu_compat.status()["compile"].uses == 0
