import pytest
import torch
import torch_npu
from support import NZ, format_of, fractal, lenient, matrix, raw
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def on(device, values):
    return tree_map_only(torch.Tensor, lambda it: it.to(device), values)


CALLS = {
    "views": lambda x: x.t()[1::2] @ x[:, :1].expand(-1, 3),
    "promotion": lambda x: (x.half() * 2.5, x.half() * torch.tensor(2.0), x.int() / 2),
    "out": lambda x: torch.add(x, 1, out=x.new_empty(0)),
    "out that depends on values": lambda x: torch.nonzero(x > 0, out=x.new_empty(0).long()),
    "in place on a view": lambda x: x[1:, ::2].mul_(3)._base,
    "several results": lambda x: (*x.sort(1), *x.max(0), *torch.var_mean(x)),
    "masks": lambda x: (x[x > 0], x.masked_fill(x > 0, 1), x.round().unique()),
    "host indices": lambda x: x[torch.tensor([2, 0])],
    "lists": lambda x: (torch.cat([x, x[:0], x]), *torch._foreach_mul([x, x[0]], 2)),
    "factories": lambda x: (
        torch.arange(0, 1, 0.25, device=x.device),
        torch.eye(2, device=x.device),
    ),
    "refuses zeros": lambda x: (x * 9).long() // x.new_full((1,), 2).long(),
    "conjugates": lambda x: torch.complex(x, x).conj() * torch.complex(x, -x),
    "numbers": lambda x: (x.equal(x), x.equal(-x), x.sum().item()),
    "empty": lambda x: (x[:0].sum(), x[:0] + 1),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("device", ["npu:0", "npu:1"])
def test_results_are_the_cpus(name, device):
    for seed in 0, 1:  # The second call reuses the first one's plan.
        actual = CALLS[name](noise(4, 6, seed=seed).to(device))
        assert_close(on("cpu", actual), CALLS[name](noise(4, 6, seed=seed)), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int32, torch.bool])
def test_casts_round_as_on_the_cpu(dtype):
    values = torch.tensor([0, -0.0, 1e-7, 6e-5, 1 / 3, 1.00390625, 2049, 2051, -65504, 65520, 1e9])
    assert raw(values.npu().to(dtype)) == raw(values.to(dtype))


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32])
def test_unsigned_numbers_keep_their_top_bit(dtype):
    large = torch.iinfo(dtype).max - 255
    assert torch.tensor([large], dtype=dtype).npu().to(torch.int64).item() == large


def test_ones_like_may_name_another_device():
    ones = torch.ones_like(torch.zeros(2).npu(), device="npu:1")
    assert (ones.device.index, ones.tolist()) == (1, [1, 1])


def test_addbmm_in_place_broadcasts_what_it_writes():
    def call(x):
        return x[0, :1].clone().addbmm_(x[None], x.t()[None], beta=2)

    with lenient():
        assert_close(call(noise(4, 6).npu()).cpu(), call(noise(4, 6)))


#: Each is called with what the chip takes and the CPU does not, and then with what the CPU takes.
WIDER = {
    "histc": (lambda x, dtype: (x * 2).to(dtype).histc(4, -4, 4), torch.int32, torch.float32),
    "targets": (
        lambda x, dtype: F.cross_entropy(x, x.argmin(1).to(dtype)),
        torch.int32,
        torch.int64,
    ),
    "cdist": (lambda x, dtype: torch.cdist(x.to(dtype), x[:2].to(dtype)), torch.half, torch.float),
    "mean": (lambda x, dtype: (x > -9).to(dtype).mean(), torch.int32, torch.float32),
}


@pytest.mark.parametrize("name", WIDER)
def test_dtypes_that_the_chip_has_and_the_cpu_lacks(name):
    call, on_the_chip, on_the_cpu = WIDER[name]
    values = (noise(4, 6) * 2).round() / 2
    for _ in range(2):
        actual = call(values.npu(), on_the_chip).cpu()
        assert actual.dtype == (torch.float32 if name == "targets" else on_the_chip)
        assert_close(actual.float(), call(values, on_the_cpu), atol=1e-2, rtol=1e-2)


def test_a_strict_operator_on_halves_rounds_only_its_result():
    image, grid = noise(1, 2, 9, 9).half(), noise(1, 5, 5, 2).tanh().half()
    exact = F.grid_sample(image.float(), grid.float(), align_corners=False)
    assert raw(F.grid_sample(image.npu(), grid.npu(), align_corners=False)) == raw(exact.half())


def draw_in_a_graph():
    with torch.npu.graph(torch.npu.NPUGraph()):
        torch.rand(1, device="npu")


