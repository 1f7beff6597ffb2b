"""torch's own samples of its operators, on the simulator against the CPU.

As users run it, each gives the CPU's values and gradients. Strict, it raises if and only if a
refusal was found, and has the CPU's values unless a difference was. With every patch on,
torch_npu's own kernels give the CPU's values. An exception is listed with its dtypes, and must fail
in each.
"""

import itertools
import warnings

import known
import pytest
import torch
from chosen import FAILURES, SAMPLES_OF_EACH, pytest_generate_tests  # noqa: F401
from compare import DTYPES, OPERATORS, assert_alike, has_no_slope, outcome, samples_of
from fates import RIGHT, case_of, fate_of, name_of
from support import findings_during, lenient

import npu_compat


def compare(name, sample, dtype):
    operator = OPERATORS[name]
    try:
        expected = outcome(operator, sample, "cpu")
    except Exception:
        return
    if has_no_slope(expected):
        return
    with lenient(), findings_during() as found:
        actual = outcome(operator, sample, "npu")
    kinds = {finding["kind"] for finding in found}
    # This cast is torch_npu's own, and gives float32 in either mode.
    is_cast = any(finding["detail"].startswith("a cast to float64") for finding in found)
    # Some processors round these so coarsely that the CPU's result is no measure.
    is_coarse = dtype == torch.bfloat16 and "conv_transpose" in name
    if not is_cast and not is_coarse:
        assert_alike(name, sample, actual, expected, dtype)
    if "differs" in kinds:
        return
    if "refused" in kinds:
        with pytest.raises(Exception):  # noqa: B017
            outcome(operator, sample, "npu")
        return
    assert_alike(name, sample, outcome(operator, sample, "npu"), expected, dtype)


def assert_only_the_listed_fail(name, compare, listed):
    """A dtype that is listed gets all its samples, as any one of them may be the reason."""
    faults = {}
    for dtype in DTYPES:
        count = None if name_of(dtype) in listed else SAMPLES_OF_EACH
        for sample in itertools.islice(samples_of(OPERATORS[name], dtype), count):
            try:
                compare(name, sample, dtype)
            except (Exception, pytest.fail.Exception) as error:
                text = " ".join(str(error).split())
                faults[name_of(dtype)] = f"{text[:300]} | {sample.summary()[:200]}"
                break
    assert faults.keys() == set(listed), faults


def test_an_operator(name):
    warnings.simplefilter("ignore")
    listed, _ = known.DIFFERENCES.get(name, ("", ""))
    assert_only_the_listed_fail(name, compare, listed.split())


def compare_kernels(name, sample, dtype):
    fate = fate_of(case_of(name, "plain", outcome, OPERATORS[name], sample, dtype))
    assert fate is None or fate.verdict == RIGHT, fate


@pytest.mark.with_kernels
def test_an_operator_with_every_patch(name):
    warnings.simplefilter("ignore")
    npu_compat.apply("all")
    assert_only_the_listed_fail(name, compare_kernels, FAILURES.get(name, []))
