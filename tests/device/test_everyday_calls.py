"""Each release differentiates in its own way, so these run on all, unlike tests/simulator."""

import pytest
import torch
import torch_npu
from torch.nn import functional as F

from npu_compat import simulator

CALLS = {
    "matmul": lambda x: x @ x[0, 0],
    "softmax": lambda x: x.softmax(1) * x,
    "pooling": lambda x: F.adaptive_avg_pool2d(F.max_pool2d(x, 2), 2),
    "losses": lambda x: F.l1_loss(x, x.flip(3)) + F.kl_div(x, x.detach().exp(), reduction="sum"),
    "repeat_interleave": lambda x: x.repeat_interleave(2, 1).square(),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "silu": lambda x: torch_npu.npu_silu(x) if x.is_npu else F.silu(x),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_has_the_cpus_gradient_and_no_finding(name):
    def gradient(device):
        x = torch.randn(1, 2, 8, 8, generator=torch.Generator().manual_seed(0))
        x = x.to(device).requires_grad_()
        CALLS[name](x).sum().backward()
        return x.grad.cpu()

    torch.testing.assert_close(gradient("npu"), gradient("cpu"), atol=1e-4, rtol=1e-4)
    assert simulator.findings() == []
