"""What a 910B refuses, gives in another form or runs on the CPU, and what it simply does."""

import copy

import pytest
import torch
import torch_npu
from support import counting, findings_during, lenient, python
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from npu_compat import simulator


def numbers(device, *shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0)).to(device)


def doubles(device, *shape):
    return numbers(device, *shape, dtype=torch.float64)


def kinds_and_operators(found):
    return [(finding["kind"], finding["operator"]) for finding in found]


#: By the operator that is refused: a call, and what the error says.
REFUSED = {
    "aten::matmul": (lambda on: doubles(on, 3, 3) @ doubles(on, 3, 2), "161002(.|\n)*DT_DOUBLE"),
    "aten::native_layer_norm": (lambda on: F.layer_norm(doubles(on, 2, 8), [8]), "DT_DOUBLE"),
    "aten::cat": (
        lambda on: torch.cat([numbers(on, 2), numbers(on, 2, dtype=torch.complex128)]),
        "DT_COMPLEX128",
    ),
    "aten::index": (
        lambda on: numbers(on, 8, 4, dtype=torch.complex64)[torch.tensor([1, 3]).to(on)],
        "DT_COMPLEX64",
    ),
    "aten::copy_": (
        lambda on: numbers(on, *[2] * 9).permute(0, 3, 6, 4, 7, 2, 1, 5, 8).reshape(32, 16),
        "9 dimensions",
    ),
    "aten::contiguous": (
        lambda on: numbers(on, 1, 3, 4, 4).contiguous(memory_format=torch.channels_last),
        "(?i)contiguous",
    ),
}


@pytest.mark.parametrize("operator", REFUSED)
def test_a_refused_call_raises_each_time_or_gives_the_cpus_result(operator):
    call, message = REFUSED[operator]
    for _ in range(2):
        with pytest.raises(RuntimeError, match=message):
            call("npu")
    with lenient():
        actual, expected = call("npu"), call("cpu")
    assert_close(actual.cpu(), expected)
    assert actual.stride() == expected.stride()
    (finding,) = simulator.findings()
    assert (finding["kind"], finding["operator"], finding["count"]) == ("refused", operator, 3)
    assert finding["where"].startswith(f"{__file__}:")


def test_a_refusal_in_backward_is_put_down_to_the_line_that_called_it():
    left = doubles("npu", 3, 3).requires_grad_()
    with lenient():
        loss = left.mm(left).sum()
        with findings_during() as found:
            loss.backward()
    file, line = found[0]["where"].split(":")
    with open(file) as source:
        assert source.readlines()[int(line) - 1].strip() == "loss.backward()"


def test_a_mistake_that_the_cpu_refuses_too_is_no_finding():
    with lenient(), pytest.raises(RuntimeError, match="must match the size"):
        numbers("npu", 2) + numbers("npu", 3)
    assert simulator.findings() == []


def test_a_refusal_for_one_number_is_not_held_against_another():
    values = numbers("npu", 4)
    with pytest.raises(RuntimeError, match="std"):
        values.normal_(1.0, -1.0)
    assert values.normal_(1.0, 0.0).tolist() == [1.0] * 4


def test_pooling_indices_are_a_mask_and_backward_is_still_right():
    def pool(device):
        image = numbers(device, 1, 2, 4, 4).requires_grad_()
        pooled, indices = F.max_pool2d(image, 2, return_indices=True)
        pooled.square().sum().backward()
        return indices.cpu(), image.grad.cpu()

    indices, gradient = pool("cpu")
    with lenient():
        assert_close(pool("npu"), (indices, gradient))
    mask, strict_gradient = pool("npu")
    assert mask.dtype == torch.int8 and mask.shape != indices.shape
    assert_close(strict_gradient, gradient)
    assert kinds_and_operators(simulator.findings()) == [
        ("differs", "aten::max_pool2d_with_indices")
    ]


def test_a_cast_to_float64_differs():
    assert numbers("npu", 2).double().dtype == torch.float32
    (finding,) = simulator.findings()
    assert (finding["kind"], finding["detail"]) == ("differs", "a cast to float64 gives float32")


def test_only_a_strict_fallback_leaves_the_device():
    values = numbers("npu", 4).abs()
    with lenient(), counting() as on_the_device:
        values.lgamma()
    with counting() as through_the_cpu:
        result = values.lgamma()
    assert on_the_device["host_bytes"] == 0 and through_the_cpu["d2h_pageable_bytes"] >= 16
    assert_close(result.cpu(), values.cpu().lgamma())
    assert set(kinds_and_operators(simulator.findings())) == {("cpu-fallback", "aten::lgamma")}