def use_atb():
    x = torch.ones(2, 1, 16).half().npu()
    torch_npu._npu_reshape_and_cache_siso(x, x[None], torch.arange(2).int().npu())


GAPS = {
    "atb::_npu_reshape_and_cache_siso": use_atb,
    "random numbers in a graph": draw_in_a_graph,
    "cores": lambda: torch.npu.get_device_limit(0),
}
if hasattr(torch.npu.Event, "ipc_handle"):
    GAPS["an event"] = lambda: torch.npu.Event(interprocess=True)


@pytest.mark.parametrize("what", GAPS)
def test_a_gap_says_that_it_is_the_simulators(what):
    torch.ones(1).npu()
    message = f"{what}.* is not modelled by npu-compat's simulator"
    with pytest.raises((OSError, RuntimeError), match=message):
        GAPS[what]()


@pytest.mark.parametrize("allow_internal_format", [True, False])
def test_a_fractal_operand_gives_the_right_values(allow_internal_format):
    plain, tiles = matrix() / 64, fractal(matrix() / 64)
    torch.npu.config.allow_internal_format = allow_internal_format
    for call in lambda it: it.float() @ it.float().t(), lambda it: it[3:9, 1::2] + 1, torch.t:
        assert_close(call(tiles).cpu(), call(plain))
    assert raw(tiles.mul_(2)) == raw(plain.mul_(2))
    for it in tiles, plain:
        it[2:5].add_(1)
    assert (raw(tiles), format_of(tiles)) == (raw(plain), NZ)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x + torch.ones(4), "same device"),
        (lambda x: x + x.npu(1), "same device"),
        (lambda x: x + x[:3], "must match the size"),
        (lambda x: x.normal_(generator=torch.Generator()), "device type for generator"),
        (
            lambda x: (y := x.clone(), y.untyped_storage().resize_(0), y + 1),
            "not allocated|of its storage",
        ),
        (lambda x: torch_npu.npu_one_hot(x.int()), "npu_one_hot is not modelled"),
        (lambda x: torch_npu.fast_gelu(x), "fast_gelu is not modelled by npu-compat's simulator"),
    ],
)
def test_an_error_is_raised_every_time_and_harms_nothing(call, message):
    x = torch.ones(4).npu()
    for _ in range(2):
        with pytest.raises(RuntimeError, match=message):
            call(x)
        assert (x + x).tolist() == [2] * 4


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.randn(64, device="npu"),
        lambda: torch.randperm(64, device="npu"),
        lambda: torch.randint(99, (64,), device="npu"),
        lambda: F.dropout(torch.ones(64, device="npu")),
        lambda: torch.ones(64, device="npu").multinomial(9),
    ],
)
def test_random_numbers_follow_the_devices_generator(draw):
    torch.manual_seed(1)
    on_cpu, first = torch.get_rng_state(), raw(draw())
    state, second = torch.npu.get_rng_state(), raw(draw())
    assert first != second and torch.get_rng_state().equal(on_cpu)
    torch.npu.set_rng_state(state)
    assert raw(draw()) == second
    for seed in 1, 2, 1 + (1 << 32):
        torch.manual_seed(seed)
        assert (raw(draw()) == first) == (seed == 1)


def test_generators_are_independent():
    torch.manual_seed(1)
    own = torch.Generator("npu").manual_seed(1)
    draws = [torch.rand(8, device="npu", generator=own), torch.rand(8, device="npu:1")]
    assert raw(draws[0]) == raw(draws[1]) == raw(torch.rand(8, device="npu:0"))


def assert_alike(fused, reference, *inputs):
    """In value and in gradient."""
    results = []
    for function, device in (fused, "npu"), (reference, "cpu"):
        leaves = [it.detach().to(device).requires_grad_() for it in inputs]
        result = function(*leaves)
        gradients = torch.autograd.grad(result, leaves, noise(*result.shape).to(device))
        results.append(on("cpu", [result, *gradients]))
    assert_close(*results, atol=1e-5, rtol=1e-4)


def test_rms_norm():
    def fused(x, gamma):
        return torch_npu.npu_rms_norm(x, gamma, epsilon=0.1)[0]

    assert_alike(fused, lambda x, gamma: F.rms_norm(x, [8], gamma, 0.1), noise(2, 3, 8), noise(8))


def test_swiglu():
    def reference(x):
        return F.silu(x[:2]) * x[2:]

    assert_alike(lambda x: torch_npu.npu_swiglu(x, dim=0), reference, noise(4, 6))


def test_silu():
    assert_alike(torch_npu.npu_silu, F.silu, noise(4, 6))


