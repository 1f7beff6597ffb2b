"""Each call gives the CPU's result and gradient, on the device."""

import itertools

import pytest
import torch
from operator_cases import BY_THE_CPU, COMPLEX, DOUBLE, LAST, ON_THE_DEVICE, assert_as_on_the_cpu
from support import counting, findings_during, fractal, lenient, needs_torch, our_warnings
from torch.nn import functional as F

import npu_compat

pytestmark = [pytest.mark.patch("operators"), pytest.mark.either_way]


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


@pytest.mark.parametrize("source_device", ["cpu", "npu"])
@pytest.mark.parametrize("target_device", ["cpu", "npu"])
def test_a_copy_keeps_the_sign_of_each_view(source_device, target_device):
    views = [lambda z: z, torch.conj, lambda z: z.conj().t(), torch._neg_view]
    parts = [torch.imag, lambda z: z.conj().imag]
    pairs = [*itertools.product(views, views), *itertools.product(parts, parts)]
    values = torch.tensor([[1 + 2j, 3 - 4j], [5j, 6]])
    for of_target, of_source in pairs:
        expected, actual = torch.zeros_like(values), torch.zeros_like(values).to(target_device)
        of_target(expected).copy_(of_source(values))
        of_target(actual).copy_(of_source(values.to(source_device)))
        assert actual.tolist() == expected.tolist()


def test_a_mended_call_writes_through_a_conjugate():
    def run(x):
        target = x(2, 2, dtype=torch.complex128).detach()
        torch.mm(target.clone(), target.clone(), out=target.conj())
        return target

    assert_as_on_the_cpu(run)


def test_fused_adamw_steps_a_model_cast_to_double():
    def run(x):
        weight = x(3).detach().double().requires_grad_()
        weight.grad = torch.ones_like(weight)
        torch.optim.AdamW([weight], fused=True).step()
        return weight.detach()

    assert_as_on_the_cpu(run)


@pytest.mark.parametrize("cause", ["JIT mode", "a private format"])
@pytest.mark.parametrize("dimensions", [2, 3])
def test_pooling_takes_no_indices_from_an_aclop_kernel(cause, dimensions):
    """That for three dimensions gives the values again. The simulator would hide it."""
    image = torch.randn(1, 2, *[4] * dimensions).half()
    on_npu = fractal(image) if cause == "a private format" else image.npu()
    torch.npu.set_compile_mode(jit_compile=cause == "JIT mode")
    pool = getattr(F, f"max_pool{dimensions}d")
    with our_warnings() as messages:
        _, indices = pool(on_npu, 2, return_indices=True)
    assert indices.tolist() == pool(image.float(), 2, return_indices=True)[1].tolist()
    assert len(messages) == 1 and "_with_indices" in messages[0]


@pytest.mark.guards_against_harm
def test_sparse_tensors_are_copied_and_made():
    torch.npu.init()
    sparse = torch.eye(2).to_sparse_csr()
    assert sparse.clone().copy_(sparse).double().to_dense().tolist() == [[1, 0], [0, 1]]


@pytest.mark.guards_against_harm
def test_attention_is_compiled_and_takes_fake_tensors():
    def call(query, is_seen):
        return F.scaled_dot_product_attention(query, query, query, is_seen)

    operands = torch.ones(2, 2, 4, 8).npu(), torch.ones(2, 1, 4, 4, dtype=torch.bool).npu()
    assert torch.compile(call, backend="eager", dynamic=True)(*operands).mean().item() == 1
    with torch._subclasses.FakeTensorMode() as mode:
        assert call(*map(mode.from_tensor, operands)).shape == (2, 2, 4, 8)
