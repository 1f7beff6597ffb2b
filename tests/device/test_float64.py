"""Casts to float64, and the one warning of what they send through the CPU."""

import os
import sys
import warnings

import pytest
import torch
from support import counting, our_warnings

import npu_compat

pytestmark = pytest.mark.patch("operators", by_itself=True)


def test_one_warning_names_the_users_line_and_the_setting():
    npu_compat.apply()
    wide = torch.ones(2, 2).npu().double()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        wide.mm(wide).sort(), (line := sys._getframe().f_lineno)
    (warning,) = caught
    assert (warning.filename, warning.lineno) == (__file__, line)
    assert "NPU_COMPAT_DOUBLE=float32" in str(warning.message)


@pytest.mark.parametrize(
    ("value", "dtype", "complaints"),
    [(' "Float32"\r', torch.float32, 0), ("float64", torch.float64, 0), ("1", torch.float64, 1)],
)
def test_the_setting_keeps_torch_npus_float32(value, dtype, complaints):
    os.environ["NPU_COMPAT_DOUBLE"] = value
    npu_compat.apply()
    with our_warnings() as messages:
        ones = torch.ones(2).npu()
        dtypes = {ones.double().dtype, ones.half().to(torch.float64).dtype}
    assert (dtypes, len(messages)) == ({dtype}, complaints)


@pytest.mark.guards_against_harm
def test_printing_and_a_stock_scaler_neither_warn_nor_wait_more():
    def work():
        weight = torch.nn.Parameter(torch.linspace(0.5, 9, 4).npu())
        optimizer, scaler = torch.optim.SGD([weight], 0.1), torch.amp.GradScaler("npu", 3.0)
        with counting() as moved:
            scaler.scale(weight.sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            printed = [str(weight), str(weight.detach().half())]
        return printed, weight.tolist(), moved["syncs"], moved["host_bytes"]

    unpatched = work()
    npu_compat.apply()
    with our_warnings() as messages:
        assert work() == unpatched
        assert "0.5000" in str(torch.tensor([0.5, 1e-3], dtype=torch.float64).npu())
    assert messages == []