def attend(mask=None, key_dtype=torch.float16, **options):
    query = numbers("npu", 2, 4, 8, 16, dtype=torch.float16)
    mask = mask if mask is None else mask.npu()
    arguments = query, query.to(key_dtype), query, 4, "BNSD"
    return torch_npu.npu_fusion_attention(*arguments, atten_mask=mask, **options)[0]


def mask_of(*shape):
    return torch.zeros(shape, dtype=torch.bool)


@pytest.mark.parametrize("shape", [(2, 4, 8, 8), (2, 1, 8, 8), (1, 1, 8, 8), (8, 8)])
def test_the_masks_that_attention_takes(shape):
    assert_close(attend(mask_of(*shape)).cpu(), attend().cpu())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: attend(mask_of(2, 1, 1, 8)), r"shape \[2, 1, 1, 8\]"),
        (lambda: attend(mask_of(1, 4, 8, 8)), r"shape \[1, 4, 8, 8\]"),
        (lambda: attend(mask_of(8, 8), sparse_mode=2), "2048"),
        (lambda: attend(torch.zeros(8, 8)), "DT_FLOAT"),
        (lambda: attend(key_dtype=torch.bfloat16), "DT_BF16"),
        (lambda: torch_npu.npu_rms_norm(numbers("npu", 8), numbers("npu", 8).half()), "DT_FLOAT16"),
        (lambda: torch_npu.npu_swiglu(doubles("npu", 2, 8)), "DT_DOUBLE"),
    ],
)
def test_the_limits_of_fused_operators(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
    with lenient():
        call()
    assert [finding["kind"] for finding in simulator.findings()] == ["refused"]


def test_a_gradient_that_torch_npu_lacks():
    def gradient():
        x = numbers("npu", 2, 16).requires_grad_()
        torch_npu.npu_add_rms_norm(x, x, numbers("npu", 16))[0].sum().backward()
        assert x.grad is not None

    with pytest.raises((RuntimeError, AssertionError)):
        gradient()
    with lenient(), findings_during() as found:
        gradient()
    assert kinds_and_operators(found) == [("refused", "npu::npu_add_rms_norm")]


MODELS = {
    "convolutions": lambda: nn.Sequential(
        nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.GroupNorm(2, 4)
    ),
    "attention": lambda: nn.Sequential(
        nn.Flatten(1, 2), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.LogSigmoid()
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_clean_job_has_no_finding_even_if_it_prints(name, dtype):
    model = MODELS[name]().npu().to(dtype)
    optimizer = torch.optim.AdamW(model.parameters())
    images = numbers("npu", 2, 4, 8, 8).to(dtype)
    loss = F.cross_entropy(model(images).flatten(1), torch.tensor([0, 1]).npu())
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    with torch.inference_mode():
        print(loss, copy.deepcopy(model).train()(images))
    assert simulator.findings() == []


def test_the_first_call_of_a_kind_leaves_no_more_trace_than_the_second():
    """The first has a trial, in which torch_npu's kernel draws numbers and writes its operand."""

    def step():
        torch.manual_seed(0)
        values = numbers("npu", 4, 6)
        with counting() as moved:
            values.t()[1:].add_(F.dropout(torch.randn(5, 4, device="npu")))
        return values.tolist(), moved, torch.npu.get_rng_state().tolist()

    assert step() == step()


def test_torch_npus_deeper_queue_changes_nothing():
    code = """
import pytest, torch, torch_npu
x = torch.ones(4, 4).npu()
assert torch.nn.functional.dropout(x @ x).unique().tolist() == [0, 8]
with pytest.raises(RuntimeError, match="DT_DOUBLE"):
    torch.ones(2, dtype=torch.float64).npu().sort()
assert x.sum().item() == 16
"""
    python(code, TASK_QUEUE_ENABLE="2", NPU_COMPAT="off")


@pytest.mark.parametrize("chip", ["910A", "310P"])
def test_older_chips_lack_bfloat16(chip):
    code = """
import pytest, torch, torch_npu
for is_jit in True, False:
    torch.npu.set_compile_mode(jit_compile=is_jit)
    x = torch.ones(2 + is_jit, 2)
    assert (x.half().npu() @ x.half().npu().t()).max().item() == 2
    with pytest.raises(RuntimeError, match="DT_BF16"):
        x.bfloat16().npu() @ x.bfloat16().npu().t()
"""
    python(code, NPU_COMPAT_SIM_CHIP=chip, NPU_COMPAT="off")