def test_a_fused_operator_has_torch_npus_own_backward():
    x = noise(2, 8).npu().requires_grad_()
    assert torch_npu.npu_rms_norm(x, noise(8).npu())[0].grad_fn.name() == "NpuRmsNormBackward0"


def test_as_users_run_it_a_fused_operator_has_a_second_derivative():
    def slope_of(norm):
        def slope(x, gamma):
            return torch.autograd.grad(norm(x, gamma).pow(3).sum(), x, create_graph=True)[0]

        return slope

    fused = slope_of(lambda x, gamma: torch_npu.npu_rms_norm(x, gamma, 0.1)[0])
    reference = slope_of(lambda x, gamma: F.rms_norm(x, [8], gamma, 0.1))
    with lenient():
        assert_alike(fused, reference, noise(2, 8), noise(8, seed=1))


def test_rotary_mul():
    def fused(x, angle):
        return torch_npu.npu_rotary_mul(x, angle.cos().tile(2), angle.sin().tile(2))

    def reference(x, angle):
        turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angle)
        return torch.cat([turned.real, turned.imag], -1)

    assert_alike(fused, reference, noise(2, 5, 3, 8), noise(1, 5, 1, 4))


LAYOUTS = {
    "BNSD": lambda it: it,
    "BSND": lambda it: it.transpose(1, 2),
    "BSH": lambda it: it.transpose(1, 2).flatten(2),
    "SBH": lambda it: it.permute(2, 0, 1, 3).flatten(2),
    "TND": lambda it: it.transpose(1, 2).flatten(0, 1),
}
EVERYTHING = torch.ones(3, 5, dtype=torch.bool)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("options", "visible"),
    [
        ({"sparse_mode": 2, "atten_mask": None}, EVERYTHING),
        ({"atten_mask": ~EVERYTHING.tril(1)}, EVERYTHING.tril(1)),
        ({"sparse_mode": 2}, EVERYTHING.tril()),
        ({"sparse_mode": 3}, EVERYTHING.tril(2)),
        ({"sparse_mode": 4, "pre_tockens": 1, "next_tockens": 0}, EVERYTHING.tril(2).triu(1)),
    ],
)
def test_fusion_attention(layout, options, visible):
    options = {"atten_mask": torch.ones(2048, 2048).triu(1).bool(), "scale": 0.3, **options}
    if layout == "TND":
        options.update(actual_seq_qlen=[3, 6], actual_seq_kvlen=[5, 10])

    def fused(*qkv):
        inputs = map(LAYOUTS[layout], qkv)
        return torch_npu.npu_fusion_attention(*inputs, 4, layout, **on("npu", options))[0]

    def reference(*qkv):
        return LAYOUTS[layout](
            F.scaled_dot_product_attention(*qkv, visible, scale=0.3, enable_gqa=True)
        )

    assert_alike(fused, reference, noise(2, 4, 3, 8), noise(2, 2, 5, 8), noise(2, 2, 5, 8, seed=1))


@pytest.mark.parametrize(
    ("query_ends", "key_ends"), [([0, 3, 3, 6], [0, 5, 5, 10]), ([3, 6, 0], [5, 10, 0])]
)
def test_empty_sequences_change_nothing_in_attention(query_ends, key_ends):
    def attend(query_ends, key_ends):
        def call(*qkv):
            lengths = {"actual_seq_qlen": query_ends, "actual_seq_kvlen": key_ends}
            return torch_npu.npu_fusion_attention(*on("npu", qkv), 2, "TND", **lengths)[0]

        return call

    without = attend([3, 6], [5, 10])
    inputs = noise(6, 2, 8), noise(10, 2, 8), noise(10, 2, 8, seed=1)
    assert_alike(attend(query_ends, key_ends), lambda *qkv: without(*qkv).cpu(), *inputs)


def test_attentions_backward_drops_what_its_forward_dropped():
    query = noise(1, 2, 8, 8).npu()
    value = torch.eye(8).expand(1, 2, 8, 8).npu().requires_grad_()
    weights = torch_npu.npu_fusion_attention(query, query, value, 2, "BNSD", keep_prob=0.5)[0]
    weights.backward(torch.eye(8).expand(1, 2, 8, 8).npu())
    assert 0.2 < weights.eq(0).float().mean() < 0.8
    assert_close(value.grad.cpu(), weights.detach().mT.cpu())


@pytest.mark.parametrize("is_causal", [False, True])
def test_torchs_attention(is_causal):
    def attend(*qkv):
        return F.scaled_dot_product_attention(*qkv, is_causal=is_causal)

    assert_alike(attend, attend, noise(2, 4, 5, 8), noise(2, 4, 5, 8, seed=1), noise(2, 4, 5, 8))
