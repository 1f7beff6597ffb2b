"""Runs one of torch's own samples of an operator, on the CPU or on the NPU, and compares them."""

import re

import known
import torch
from torch.testing._internal.common_methods_invocations import SampleInput, op_db
from torch.utils._pytree import tree_leaves, tree_map

OPERATORS = {operator.full_name: operator for operator in op_db}
DTYPES = torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64, torch.float64
TOLERANCES = {torch.bfloat16: 0.1, torch.float16: 0.02, torch.float64: 1e-9}
#: Its place among a sample's other positional arguments.
DROPOUT_OF_MULTI_HEAD_ATTENTION = 9


def samples_of(operator, dtype):
    """The dense ones. They ask for a gradient wherever the CPU has one."""
    if dtype not in operator.supported_dtypes("cpu"):
        return
    has_gradient = operator.supports_autograd and dtype in operator.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    for sample in operator.sample_inputs("cpu", dtype, requires_grad=has_gradient):
        operands = tensors_in([sample.input, list(sample.args), dict(sample.kwargs)])
        if all(operand.layout == torch.strided for operand in operands):
            yield sample


def moved(value, device):
    """With the same strides and place in its storage, and as a leaf."""
    if isinstance(value, (str, torch.device)) and str(value) == "cpu":
        return device
    if not isinstance(value, torch.Tensor):
        return value
    plain = value.detach().resolve_conj()
    length = plain.untyped_storage().nbytes() // plain.element_size()
    whole = plain.as_strided([length], [1], 0).to(device, copy=True)
    view = whole.as_strided(plain.shape, plain.stride(), plain.storage_offset())
    return view.detach().requires_grad_(value.requires_grad)


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def call_of(sample, device):
    """Its first argument, the other positional ones and the keywords, as copies on the device."""
    call = [sample.input, list(sample.args), dict(sample.kwargs)]
    first, args, kwargs = tree_map(lambda value: moved(value, device), call)
    return first, args, kwargs


def results_of(operator, sample, device):
    """Its results on the CPU, with no gradient."""
    first, args, kwargs = call_of(sample, device)
    with torch.no_grad():
        return tree_map(on_the_cpu, leaves_of(operator(first, *args, **kwargs)))


def leaves_of(results):
    is_named_tuple = not isinstance(results, torch.Tensor) and isinstance(results, tuple)
    return tree_leaves(tuple(results) if is_named_tuple else results)


def outcome(operator, sample, device):
    """Its results and the gradients of its inputs, on the CPU."""
    first, args, kwargs = call = call_of(sample, device)
    results = leaves_of(operator(first, *args, **kwargs))
    leaves = [tensor for tensor in tensors_in(call) if tensor.requires_grad]
    roots = [tensor for tensor in tensors_in(results) if tensor.requires_grad]
    gradients = [None] * len(leaves)
    if roots and leaves:
        weights = [weights_for(root).to(root.device) for root in roots]
        gradients = torch.autograd.grad(roots, leaves, weights, allow_unused=True)
    gradients = [
        torch.zeros(leaf.shape, dtype=leaf.dtype) if gradient is None else gradient
        for leaf, gradient in zip(leaves, gradients)
    ]
    return tree_map(on_the_cpu, [results, gradients])


def weights_for(root):
    steps = torch.arange(root.numel()).view(root.shape)
    return (steps % 3 + 1).to(root.dtype)


def on_the_cpu(value):
    return value.detach().cpu() if isinstance(value, torch.Tensor) else value


def has_no_slope(expected):
    return any(gradient.isnan().any() for gradient in tensors_in(expected[1]))


def is_repeatable(name, sample):
    if name == "nn.functional.multi_head_attention_forward":
        return not sample.args[DROPOUT_OF_MULTI_HEAD_ATTENTION]
    if name.endswith("attention"):
        return not sample.kwargs.get("dropout_p")
    return not re.fullmatch(known.UNREPEATABLE, name, re.VERBOSE)


def assert_same_form(actual, expected):
    forms = [[(it.shape, it.dtype) for it in tensors_in(side)] for side in (actual, expected)]
    assert forms[0] == forms[1], f"another shape or dtype: {forms[0]}, not {forms[1]}"


def assert_close(actual, expected, dtype, **options):
    tolerance = TOLERANCES.get(dtype, 1e-3)
    torch.testing.assert_close(
        actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True, **options
    )


def in_float32(sample):
    def widened(value):
        if isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16:
            return value.detach().float().requires_grad_(value.requires_grad)
        return torch.float32 if value is torch.bfloat16 else value

    first, args, kwargs = tree_map(widened, [sample.input, list(sample.args), dict(sample.kwargs)])
    return SampleInput(first, args=tuple(args), kwargs=kwargs)


def assert_alike(name, sample, actual, expected, dtype):
    """In bfloat16 the CPU rounds each step, in a way that depends on the processor. A chip rounds
    once, so what is close to the result in float32 is right too."""
    if not is_repeatable(name, sample):
        return assert_same_form(actual, expected)
    try:
        assert_close(actual, expected, dtype)
    except AssertionError:
        if dtype != torch.bfloat16 or name not in OPERATORS:
            raise
        assert_same_form(actual, expected)
        exact = outcome(OPERATORS[name], in_float32(sample), "cpu")
        assert_close(actual, exact[: len(actual)], dtype, check_dtype=False)
