import pytest
import torch
import torch_npu
from support import files_entered_by
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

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


FORWARD = {
    **FIRST,
    **{name: SECOND[name] for name in SECOND if name not in ("affine_grid", "conv_tbc")},
    "a cast": lambda x: x.half().double().float(),
    "a cast like another": lambda x: x.to(x.detach().half()),
    "a product": lambda x: F.linear(x, x) @ x,
    "softmax": lambda x: x.half().softmax(1, torch.float32),
    "a transform": lambda x: torch.fft.irfft(torch.fft.rfft(x)),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, x > -9),
}


def by_dual_numbers(function, x, tangent):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, tangent))).tangent


@pytest.mark.either_way
@pytest.mark.parametrize("by_torch_func", [False, True])
def test_each_forward_gradient_is_the_cpus(by_torch_func):
    for name, function in FORWARD.items():

        def tangent(device, function=function):
            x = numbers(device, 3, 3).detach()
            with sdpa_kernel(SDPBackend.MATH):
                if by_torch_func:
                    return torch.func.jvp(function, (x,), (x.cos(),))[1].cpu()
                return by_dual_numbers(function, x, x.cos()).cpu()

        torch.testing.assert_close(tangent("npu"), tangent("cpu"), rtol=1e-2, atol=1e-2, msg=name)


def test_a_tangent_goes_through_the_mask_that_dropout_used():
    ones = torch.ones(200).npu()
    dropped, tangent = torch.func.jvp(F.dropout, (ones,), (ones,))
    assert set(dropped.tolist()) == {0, 2} and tangent.equal(dropped)


@pytest.mark.skipif(torch.__version__ >= "2.13", reason="it has no names for dimensions")
def test_reductions_over_a_named_dimension_have_gradients():
    def gradient(device):
        x = numbers(device, 2, 3)
        named = x.refine_names("row", "column")
        parts = [getattr(named, it)("row") for it in ("sum", "mean", "logsumexp", "max", "min")]
        total = sum((it[0] if isinstance(it, tuple) else it).rename(None).sum() for it in parts)
        return torch.autograd.grad(total, x)[0].rename(None).cpu()

    torch.testing.assert_close(gradient("npu"), gradient("cpu"))


@pytest.mark.either_way
def test_add_rms_norm_has_the_gradient_of_its_formula():
    def gradients(device):
        x, residual, weight = operands = [
            numbers(device, *it) for it in ([2, 16], [1, 2, 16], [16])
        ]
        if device == "npu":
            normalised, _, total = torch_npu.npu_add_rms_norm(x, residual[0], weight, 0.1)
        else:
            total = x + residual[0]
            normalised = F.rms_norm(total, [16], weight, 0.1)
        return torch.autograd.grad(normalised.sin().sum() + total.square().sum(), operands)

    torch.testing.assert_close(gradients("npu"), gradients("cpu"), check_device=False)


@pytest.mark.parametrize(
    "fused",
    [
        lambda x: F.scaled_dot_product_attention(x, x, x),
        lambda x: torch_npu.npu_rms_norm(x, x[0, 0, 0].detach())[0],
    ],
)
def test_a_second_gradient_that_cannot_be_had_raises(fused):
    x = numbers("npu", 1, 1, 2, 16)
    (slope,) = torch.autograd.grad(fused(x).square().sum(), x, create_graph=True)
    (slope.detach() * x).sum().backward()
    with pytest.raises(RuntimeError, match="has no derivative for npu::"):
        (slope.square().sum() + x.sum()).backward()


@pytest.mark.skipif(
    not "2.7" <= torch.__version__ < "2.10", reason="it has no fake kernel, or raises by itself"
)
def test_compiled_code_raises_only_for_a_gradient_that_it_would_lose():
    @torch.compile(backend="aot_eager", fullgraph=True)
    def gated(x):
        return x * 2, x.sum() + torch_npu.npu_moe_gating_top_k_softmax(x, None, 2)[0]

    x = numbers("npu", 2, 4)
    gated(x)[0].sum().backward()
    assert x.grad.eq(2).all()
    with pytest.raises(RuntimeError, match="has no derivative for npu::"):
        gated(x)[1].sum().backward()


def test_a_gradient_through_what_was_overwritten_raises():
    kernels = torch.library.Library("npu", "IMPL")  # The simulator has no formula for it.
    kernels.impl("npu_scatter_nd_update_", lambda cache, *_: cache, "PrivateUse1")
    x, rows = numbers("npu", 3, 2), torch.tensor([[1]]).npu()
    cache = x * 2
    before = cache.sum()
    torch_npu.npu_scatter_nd_update_(cache, rows, torch.zeros(1, 2).npu())
    before.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="has no derivative for npu::npu_scatter_nd_update_"):
        cache.sum().backward()


@pytest.mark.guards_against_harm
def test_a_plain_backward_and_calls_with_no_gradient_never_enter_python():
    torch.autograd.set_multithreading_enabled(False)
    x = numbers("npu", 3, 3)

    def work():
        for function in *SECOND.values(), F.dropout:
            function(x).sum().backward()
        torch.slogdet(x.detach().clone().fill_diagonal_(9))

    assert files_entered_by(work) == set()
