"""The operators of 8-bit inference, against the references of op-plugin's tests."""

import numpy
import pytest
import torch
import torch_npu
from support import findings_during

ROWS, DEPTH, COLUMNS = 5, 64, 8


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def on_the_npu(function, *args, **options):
    def moved(value):
        return value.npu() if torch.is_tensor(value) else value

    options = {name: moved(value) for name, value in options.items()}
    with findings_during() as found:
        results = function(*map(moved, args), **options)
    assert found == []
    return torch.utils._pytree.tree_map(torch.Tensor.cpu, results)


def whole_numbers(*shape):
    return torch.randint(-127, 128, shape, dtype=torch.int8)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("smoothing", ["none", "one", "by expert"])
def test_each_row_is_scaled_to_the_whole_range(dtype, smoothing):
    x, smooth = torch.randn(2, 3, DEPTH).to(dtype), torch.randn(3, DEPTH).to(dtype)
    ends = torch.tensor([2, 2, 6], dtype=torch.int32)
    options, factors = {
        "none": ({}, 1),
        "one": ({"smooth_scales": smooth[0]}, smooth[0]),
        "by expert": (
            {"smooth_scales": smooth, "group_index": ends},
            smooth[[0, 0, 2, 2, 2, 2]].view(x.shape),
        ),
    }[smoothing]
    quantized, scale = on_the_npu(torch_npu.npu_dynamic_quant, x, **options)
    wanted = x.float() * factors
    assert quantized.dtype == torch.int8 and quantized.abs().amax(-1).eq(127).all()
    assert scale.shape == (2, 3) and scale.dtype == torch.float32
    assert ((quantized * scale[..., None] - wanted).abs() <= scale[..., None] * 0.5001).all()


@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_dividing_gives_what_torch_quantizes_to(dtype, axis):
    x, scales, zeros = torch.randn(3, 3, 3) * 9, torch.rand(3) / 9, torch.tensor([0, 3, 9]).int()
    expected = torch.quantize_per_channel(x, scales, zeros, axis, dtype).int_repr()
    actual = on_the_npu(torch_npu.npu_quantize, x, scales, zeros, dtype, axis)
    torch.testing.assert_close(actual, expected)


def test_multiplying_is_along_the_last_axis_whichever_is_named():
    x, scales, offsets = torch.randn(4, 4, 4) * 99, torch.rand(4) * 2, torch.randn(4)
    actual = on_the_npu(torch_npu.npu_quantize, x, scales, offsets, torch.qint8, 1, False)
    expected = numpy.clip(numpy.rint((x * scales + offsets).numpy()), -128, 127).astype("int8")
    torch.testing.assert_close(actual, torch.from_numpy(expected))


def test_a_scale_is_packed_in_19_bits():
    packed = on_the_npu(torch_npu.npu_trans_quant_param, torch.tensor([-2.7]), -torch.ones(1))
    assert packed.tolist() == [0xC02CC000 | 0x1FF << 37 | 1 << 46]


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_product_with_one_scale_for_each_column(is_packed):
    x, weight = whole_numbers(2, ROWS, DEPTH), whole_numbers(DEPTH, COLUMNS)
    scale, bias = torch.randn(COLUMNS) / 999, torch.randint(-999, 999, [COLUMNS]).int()
    given = on_the_npu(torch_npu.npu_trans_quant_param, scale) if is_packed else scale
    options = {"bias": bias, "output_dtype": torch.float16}
    actual = on_the_npu(torch_npu.npu_quant_matmul, x, weight, given, **options)
    expected = (x.long() @ weight.long() + bias) * scale
    torch.testing.assert_close(actual, expected.half(), rtol=2e-3, atol=0)


def test_a_product_in_whole_numbers():
    x, weight = whole_numbers(ROWS, DEPTH), whole_numbers(DEPTH, COLUMNS)
    sums, scale = (x.long() @ weight.long()).int(), torch.tensor([2.0**-8])
    actual = on_the_npu(torch_npu.npu_quant_matmul, x, weight, scale, output_dtype=torch.int32)
    torch.testing.assert_close(actual, sums)
    actual = on_the_npu(torch_npu.npu_quant_matmul, x, weight, scale, offset=torch.tensor([-3.0]))
    torch.testing.assert_close(actual, (sums / 256 - 3).round().clamp(-128, 127).char())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_quantized_layer_is_near_the_plain_one(dtype):
    x, layer = torch.randn(ROWS, DEPTH).to(dtype), torch.nn.Linear(DEPTH, COLUMNS)
    layer.requires_grad_(False)
    scale = layer.weight.abs().amax(1) / 127
    weight = (layer.weight.T / scale).round().char()

    def quantized(x, weight, scale, bias):
        x, by_row = torch_npu.npu_dynamic_quant(x)
        options = {"pertoken_scale": by_row, "bias": bias, "output_dtype": dtype}
        return torch_npu.npu_quant_matmul(x, weight, scale, **options)

    actual = on_the_npu(quantized, x, weight, scale, layer.bias)
    torch.testing.assert_close(actual, layer(x.float()).to(dtype), rtol=0, atol=0.03)


@pytest.mark.parametrize("group", [0, 32])
def test_a_product_with_quantized_weights(group):
    x, weight = torch.randn(ROWS, DEPTH).half(), whole_numbers(DEPTH, COLUMNS)
    scale, offset = (torch.randn(2, 2 if group else 1, COLUMNS) / 99).half()
    bias = torch.randn(COLUMNS).half()
    options = {"bias": bias, "antiquant_group_size": group}
    actual = on_the_npu(torch_npu.npu_weight_quant_batchmatmul, x, weight, scale, offset, **options)
    by_group = weight.float().view(len(scale), -1, COLUMNS)
    restored = ((by_group + offset[:, None]) * scale[:, None]).view(DEPTH, COLUMNS)
    torch.testing.assert_close(actual, (x.float() @ restored + bias).half(), rtol=0, atol=0.03)


def test_what_a_chip_refuses_and_what_is_not_modelled():
    x = torch.ones(ROWS, DEPTH).npu()
    with pytest.raises(RuntimeError, match="x is not implemented for DT_FLOAT"):
        torch_npu.npu_dynamic_quant(x)
    with pytest.raises(NotImplementedError, match="npu_dynamic_quant with results of the dtype"):
        torch_npu.npu_dynamic_quant(x.half(), dst_type=torch.quint4x2)
