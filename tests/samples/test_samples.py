"""torch's own samples of its operators, on the simulator against the CPU.

Each runs twice. As users run it, it gives the CPU's values and gradients. Strict, it raises if and
only if a refusal was found, and has the CPU's values unless a difference was. With every patch on,
it has them unless docs/operators.md lists it.
"""

import itertools
import json
import re
import warnings

import generate
import known
import pytest
import torch
import torch_npu
from chosen import SAMPLES_OF_EACH, pytest_generate_tests  # noqa: F401
from compare import DTYPES, OPERATORS, assert_alike, has_no_slope, outcome, samples_of
from run_all import fate_of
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


def faults_of(name, compare):
    for dtype in DTYPES:
        for sample in itertools.islice(samples_of(OPERATORS[name], dtype), SAMPLES_OF_EACH):
            try:
                compare(name, sample, dtype)
            except (Exception, pytest.fail.Exception) as error:
                yield f"{dtype}: {' '.join(str(error).split())[:300]} | {sample.summary()[:200]}"
                break


def test_an_operator(name):
    warnings.simplefilter("ignore")
    faults = list(faults_of(name, compare))
    reasons = [
        reason
        for reason, pattern in known.DIFFERENCES.items()
        if re.fullmatch(pattern, name, re.VERBOSE)
    ]
    assert reasons or not faults, "\n".join(faults)


def compare_strictly(name, sample, dtype):
    fate = fate_of(name, sample, dtype)
    assert fate is None or fate.startswith("ok"), fate


def test_an_operator_with_every_patch(name):
    warnings.simplefilter("ignore")
    npu_compat.apply("all")
    failures = json.loads(generate.SAMPLES.read_text())[torch_npu.__version__]["failures"]
    listed = tuple(f"torch.{dtype}:" for dtype in failures.get(name, {}).get("dtypes", []))
    if re.fullmatch(known.ROUNDED_ONCE, name):  # How the CPU rounds these depends on the processor.
        listed += ("torch.bfloat16:",)
    faults = [fault for fault in faults_of(name, compare_strictly) if not fault.startswith(listed)]
    assert not faults, "\n".join(faults)
