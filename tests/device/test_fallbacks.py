"""Each call gives the CPU's result, and nothing of it reaches the host."""

import itertools
import math

import pytest
import torch
from support import counting, findings_during
from torch.nn import functional as F

import npu_compat

pytestmark = pytest.mark.patch("fallbacks")
INTEGERS = torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8


def numbers(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def assert_stays(call, *operands, tolerance=1e-5):
    def results(operands):
        result = call(*operands)
        leaves = [operand for operand in operands if operand.requires_grad]
        return [result, *(torch.autograd.grad(result, leaves, result.detach()) if leaves else ())]

    def copies(device):
        return [it.detach().to(device).clone().requires_grad_(it.requires_grad) for it in operands]

    on_the_npu = copies("npu")
    with findings_during() as found, counting() as moved:
        actual = results(on_the_npu)
    assert (found, moved["syncs"], moved["host_bytes"]) == ([], 0, 0)
    actual = [result.cpu() for result in actual]
    options = {"rtol": tolerance, "atol": tolerance} if actual[0].is_floating_point() else {}
    torch.testing.assert_close(actual, results(copies("cpu")), equal_nan=True, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.either_way
def test_huber_loss(dtype):
    operands = [numbers(3, 5, seed=seed).to(dtype).requires_grad_() for seed in (0, 1)]
    for reduction in "none", "mean", "sum":
        tolerance = 0.03 if dtype == torch.bfloat16 else 1e-5
        assert_stays(
            lambda *xs, r=reduction: F.huber_loss(*xs, r, 0.7), *operands, tolerance=tolerance
        )


def test_weight_norm():
    for dim, shape in (0, (3, 1, 1)), (2, (1, 1, 5)):
        operands = numbers(3, 4, 5).requires_grad_(), numbers(*shape).requires_grad_()
        assert_stays(lambda v, g, dim=dim: torch._weight_norm(v, g, dim), *operands)
        assert_stays(lambda v, g, dim=dim: torch._weight_norm_interface(v, g, dim)[0], *operands)


@pytest.mark.parametrize("name", ["hypot", "fmax", "fmin"])
def test_pairs_of_awkward_numbers(name):
    function = getattr(torch, name)
    awkward = torch.tensor([0, -3, 4, 1e30, -2e30, 1e-30, math.inf, -math.inf, math.nan])
    assert_stays(function, awkward, awkward[:, None])
    assert_stays(lambda x, out: function(x, torch.tensor(2), out=out), awkward, torch.empty(0))
    assert_stays(function, numbers(4).requires_grad_(), numbers(3, 1, seed=1).requires_grad_())


def test_tiny_sides_do_not_vanish():
    assert_stays(lambda x: x.hypot_(x * 2) * 1e30, torch.tensor([1e-30]))


@pytest.mark.parametrize("name", ["bitwise_left_shift", "bitwise_right_shift"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_by_every_count(name, dtype):
    limits, shift = torch.iinfo(dtype), getattr(torch, name)
    values = torch.tensor([limits.min, limits.min + 77, 0, 5, limits.max], dtype=dtype)
    assert_stays(shift, values, torch.arange(-1, limits.bits + 2).to(dtype)[:, None])
    for count in 0, 1, 7, limits.bits - 1, limits.bits:
        assert_stays(lambda x, count=count: shift(x, count), values)
    assert_stays(lambda x: getattr(x, f"{name}_")(3), values)
    assert_stays(lambda counts: shift(3, counts), torch.arange(4).to(dtype))


@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", "amin", "prod"])
def test_scatter_reduce(reduce):
    index = torch.randint(3, (4, 7), generator=torch.Generator().manual_seed(0))
    for dim, include_self, is_whole in itertools.product([0, -1], [True, False], [True, False]):
        operands = numbers(5, 8), numbers(4, 9, seed=1)
        operands = [
            (x * 3).long() if is_whole else x.requires_grad_(reduce != "prod") for x in operands
        ]

        def call(x, source, index, dim=dim, include_self=include_self):
            source = source[:, :7] if source.requires_grad else source
            return x.scatter_reduce(dim, index, source, reduce, include_self=include_self)

        assert_stays(call, *operands, index)


@pytest.mark.parametrize("most", [1 << 24, 2])
def test_scatter_reduce_sorts_only_floats(monkeypatch, most):
    """The chip would sort integers on its AI CPU."""
    monkeypatch.setattr("npu_compat.patches.fallbacks._scatter._MOST_EXACT_PLACES", most)
    sort, dtypes = torch.Tensor.sort, set()
    monkeypatch.setattr(torch.Tensor, "sort", lambda x, **kw: dtypes.add(x.dtype) or sort(x, **kw))
    index = torch.tensor([3, 0, 2, 3, 1, 2, 0])
    assert_stays(lambda x, i, y: x.scatter_reduce(0, i, y, "amax"), numbers(4), index, numbers(7))
    assert dtypes <= {torch.float32}


@pytest.mark.guards_against_harm
def test_no_integer_is_divided_in_jit_mode():
    """There torch_npu would do it in float32. The simulator would hide that."""
    large, index = torch.tensor([2**61 + 12345]), torch.tensor([0])
    on_npu, index = large.npu(), index.npu()
    torch.npu.set_compile_mode(jit_compile=True)
    assert on_npu.bitwise_right_shift(3).item() == large.item() >> 3
    assert on_npu.scatter_reduce(0, index, on_npu, "mean").item() == large.item()
    assert npu_compat.status()["fallbacks"].uses == 0


OPTIMIZERS = {
    "Adam": (torch.optim.Adam, {"weight_decay": 0.1}),
    "amsgrad": (torch.optim.Adam, {"amsgrad": True, "maximize": True, "betas": (0.0, 0.5)}),
    "AdamW": (torch.optim.AdamW, {"weight_decay": 0.1}),
    "SGD": (torch.optim.SGD, {"weight_decay": 0.1}),
    "momentum": (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.2, "maximize": True}),
    "Nesterov": (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
}


def trained(name, device, dtype, is_scaled, has_tensor_rate):
    """Four steps, of which the third overflows if it is scaled. Also what the later ones moved."""
    kind, options = OPTIMIZERS[name]
    weights = [numbers(*shape).to(device, dtype).requires_grad_() for shape in [(3, 4), (5,)]]
    rate = torch.tensor(0.125).to(device) if has_tensor_rate else 0.125
    optimizer = kind(weights, rate, fused=True, **options)
    waits = 0
    for step in range(4):
        for weight in weights:
            weight.grad = numbers(*weight.shape, seed=step + 1).to(device, dtype)
        if is_scaled:
            optimizer.grad_scale = torch.tensor(4.0).to(device)
            optimizer.found_inf = torch.tensor(float(step == 2)).to(device)
        with counting() as moved:
            optimizer.step()
        waits += step and moved["syncs"] + moved["host_bytes"]
    return [(weight.detach().cpu(), weight.grad.cpu()) for weight in weights], waits


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.either_way
def test_fused_optimizers(name):
    for case in (False, False), (True, False), (False, True), (True, True):
        actual, waits = trained(name, "npu", torch.float32, *case)
        torch.testing.assert_close(actual, trained(name, "cpu", torch.float32, *case)[0])
        assert waits == 0
    actual, _ = trained(name, "npu", torch.bfloat16, True, False)
    expected, _ = trained(name, "cpu", torch.float32, True, False)
    torch.testing.assert_close(actual, expected, rtol=0.03, atol=0.03, check_dtype=False)


def test_a_model_larger_than_one_batch_is_stepped_whole(monkeypatch):
    monkeypatch.setattr("npu_compat.patches.fallbacks._optimizers._BATCH_ELEMENTS", 10)
    actual, waits = trained("Adam", "npu", torch.float32, True, False)
    torch.testing.assert_close(actual, trained("Adam", "cpu", torch.float32, True, False)[0])
    assert waits == 0


@pytest.mark.guards_against_harm
def test_float64_keeps_its_precision_and_mistakes_still_raise():
    sides = torch.tensor([1 / 3], dtype=torch.float64)
    assert sides.npu().hypot(sides.npu()).cpu().equal(sides.hypot(sides))
    x = torch.ones(2).npu()
    mistakes = [
        lambda: F.huber_loss(x, x, delta=-1),
        lambda: x.bitwise_left_shift(1),
        lambda: x.scatter_reduce(0, x.long(), x, "median"),
        lambda: x.scatter_reduce(0, x.long() + 1, x, "amax").cpu(),
    ]
    for mistake in mistakes:
        with pytest.raises((RuntimeError, IndexError)):
            mistake()


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_transformer_encoders_in_eval(options):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)
    encoder = torch.nn.TransformerEncoder(layer, 2, torch.nn.LayerNorm(8)).eval()
    torch.nn.init.normal_(encoder.norm.bias)
    source, causal = torch.randn(2, 3, 8), torch.ones(3, 3).triu(1).bool()
    at_the_end, inside = torch.tensor([[[0, 0, 1], [0, 0, 0]], [[0, 1, 0], [0, 0, 1]]]).bool()

    @torch.no_grad()
    def results(device):
        model = encoder.to(device)
        cases = [(None, None), (causal, None), (None, at_the_end), (None, inside), (causal, inside)]
        moved = [[it if it is None else it.to(device) for it in (source, *case)] for case in cases]
        return [each(*case).cpu() for case in moved for each in (model, model.layers[0])]

    expected = results("cpu")
    with findings_during() as found:
        torch.testing.assert_close(results("npu"), expected)
    assert found == []
