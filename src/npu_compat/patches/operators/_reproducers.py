"""One call for each kind of limit, so that a real NPU confirms the chip's data or corrects it."""

from __future__ import annotations

from collections.abc import Callable

from npu_compat.faults import errors, forms, gradients, values
from npu_compat.helpers import samples, torch


def _numbers(device: str, dtype: torch.dtype, *shape: int) -> torch.Tensor:
    """They are thirds, so a float64 result that has been through float32 differs."""
    thirds = torch.arange(torch.Size(shape).numel(), dtype=torch.float64).view(shape) / 3
    return (thirds * (1 + 2j) if dtype.is_complex else thirds).to(dtype).to(device)


def _expect_the_cpus(compute: Callable[[str], torch.Tensor]) -> None:
    samples.expect_close(compute("npu"), compute("cpu"))


def a_product_in_float64_has_its_gradient() -> None:
    def gradient(device: str) -> torch.Tensor:
        left = _numbers(device, torch.float64, 3, 3).requires_grad_()
        product = left.mm(_numbers(device, torch.float64, 3, 2))
        return torch.autograd.grad(product, left, product.detach())[0]

    _expect_the_cpus(gradient)


def integers_are_multiplied() -> None:
    def product(device: str) -> torch.Tensor:
        whole = _numbers(device, torch.int64, 3, 3)
        return whole.mm(whole)

    _expect_the_cpus(product)


def float64_is_sorted() -> None:
    _expect_the_cpus(lambda device: _numbers(device, torch.float64, 9).sort(descending=True)[0])


def a_complex_table_is_indexed() -> None:
    rows = torch.tensor([1, 3])
    _expect_the_cpus(lambda device: _numbers(device, torch.complex64, 4, 2)[rows.to(device)])


def complex_numbers_have_a_real_deviation() -> None:
    _expect_the_cpus(lambda device: _numbers(device, torch.complex64, 8).std())


def float8_is_cast() -> None:
    samples.need_torch("2.10")  # An older torch_npu cannot hold it.
    _expect_the_cpus(lambda device: _numbers(device, torch.float8_e4m3fn, 8).half())


def nine_dimensions_are_copied() -> None:
    def shuffled(device: str) -> torch.Tensor:
        cube = _numbers(device, torch.float32, 512).view([2] * 9)
        return cube.permute(0, 3, 6, 4, 7, 2, 1, 5, 8).reshape(32, 16)

    _expect_the_cpus(shuffled)


def channels_last_is_taken() -> None:
    def image(device: str) -> torch.Tensor:
        plain = _numbers(device, torch.float32, 1, 3, 4, 4)
        return plain.contiguous(memory_format=torch.channels_last)

    _expect_the_cpus(image)


def a_module_is_made_channels_last() -> None:
    def weight(device: str) -> torch.Tensor:
        return _numbers(device, torch.float32, 2, 3, 2, 2).to(memory_format=torch.channels_last)

    _expect_the_cpus(weight)


def a_transposed_tensor_on_the_host_is_filled() -> None:
    source = _numbers("cpu", torch.float32, 2, 3)
    samples.expect(torch.empty(3, 2).t().copy_(source.npu()).equal(source), "wrong values")


def attention_takes_one_row_of_mask() -> None:
    def attended(device: str) -> torch.Tensor:
        query = torch.linspace(0, 1, 1024).view(2, 4, 8, 16).to(device)
        is_seen = (torch.arange(16) % 3 > 0).view(2, 1, 1, 8).to(device)
        return torch.nn.functional.scaled_dot_product_attention(query, query, query, is_seen)

    _expect_the_cpus(attended)


def attention_takes_a_float32_mask() -> None:
    query = torch.ones(1, 1, 4, 16).half().npu()
    mask = torch.zeros(4, 4).npu()
    attended = torch.nn.functional.scaled_dot_product_attention(query, query, query, mask)
    samples.expect_close(attended, query.cpu())


def a_complex_number_is_read() -> None:
    samples.expect(torch.tensor(1 + 2j).npu().item() == 1 + 2j, "wrong values")


def logspace_gives_float64() -> None:
    _expect_the_cpus(lambda device: torch.logspace(0, 1, 4, dtype=torch.float64, device=device))


def a_write_through_a_conjugate_keeps_its_sign() -> None:
    def written(device: str) -> torch.Tensor:
        numbers = _numbers(device, torch.complex64, 4)
        numbers.conj().copy_(numbers.clone())
        return numbers

    _expect_the_cpus(written)


def a_sum_over_ranks_is_multiplied_first() -> None:
    samples.start_one_rank("hccl")
    total = _numbers("npu", torch.float32, 4)
    torch.distributed.all_reduce(total, torch.distributed._make_nccl_premul_sum(0.5))
    samples.expect_close(total, _numbers("cpu", torch.float32, 4) / 2)


def integers_are_averaged_over_ranks() -> None:
    samples.start_one_rank("hccl")
    average = _numbers("npu", torch.int64, 9)
    torch.distributed.all_reduce(average, torch.distributed.ReduceOp.AVG)
    samples.expect_close(average, _numbers("cpu", torch.int64, 9))


def float64_is_reduced_over_ranks() -> None:
    samples.start_one_rank("hccl")
    total = _numbers("npu", torch.float64, 4)
    torch.distributed.all_reduce(total)
    samples.expect_close(total, _numbers("cpu", torch.float64, 4))


ALL = (
    a_product_in_float64_has_its_gradient,
    integers_are_multiplied,
    float64_is_sorted,
    forms.a_cast_to_float64,
    a_complex_table_is_indexed,
    complex_numbers_have_a_real_deviation,
    float8_is_cast,
    nine_dimensions_are_copied,
    channels_last_is_taken,
    a_module_is_made_channels_last,
    a_transposed_tensor_on_the_host_is_filled,
    forms.indices_of_pooling,
    attention_takes_one_row_of_mask,
    attention_takes_a_float32_mask,
    a_complex_number_is_read,
    forms.magnitude_of_complex_numbers,
    forms.dropout_gradient_of_integers,
    forms.ones_like_on_a_named_device,
    logspace_gives_float64,
    gradients.gradient_of_the_target_of_kl_div,
    gradients.gradient_of_the_target_of_bce_with_logits,
    a_write_through_a_conjugate_keeps_its_sign,
    values.a_copy_into_a_negated_view,
    forms.a_window_with_no_dtype,
    errors.a_power_of_a_number_on_the_cpu,
    errors.gradient_of_an_empty_product,
    errors.softmax_into_an_empty_tensor,
    errors.addcmul_into_another_dtype,
    errors.a_number_on_the_cpu_beside_a_tensor,
    errors.gradient_of_distances_with_strides,
    errors.grouped_attention_with_a_bias,
    errors.fused_sgd_with_no_momentum,
    errors.gradient_of_no_repeats,
    errors.chunks_along_a_negative_dimension,
    errors.a_copy_of_a_zero_tensor,
    a_sum_over_ranks_is_multiplied_first,
    integers_are_averaged_over_ranks,
    float64_is_reduced_over_ranks,
)
