"""Calls that torch_npu's own checks refuse, and stock torch takes."""

import pytest
import torch
from support import needs_torch, our_warnings, raw

pytestmark = [pytest.mark.patch("operators"), pytest.mark.with_kernels, pytest.mark.either_way]
F = torch.nn.functional


def numbers(device, *shape):
    return (torch.arange(torch.Size(shape).numel()).view(shape) / 4 + 1).to(device)


def into(function, dtype=torch.float32, shape=(0,)):
    def case(device):
        out = torch.zeros(shape, dtype=dtype).to(device)
        function(numbers(device, 2, 2), out)
        return out

    return case


def gradient(function):
    def case(device):
        x = numbers(device, 3, 2).square().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x)[0]

    return case


def grouped(mask):
    def case(device):
        query, key = numbers(device, 1, 4, 3, 8).sin(), numbers(device, 1, 2, 3, 8).cos()
        return F.scaled_dot_product_attention(query, key, key, mask.to(device), enable_gqa=True)

    return case


def stepped(device):
    weight = numbers(device, 3).requires_grad_()
    weight.grad = torch.ones_like(weight)
    torch.optim.SGD([weight], lr=0.1, weight_decay=0.5, fused=True).step()
    return weight


TWO = torch.tensor(2.0)
CASES = {
    **{
        name: lambda it, name=name: getattr(torch, f"{name}_window")(8, False, device=it)
        for name in ("bartlett", "blackman", "hamming", "hann", "kaiser")
    },
    "a periodic window": lambda it: torch.hann_window(400, device=it),
    "xlogy of a number": lambda it: torch.xlogy(TWO, numbers(it, 3)),
    "fmod by a number": lambda it: numbers(it, 9).half().fmod(TWO),
    "a number's power": lambda it: TWO ** numbers(it, 3),
    "a number is greater": lambda it: torch.gt(TWO, numbers(it, 9)),
    "a number's truth": lambda it: torch.logical_or(TWO, numbers(it, 3)),
    "softmax into nothing": into(lambda x, out: torch.softmax(x, 1, out=out)),
    "singular values into nothing": into(lambda x, out: torch.linalg.svdvals(x, out=out)),
    "addcmul into halves": into(lambda x, out: torch.addcmul(x, x, x, out=out), torch.half, (2, 2)),
    "a stack into halves": into(lambda x, out: torch.stack([*x], out=out), torch.half, (2, 2)),
    "distances with strides": gradient(lambda x: torch.cdist(x.t(), x.t() + 1)),
    "no repeats": gradient(lambda x: x.repeat_interleave(torch.tensor([0]).to(x.device), 0)),
    "grouped heads with a bias": grouped(torch.eye(3)),
    "grouped heads with three dimensions of mask": grouped(torch.ones(4, 3, 3).tril().bool()),
    "chunks": lambda it: torch._chunk_cat([numbers(it, 2, 4)] * 2, -1, 2),
    "a tensor of zeros": lambda it: numbers(it, 2).copy_(torch._efficientzerotensor(2)),
    "complex addcmul_": lambda it: (z := numbers(it, 2) * (1 + 2j)).addcmul_(z + 1, z + 2, value=3),
    "a mask of booleans": lambda it: torch.ops.aten.native_dropout_backward(
        numbers(it, 4, 1), numbers(it, 4) > 1.3, 0.0
    ),
    "fused SGD with no momentum": stepped,
}


def test_each_gives_the_cpus_result_on_the_device():
    with our_warnings() as messages:
        for name, case in CASES.items():
            actual = case("npu")
            assert actual.is_npu, name
            torch.testing.assert_close(
                actual.cpu(), case("cpu"), msg=lambda it, name=name: f"{name}: {it}"
            )
    assert messages == []


@needs_torch("2.7")
@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64", "float8_e4m3fn"])
def test_a_rare_dtype_is_joined_chosen_and_drawn(dtype):
    dtype = getattr(torch, dtype)
    values = torch.tensor([1, 4, 9, 448]).to(dtype)
    table, places = values.npu(), torch.tensor([3, 0]).npu()
    with our_warnings() as messages:
        assert raw(torch.cat([table, table])) == raw(torch.stack([table, table])) == 2 * raw(values)
        for chosen in table.index_select(0, places), table[places]:
            assert (chosen.dtype, raw(chosen)) == (dtype, raw(values[3:]) + raw(values[:1]))
    assert messages == []
    drawn = torch.randint(3, 6, [99], dtype=dtype, device="npu")
    assert drawn.dtype == dtype and set(drawn.cpu().float().tolist()) == {3, 4, 5}
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.randint(-500, 0, [2], dtype=dtype, device="npu")


@needs_torch("2.8")
def test_a_product_of_halves_is_given_in_float32():
    halves = torch.full([1, 2, 2], 300.0).half().npu()
    start = torch.ones(1, 2, 2).npu()
    assert torch.bmm(halves, halves, torch.float32).unique().tolist() == [180_000]
    assert torch.baddbmm(start, halves, halves, torch.float32).unique().tolist() == [180_001]


def test_native_dropout_gives_a_mask_of_booleans_that_its_backward_takes():
    x = torch.ones(7, 30).npu().requires_grad_()
    dropped, mask = torch.native_dropout(x, 0.5, True)
    assert mask.dtype == torch.bool and mask.equal(dropped != 0) and 0 < mask.sum() < 210
    assert torch.autograd.grad(dropped.sum(), x)[0].equal(dropped)
    assert torch.ops.aten.native_dropout_backward(x, mask, 2.0).equal(dropped)


def dropped(x):
    return torch.native_dropout(x, p=0.5, train=False)[0]


@pytest.mark.guards_against_harm
def test_native_dropout_can_still_be_compiled():
    compiled = torch.compile(dropped, backend="aot_eager", fullgraph=True)
    for function in compiled, torch.jit.script(dropped), torch.fx.symbolic_trace(dropped):
        assert function(torch.ones(2)).tolist() == [1, 1]


def test_attention_takes_values_that_are_wider_than_keys():
    def attended(device):
        keys, values = numbers(device, 1, 1, 2, 16) / 9, numbers(device, 1, 1, 2, 32)
        return F.scaled_dot_product_attention(keys, keys, values, is_causal=True)

    torch.testing.assert_close(attended("npu").cpu(), attended("cpu"))
