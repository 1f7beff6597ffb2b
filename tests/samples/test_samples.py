"""torch's own samples of its operators, on the simulator against the CPU.

Each runs twice. As users run it, it gives the CPU's values and gradients. Strict, it raises if and
only if a refusal was found, and has the CPU's values unless a difference was.

CI tries a seeded part of the operators, and `--all-samples` tries all.
"""

import itertools
import random
import re
import warnings

import known
import pytest
import torch
from support import findings_during, lenient
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

OPERATORS = {operator.full_name: operator for operator in op_db}
DTYPES = torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.bool, torch.complex64
SAMPLES_OF_EACH = 6
OPERATORS_IN_CI = 100
#: Their faults were silent, so CI always tries them.
ALWAYS = {"true_divide", "cov", "corrcoef", "addbmm", "gather", "renorm", "stft", "matmul"}


def chosen_for_ci():
    seeded = random.Random(torch.__version__).sample(sorted(OPERATORS), OPERATORS_IN_CI)
    return ALWAYS.union(seeded)


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        names = OPERATORS if metafunc.config.getoption("--all-samples") else chosen_for_ci()
        metafunc.parametrize("name", sorted(names))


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


def outcome(operator, sample, device):
    """Its results and the gradients of its inputs, on the CPU."""
    call = [sample.input, list(sample.args), dict(sample.kwargs)]
    first, args, kwargs = call = tree_map(lambda value: moved(value, device), call)
    results = operator(first, *args, **kwargs)
    if not isinstance(results, torch.Tensor) and isinstance(results, tuple):
        results = tuple(results)
    leaves = [tensor for tensor in tensors_in(call) if tensor.requires_grad]
    roots = [tensor for tensor in tensors_in(results) if tensor.requires_grad]
    gradients = []
    if roots and leaves:
        weights = [weights_for(root).to(root.device) for root in roots]
        gradients = torch.autograd.grad(roots, leaves, weights, allow_unused=True)
    gradients = [
        torch.zeros(leaf.shape, dtype=leaf.dtype) if gradient is None else gradient
        for leaf, gradient in zip(leaves, gradients or [None] * len(leaves))
    ]
    return tree_map(on_the_cpu, [tree_leaves(results), gradients])


def weights_for(root):
    steps = torch.arange(root.numel()).view(root.shape)
    return (steps % 3 + 1).to(root.dtype)


def on_the_cpu(value):
    return value.detach().cpu() if isinstance(value, torch.Tensor) else value


def assert_alike(name, actual, expected, dtype):
    if re.fullmatch(known.UNREPEATABLE, name, re.VERBOSE):
        outlines = [[(t.shape, t.dtype) for t in tensors_in(side)] for side in (actual, expected)]
        assert outlines[0] == outlines[1]
        return
    tolerance = {torch.bfloat16: 0.1, torch.float64: 1e-7}.get(dtype, 1e-3)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def compare(name, sample, dtype):
    operator = OPERATORS[name]
    try:
        expected = outcome(operator, sample, "cpu")
    except Exception:
        return
    if any(gradient.isnan().any() for gradient in expected[1]):
        return  # The function has no slope there.
    with lenient(), findings_during() as found:
        actual = outcome(operator, sample, "npu")
    kinds = {finding["kind"] for finding in found}
    # This cast is torch_npu's own, and gives float32 in either mode.
    if not any(finding["detail"].startswith("a cast to float64") for finding in found):
        assert_alike(name, actual, expected, dtype)
    if "differs" in kinds:
        return
    if "refused" in kinds:
        with pytest.raises(Exception):  # noqa: B017
            outcome(operator, sample, "npu")
        return
    strict = outcome(operator, sample, "npu")
    if dtype != torch.bfloat16 or not re.fullmatch(known.ROUNDED_ONCE, name):
        assert_alike(name, strict, expected, dtype)


def faults_of(name):
    operator = OPERATORS[name]
    for dtype in filter(operator.supported_dtypes("cpu").__contains__, DTYPES):
        has_gradient = operator.supports_autograd and dtype in operator.supported_backward_dtypes(
            "cpu"
        )
        samples = operator.sample_inputs("cpu", dtype, requires_grad=has_gradient)
        for sample in itertools.islice(samples, SAMPLES_OF_EACH):
            try:
                compare(name, sample, dtype)
            except (Exception, pytest.fail.Exception) as error:
                yield f"{dtype}: {' '.join(str(error).split())[:300]} | {sample.summary()[:200]}"
                break


def test_an_operator(name):
    warnings.simplefilter("ignore")
    faults = list(faults_of(name))
    reasons = [
        reason
        for reason, pattern in known.DIFFERENCES.items()
        if re.fullmatch(pattern, name, re.VERBOSE)
    ]
    assert reasons or not faults, "\n".join(faults)
