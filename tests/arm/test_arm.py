"""The operator cases, on real wheels for aarch64. tools/arm.py makes the machine.

All run in one process, as a fork among threads can hang under qemu.
"""

import mmap
import platform

import pytest
import torch
from operator_cases import BY_THE_CPU, ON_THE_DEVICE, assert_as_on_the_cpu
from support import files_entered_by, go_without_the_gate

import npu_compat
from npu_compat._core import catalogue
from npu_compat._core.takeover import points
from npu_compat.helpers import kernels, mends, samples

CASES = {**ON_THE_DEVICE, **BY_THE_CPU}
#: Those of the collectives each start a process group, which can be done only once.
REPRODUCERS = [
    reproducer
    for name in mends.tables()
    for reproducer in catalogue.built_in()[name].reproducers
    if "over_ranks" not in reproducer.__name__
]


@pytest.fixture(scope="module", autouse=True, params=["with the gate", "without the gate"])
def has_the_gate(request):
    if request.param == "without the gate":
        npu_compat.revert()
        go_without_the_gate()
        points._points.clear()
    npu_compat.apply("all")
    torch.npu.init()
    return request.param == "with the gate"


def test_the_machine_is_the_one_that_most_users_have():
    assert (platform.machine(), mmap.PAGESIZE) == ("aarch64", 64 * 1024)


def test_torch_npus_kernels_are_found_though_their_files_have_no_names():
    assert "RegisterNPU" not in torch._C._dispatch_dump("aten::mm")
    assert npu_compat.status()["operators"].state == "active"
    assert len(mends.tables()["operators"].kernels("operators")) > 600
    assert kernels.is_composed("aten::scaled_dot_product_attention")
    assert not kernels.is_composed("aten::kl_div")


def test_a_plain_call_enters_python_only_without_the_gate(has_the_gate):
    x = torch.ones(2, 2).npu()
    assert bool(files_entered_by(lambda: x.mm(x))) != has_the_gate


@pytest.mark.parametrize("name", CASES)
def test_a_call_is_mended(name):
    assert_as_on_the_cpu(CASES[name])


@pytest.mark.parametrize("reproducer", REPRODUCERS, ids=lambda it: it.__name__)
def test_a_fault_is_gone(reproducer, has_the_gate):
    if "named_dimension" in reproducer.__name__ and not has_the_gate:
        pytest.skip("no kernel in Python can be given a tensor with names")
    try:
        reproducer()
    except npu_compat.NotApplicable as reason:
        assert "needs torch" in str(reason)


def test_a_reduction_is_read():
    if not torch.distributed.is_initialized():
        samples.start_one_rank("hccl")
    total = torch.tensor([3.0], dtype=torch.float64).npu()
    torch.distributed.all_reduce(total, torch.distributed._make_nccl_premul_sum(0.5))
    assert total.item() == 1.5
