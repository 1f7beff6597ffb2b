"""Each call gives the CPU's result and gradient, on the device."""

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from support import counting, findings_during, lenient, needs_torch, our_warnings
from torch.nn import functional as F

import npu_compat

pytestmark = pytest.mark.patch("operators")
LAST = torch.channels_last
DOUBLE, COMPLEX = torch.float64, torch.complex64


class Operands:
    """Makes the same operands on any device, and keeps those that have a gradient."""

    def __init__(self, device):
        self.device, self.leaves = device, []

    def __call__(self, *shape, dtype=torch.float32):
        generator = torch.Generator().manual_seed(len(self.leaves))
        kind = COMPLEX if dtype.is_complex else DOUBLE
        values = (torch.randn(shape, dtype=kind, generator=generator) * 3).to(dtype).to(self.device)
        if dtype.is_floating_point or dtype.is_complex:
            self.leaves.append(values.requires_grad_())
        return values

    def of(self, *values):
        return torch.tensor(values).to(self.device)


def outcome(call, device):
    operands = Operands(device)
    results = call(operands)
    results = list(results) if isinstance(results, tuple) else [results]
    assert {result.device.type for result in results} == {device}
    if results[0].requires_grad:
        results += torch.autograd.grad(results[0], operands.leaves, results[0].detach())
    return [result.detach().cpu() for result in results]


def assert_as_on_the_cpu(call):
    for actual, expected in zip(outcome(call, "npu"), outcome(call, "cpu")):
        tolerance = {DOUBLE: 1e-12, torch.bfloat16: 0.05}.get(expected.dtype, 1e-4)
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def nine(x):
    return x(*[2] * 9).transpose(0, 3)


def attend(x, *shape):
    is_seen = (torch.arange(torch.Size(shape).numel()) % 3 > 0).view(shape).to(x.device)
    return F.scaled_dot_product_attention(x(2, 4, 8, 16), x(2, 4, 8, 16), x(2, 4, 8, 16), is_seen)


ON_THE_DEVICE = {
    "double": lambda x: x(4).double(),
    "float_power": lambda x: x(4).float_power(2).detach(),
    "complex rows": lambda x: x(8, 4, dtype=COMPLEX)[x.of(1, 3, 1)],
    "complex product": lambda x: x(3, 2, dtype=COMPLEX) @ x(2, 3, dtype=COMPLEX),
    "complex deviation": lambda x: x(8, dtype=COMPLEX).std(),
    "complex variance": lambda x: x(3, 8, dtype=COMPLEX).var(1),
    "complex norm": lambda x: x(8, dtype=COMPLEX).detach().norm(),
    "float64 roll": lambda x: x(5, dtype=DOUBLE).roll(2),
    "float64 masked_fill": lambda x: x(2, dtype=DOUBLE).masked_fill(x.of(True, False), 0.1),
    "a Fourier transform": lambda x: torch.fft.rfft(x(8)).abs().double(),
    "foreach": lambda x: tuple(torch._foreach_div([x(2, dtype=DOUBLE).detach()], [3])),
    "logit of integers": lambda x: x.of(0, 1).logit(0.1),
    "max of int32": lambda x: tuple(x(3, 4, dtype=torch.int32).max(1)),
    "nine reshaped": lambda x: x(*[2] * 9).permute(0, 3, 6, 4, 7, 2, 1, 5, 8).reshape(32, 16),
    "nine to the host": nine,
    "nine in arithmetic": lambda x: (nine(x) * 2 + x(2)).tanh(),
    "nine in place": lambda x: nine(x).detach().add_(1).mul_(2),
    "nine summed": lambda x: nine(x).sum((1, -1), keepdim=True).mean(0),
    "pooling in 1d": lambda x: F.max_pool1d(x(1, 2, 9), 3, 2, return_indices=True),
    "pooling in 2d": lambda x: F.max_pool2d(x(1, 2, 5, 6), 3, 2, 1, return_indices=True),
    "pooling in 3d": lambda x: F.max_pool3d(x(1, 2, 4, 4, 4), 2, return_indices=True),
    "unpooling": lambda x: F.max_unpool2d(*F.max_pool2d(x(1, 2, 4, 4), 2, return_indices=True), 2),
    "contiguous": lambda x: x(1, 3, 4, 4).contiguous(memory_format=LAST) + 1,
    "clone": lambda x: x(1, 3, 4, 4).clone(memory_format=LAST),
    "zeros_like": lambda x: torch.zeros_like(x(1, 3, 4, 4), memory_format=LAST),
    "convolution": lambda x: F.conv2d(x(1, 3, 4, 4).to(memory_format=LAST), x(2, 3, 2, 2)),
    "a mask for each sample": lambda x: attend(x, 2, 1, 1, 8),
    "a mask of one row": lambda x: attend(x, 1, 8),
    "a mask for each head": lambda x: attend(x, 1, 4, 8, 8),
}
BY_THE_CPU = {
    "float64 product": lambda x: x(2, 3, 3, dtype=DOUBLE) @ x(3, 2, dtype=DOUBLE),
    "integer product": lambda x: (x(3, 3, dtype=torch.int64) * 2**26).mm(
        x.of([2**30 + 1]).expand(3, 1)
    ),
    "layer norm": lambda x: F.layer_norm(x(2, 8, dtype=DOUBLE), [8], x(8, dtype=DOUBLE)),
    "sort": lambda x: tuple(x(9, dtype=DOUBLE).sort()),
    "cross entropy": lambda x: F.cross_entropy(x(2, 3, dtype=DOUBLE), x.of(0, 2)),
    "singular values": lambda x: torch.linalg.svdvals(x(4, 3, dtype=DOUBLE)),
    "in place": lambda x: (x(4, dtype=DOUBLE) * 1).tanh_(),
    "out": lambda x: torch.tanh(x(4, dtype=DOUBLE).detach(), out=x(0, dtype=DOUBLE).detach()),
    "nine joined": lambda x: torch.cat([nine(x), nine(x)]),
}


