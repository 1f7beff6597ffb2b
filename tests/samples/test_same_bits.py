"""A hunt for harm in kernels: a sample that is right unpatched gives the same bits patched.

It must not go through the CPU either. Each is tried as it is, with numbers as operands, from a
thread, compiled, and on fake tensors; with the gate, and without. `fallbacks` stays off, as it says
that it rounds in its own way.
"""

import functools
import itertools
import json
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import known
import pytest
import torch
import torch._functorch.aot_autograd  # Imported here, or each fork would spend time on it.
from chosen import SAMPLES_OF_EACH, pytest_generate_tests  # noqa: F401
from compare import DTYPES, OPERATORS, assert_alike, call_of, outcome, samples_of, tensors_in
from support import findings_during, go_without_the_gate, raw
from torch._subclasses import FakeTensorMode
from torch.testing._internal.common_methods_invocations import BinaryUfuncInfo, SampleInput
from torch.utils._pytree import tree_leaves

import npu_compat
from npu_compat._verify import isolate
from npu_compat.patches.operators import _host

#: In 16 bits, the last two are lost if they are rounded to the tensor's dtype first.
NUMBERS = 3, True, 0.1, 65536.0, 1e-9
UNINITIALISED = r"(new_)?empty.*|resize_.*"


def in_a_thread(operator, sample, device):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(outcome, operator, sample, device).result()


def compiled(operator, sample, device):
    torch._dynamo.reset()

    def call(*args, **kwargs):
        return operator.op(*args, **kwargs)

    return outcome(
        torch.compile(call, backend="aot_eager") if device == "npu" else call, sample, device
    )


def on_fakes(operator, sample, device):
    """The shape and dtype of each result."""
    call = call_of(sample, device)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        first, args, kwargs = torch.utils._pytree.tree_map_only(
            torch.Tensor, mode.from_tensor, call
        )
        results = tensors_in(operator(first, *args, **kwargs))
    return [[[*result.shape, result.dtype.itemsize] for result in results], []]


def with_numbers(dtype):
    for shape, number in itertools.product([(), (3,)], NUMBERS):
        tensor = torch.full(shape, 1e-3 if dtype.is_floating_point else 5).to(dtype)
        yield SampleInput(tensor, args=(number,))
        yield SampleInput(number, args=(tensor,))


def cases_of(operator):
    """Each has a way of running, a sample and its dtype."""
    for dtype in DTYPES:
        samples = list(itertools.islice(samples_of(operator, dtype), SAMPLES_OF_EACH))
        yield from ((outcome, sample, dtype) for sample in samples)
        if dtype == torch.float32:
            yield from ((way, it, dtype) for way in (in_a_thread, on_fakes) for it in samples[-2:])
            yield from ((compiled, sample, dtype) for sample in samples[-1:])
    if isinstance(operator, BinaryUfuncInfo):
        for dtype in torch.float16, torch.float32, torch.int32:
            yield from ((outcome, sample, dtype) for sample in with_numbers(dtype))


def bits_of(operator, results):
    def of_one(value):
        if not isinstance(value, torch.Tensor):
            return repr(value)
        has_values = not re.fullmatch(UNINITIALISED, operator.full_name)
        values = raw(value.to_dense().resolve_conj().resolve_neg()).hex() if has_values else ""
        return [str(value.dtype), [*value.shape], values]

    return [of_one(value) for value in tree_leaves(results)]


def bits_if_right(operator, way, sample, dtype):
    try:
        expected = way(operator, sample, "cpu")
        torch.manual_seed(0)
        with findings_during() as found:
            actual = way(operator, sample, "npu")
        assert_alike(operator.full_name, sample, actual, expected, dtype)
    except Exception:
        return None
    return None if any(it["kind"] != "cpu-fallback" for it in found) else bits_of(operator, actual)


def harm_in(operator, way, sample, unpatched):
    _host._warned.clear()
    torch.manual_seed(0)
    try:
        results = way(operator, sample, "npu")
    except Exception as error:
        return isolate.in_one_line(error)[:200]
    # CANN's source does not settle which dtypes an empty tensor may have.
    has_values = all(it.numel() for it in tensors_in([sample.input, list(sample.args), results]))
    if _host._warned and has_values:
        return f"it sends {_host._warned} through the CPU"
    return None if bits_of(operator, results) == unpatched else "it gives other bits"


def test_an_operator(name):
    warnings.simplefilter("ignore")
    assert not torch.npu.is_initialized()  # Or no fork could use it, and no sample would be right.
    operator = OPERATORS[name]
    cases = list(cases_of(operator))

    def unpatched():
        return json.dumps([bits_if_right(operator, *case) for case in cases])

    def patched(has_the_gate):
        if not has_the_gate:
            go_without_the_gate()
        npu_compat.apply("all")
        npu_compat.revert("fallbacks")
        harms = [
            f"{way.__name__}, {dtype}: {harm} | {sample.summary()[:200]}"
            for (way, sample, dtype), bits in zip(cases, right_bits)
            if bits is not None
            and (name, dtype) not in known.NOT_THE_SAME_BITS
            and (harm := harm_in(operator, way, sample, bits))
        ]
        return "\n".join(harms) or "ok"

    right_bits = json.loads(isolate.outcome(unpatched, 600))
    for has_the_gate in True, False:
        verdict = isolate.outcome(functools.partial(patched, has_the_gate), 600)
        if verdict != "ok":
            pytest.fail(f"{'With' if has_the_gate else 'Without'} the gate:\n{verdict}")
