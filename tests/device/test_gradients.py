import pytest
import torch
from support import files_entered_by

from npu_compat import simulator

pytestmark = [pytest.mark.patch("gradients"), pytest.mark.with_kernels]
F = torch.nn.functional


def numbers(device, *shape):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return values.to(device).requires_grad_()


FIRST = {
    "a filled diagonal": lambda x: (x * 2).fill_diagonal_(-1),
    "a diagonal that wraps": lambda x: x.repeat(3, 1).fill_diagonal_(5, wrap=True),
    "slogdet": lambda x: torch.slogdet(x)[1],
    "slogdet with strides": lambda x: torch.slogdet(x.t())[1],
    "linalg.slogdet with strides": lambda x: torch.linalg.slogdet(x.t())[1],
    "det with strides": lambda x: torch.linalg.det(x.t()),
    "inverse": torch.inverse,
    "a solve": lambda x: torch.linalg.solve(x.t(), x[0] + 1),
}
SECOND = {
    "logits": lambda x: F.binary_cross_entropy_with_logits(x, torch.ones_like(x), reduction="none"),
    "l1_loss": lambda x: F.l1_loss(x.square(), torch.ones_like(x)),
    "kl_div": lambda x: F.kl_div(x.square(), torch.ones_like(x), reduction="batchmean"),
    "repeats": lambda x: x.square().repeat_interleave(2, 0),
    "counted repeats": lambda x: x.square().repeat_interleave(
        torch.tensor([2, 0, 1]).to(x.device), 1
    ),
    "affine_grid": lambda x: F.affine_grid(x[None, :2].square(), [1, 1, 2, 3], False),
    "conv_tbc": lambda x: torch.conv_tbc(x[:, None].square(), x[None], x[0]),
}
if hasattr(torch.ops.npu, "npu_renorm_backward"):  # Older releases have torch's own derivative.
    SECOND["renorm"] = lambda x: x.renorm(2, 0, 0.5)


@pytest.mark.either_way
def test_each_gradient_is_the_cpus():
    for name, function in FIRST.items():

        def gradient(device, function=function):
            x = numbers(device, 3, 3)
            return torch.autograd.grad(function(x).square().sum() + x.sum(), x)[0].cpu()

        torch.testing.assert_close(gradient("npu"), gradient("cpu"), rtol=1e-3, atol=1e-3, msg=name)


@pytest.mark.either_way
def test_each_gradient_of_a_penalty_is_the_cpus():
    for name, function in SECOND.items():

        def gradient(device, function=function):
            x = numbers(device, 3, 3)
            (slope,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
            return torch.autograd.grad(slope.square().sum() + x.sum(), x)[0].cpu()

        torch.testing.assert_close(gradient("npu"), gradient("cpu"), rtol=1e-3, atol=1e-3, msg=name)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_penalty_goes_through_the_mask_that_dropout_used(dtype):
    x = torch.ones(200, dtype=dtype).npu().requires_grad_()
    dropped = F.dropout(x, 0.75)
    (slope,) = torch.autograd.grad(dropped.square().sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(slope.sum(), x)
    assert set(dropped.tolist()) == {0, 4}
    assert slope.tolist() == second.tolist() == (8 * dropped).tolist()
    assert simulator.unchecked() == []


@pytest.mark.guards_against_harm
def test_a_plain_backward_and_calls_with_no_gradient_never_enter_python():
    torch.autograd.set_multithreading_enabled(False)
    x = numbers("npu", 3, 3)

    def work():
        for function in *SECOND.values(), F.dropout:
            function(x).sum().backward()
        torch.slogdet(x.detach().clone().fill_diagonal_(9))

    assert files_entered_by(work) == set()