@pytest.mark.parametrize("name", ON_THE_DEVICE)
def test_a_call_is_mended_on_the_device(name):
    with our_warnings() as messages, findings_during() as found:
        assert_as_on_the_cpu(ON_THE_DEVICE[name])
    assert (messages, found) == ([], [])


@pytest.mark.parametrize("name", BY_THE_CPU)
def test_a_call_goes_through_the_cpu_and_each_operator_warns_once(name):
    with our_warnings() as messages:
        assert_as_on_the_cpu(BY_THE_CPU[name])
        assert_as_on_the_cpu(BY_THE_CPU[name])
    assert messages and all("goes through the CPU" in message for message in messages)
    assert len(set(messages)) == len(messages)


@pytest.mark.parametrize("device", ["cpu", "npu:0", "npu:1"])
def test_ones_like_goes_to_the_device_that_is_named_and_keeps_its_dtype(device):
    ones = torch.ones_like(torch.zeros(2, dtype=torch.bfloat16).npu(), device=device)
    assert (str(ones.device), ones.dtype, ones.tolist()) == (device, torch.bfloat16, [1, 1])


@pytest.mark.parametrize("mode", ["inference", "autocast", "eager", "aot_eager"])
def test_in_each_mode(mode):
    def call(x, image):
        resized = F.interpolate(image.permute(0, 3, 1, 2), (6, 6), mode="bicubic")
        return x.double().mm(x.double()), resized

    def run(x):
        operands = x(3, 3).detach(), x(1, 4, 4, 8).detach()
        if mode.endswith("eager"):
            return torch.compile(call, backend=mode, fullgraph=True)(*operands)
        with torch.inference_mode() if mode == "inference" else torch.autocast(x.device):
            return call(*operands)[0]

    assert_as_on_the_cpu(run)


def test_a_module_takes_channels_last_and_float64():
    def run(x):
        torch.manual_seed(0)
        layers = torch.nn.Conv2d(3, 4, 2), torch.nn.BatchNorm2d(4), torch.nn.ReLU()
        model = torch.nn.Sequential(*layers).to(x.device).double().to(memory_format=LAST)
        assert model[0].weight.is_contiguous(memory_format=LAST)
        optimizer = torch.optim.Adam(model.parameters(), eps=1e-3)
        model(x(2, 3, 4, 4, dtype=DOUBLE)).square().sum().backward()
        optimizer.step()
        return model[0].weight.detach(), model[1].running_var

    assert_as_on_the_cpu(run)


@needs_torch("2.10")
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_each_float8_is_cast_exactly(name):
    every = torch.arange(256).to(torch.uint8).view(getattr(torch, name))
    wide = every.npu().to(torch.bfloat16)
    torch.testing.assert_close(wide.cpu(), every.bfloat16(), rtol=0, atol=0, equal_nan=True)
    scaled = torch.linspace(-3, 3, 50)
    narrow = scaled.npu().to(every.dtype)
    assert narrow.is_npu and narrow.cpu().float().equal(scaled.to(every.dtype).float())


def test_a_strided_tensor_is_copied_each_way():
    source = torch.arange(24.0).view(2, 3, 4)
    for target_device, source_device in ("cpu", "npu"), ("npu", "cpu"):
        target = torch.empty(4, 3, 2, device=target_device).permute(2, 1, 0)
        assert target.copy_(source.to(source_device)).tolist() == source.tolist()


def test_random_numbers_from_the_cpu_follow_the_devices_seed():
    def draw():
        return torch.empty(4, dtype=COMPLEX, device="npu").normal_().cpu().tolist()

    torch.npu.manual_seed(1)
    state, first, second = torch.get_rng_state(), draw(), draw()
    torch.npu.manual_seed(1)
    assert draw() == first != second and torch.get_rng_state().equal(state)


@pytest.mark.guards_against_harm
def test_calls_that_worked_neither_wait_nor_count_as_a_use():
    x, rows = torch.randn(2, 4, 8, 16).npu().requires_grad_(), torch.tensor([1, 0]).npu()
    doubles = torch.ones(3, dtype=DOUBLE).npu()

    def work():
        y = F.layer_norm(F.scaled_dot_product_attention(x, x, x), [16])[rows].half()
        F.max_pool2d(y @ y.mT, 2).float().sum().backward()
        return (doubles * doubles).exp().sum()

    work()
    with counting() as moved:
        work()
    assert moved["syncs"] == moved["host_bytes"] == npu_compat.status()["operators"].uses == 0


@pytest.mark.guards_against_harm
def test_a_mistake_still_raises():
    doubles = torch.ones(2, 3, dtype=DOUBLE).npu()
    for other in doubles, doubles.t().cpu(), doubles.t().to("npu:1"):
        with pytest.raises(RuntimeError):
            doubles.mm(other)


@pytest.mark.guards_against_harm
def test_printing_gives_no_warning():
    with our_warnings() as messages, lenient():
        text = str(torch.tensor([0.5, 2], dtype=torch.float32).npu())
    assert "0.5000" in text and messages == []


def reductions(rank):
    def own(dtype, size=2):
        values = torch.arange(size, dtype=DOUBLE) + rank + 1
        return (values / 3 if dtype == DOUBLE else values).to(dtype).to(device)

    device, seen = "npu" if dist.get_backend() == "hccl" else "cpu", []
    for dtype, name in (
        (DOUBLE, "SUM"),
        (DOUBLE, "MAX"),
        (torch.bfloat16, "PRODUCT"),
        (torch.int64, "BOR"),
    ):
        dist.all_reduce(x := own(dtype), getattr(dist.ReduceOp, name), async_op=True).wait()
        seen += x.tolist()
    dist.reduce(x := own(DOUBLE), dst=1)
    if rank == 1:
        seen += x.tolist()
    return seen


def test_reductions_that_hccl_refuses_are_those_of_gloo():
    for ours, gloos in zip(on_ranks(3, reductions), on_ranks(3, reductions, "cpu")):
        assert ours == pytest.approx(gloos, rel=1e-15)


def test_an_average_and_each_kind_of_reduce_scatter():
    def run(rank):
        def own(size):
            return (torch.arange(size, dtype=DOUBLE) + rank + 2**40).npu()

        dist.all_reduce(average := own(1), dist.ReduceOp.AVG)
        dist.reduce_scatter_tensor(whole := own(1), own(2))
        dist.reduce_scatter(uneven := own(rank + 1), [own(1), own(2)])
        return [(average - 2**40).tolist(), (whole - 2**41).tolist(), (uneven - 2**41).tolist()]

    assert on_ranks(2, run) == [[[0.5], [1], [1]], [[0.5], [3], [1, 3]]]
