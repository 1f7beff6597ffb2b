"""`--kernels`: torch_npu's own kernels run, over formulas of CANN's functions."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch_npu
from support import findings_during

from npu_compat import NpuCompatError, faults, simulator
from npu_compat.simulator.functions import _registry

F = torch.nn.functional
with_kernels = pytest.mark.with_kernels
SIMULATE = [sys.executable, "-m", "npu_compat", "simulate"]


def numbers(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def results_and_gradients(function, operands, device):
    leaves = [operand.to(device).requires_grad_() for operand in map(torch.clone, operands)]
    result = function(*leaves)
    gradients = torch.autograd.grad(result, leaves, numbers(*result.shape, seed=9).to(device))
    return [tensor.detach().cpu() for tensor in (result, *gradients)]


def assert_checked_and_as_on_the_cpu(function, *operands, on_the_cpu=None):
    expected = results_and_gradients(on_the_cpu or function, operands, "cpu")
    actual = results_and_gradients(function, operands, "npu")
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
    assert simulator.unchecked() == []


def test_a_fault_of_torch_npus_shows_only_this_way():
    code = "from npu_compat import faults; import torch_npu; faults.gradients.gradient_of_slogdet()"
    command = ["env", "NPU_COMPAT=off", sys.executable, "-c", code]
    assert subprocess.run([*SIMULATE, "--strict", "--fail-on=none", *command]).returncode == 0
    done = subprocess.run([*SIMULATE, "--kernels", *command], capture_output=True, text=True)
    assert "gives 1 in place of 1.54545" in done.stderr


def test_the_report_lists_what_was_unchecked_apart_from_its_findings(tmp_path):
    code = "import torch, torch_npu\nfor _ in range(3): torch.stft(torch.ones(64).npu(), 8, return_complex=True)"  # noqa: E501
    variables = ["NPU_COMPAT_SIM_KERNELS= 'yes' ", "TASK_QUEUE_ENABLE=2"]
    command = [*SIMULATE, "--report", tmp_path / "report.json", sys.executable, "-c", code]
    done = subprocess.run(["env", *variables, *command], capture_output=True, text=True)
    report = json.loads((tmp_path / "report.json").read_text())
    (entry,) = report["unchecked"]
    assert (report["findings"], entry["where"], entry["count"]) == ([], "<string>:2", 3)
    assert "aclStft has no formula" in entry["detail"]
    assert "with 3 unchecked. Those include aten::stft." in done.stderr


def test_it_cannot_begin_once_the_device_has_started():
    torch.npu.init()
    with pytest.raises(NpuCompatError, match="before the device starts"):
        simulator.run_kernels()


@with_kernels
def test_it_is_strict_and_a_refusal_is_one_finding():
    wide = torch.ones(2, 2, dtype=torch.float64).npu()
    with findings_during() as found, pytest.raises(RuntimeError, match="DT_DOUBLE"):
        F.linear(wide, wide, wide[0])
    assert [(it["kind"], it["count"], it["patch"]) for it in found] == [("refused", 1, "operators")]


@with_kernels
def test_a_function_that_cann_lacks_is_missing_so_torch_npu_takes_its_other_way():
    assert (torch.tensor(2.0) >= torch.tensor([1.0, 2, 3]).npu()).tolist() == [True, True, False]
    (entry,) = simulator.unchecked()
    assert "aclop kernel LessEqual" in entry["detail"]


@with_kernels
def test_a_call_that_meets_a_gap_is_computed_once():
    torch.npu.set_compile_mode(jit_compile=True)
    x = torch.arange(6.0).view(2, 3).npu()
    x.t().add_(1).mul_(2)
    assert x.tolist() == [[2, 4, 6], [8, 10, 12]]
    assert {it["operator"] for it in simulator.unchecked()} >= {"aten::add_", "aten::mul_"}


@with_kernels
def test_what_a_kernel_wrote_before_a_gap_is_taken_back():
    """The kernel steps one weight after another, and the formula fails for the second."""
    functions, calls = _registry._functions, []
    adamw = functions["aclnnApplyAdamWV2"]

    def failing_the_second_time(*arguments):
        calls.append(adamw.formula(*arguments))
        if len(calls) == 2:
            raise RuntimeError("it is made to fail")

    functions["aclnnApplyAdamWV2"] = adamw._replace(formula=failing_the_second_time)
    weights = [torch.ones(2).npu().requires_grad_() for _ in range(2)]
    sum(weights).sum().backward()
    torch.optim.AdamW(weights, lr=0.25, weight_decay=0, fused=True).step()
    assert torch.cat(weights).tolist() == pytest.approx([0.75] * 4)
    assert "it is made to fail" in simulator.unchecked()[0]["detail"]


@with_kernels
def test_an_index_out_of_range_fails_the_next_wait():
    torch.ones(3).npu().index_select(0, torch.tensor([5]).npu())
    with pytest.raises(RuntimeError, match="index out of range"):
        torch.npu.synchronize()


@with_kernels
def test_a_graph_is_replayed_with_new_values():
    x, graph = torch.ones(2).npu(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        y = x * 3
    x.fill_(2)
    graph.replay()
    assert y.tolist() == [6, 6]
    assert any("graph" in it["detail"] for it in simulator.unchecked())


@with_kernels
def test_the_default_device_does_not_reach_a_formula():
    torch.set_default_device("npu")
    assert torch.arange(3).tolist() == [0, 1, 2]
    assert simulator.unchecked() == []


@with_kernels
def test_dynamo_does_not_compile_a_formula():
    graphs = []

    @torch._dynamo.disable(recursive=False)
    def eagerly(x):
        return x.softmax(0)

    compiled = torch.compile(
        lambda x: eagerly(x), backend=lambda graph, _: graphs.append(graph) or graph
    )
    assert compiled(torch.ones(2).npu()).tolist() == [0.5, 0.5]
    assert graphs == []


@with_kernels
def test_dropout_keeps_its_share_and_its_mask_and_follows_the_seed():
    x = torch.ones(10_001).npu().requires_grad_()
    torch.manual_seed(1)
    first, second = F.dropout(x, 0.2), F.dropout(x, 0.2)
    first.sum().backward()
    torch.manual_seed(1)
    assert F.dropout(x, 0.2).equal(first) and x.grad.equal(first) and not second.equal(first)
    assert set(first.tolist()) == {0, 1.25} and 0.97 < first.mean().item() < 1.03
    assert simulator.unchecked() == []


@with_kernels
@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
def test_a_convolution(convolve):
    torch.npu.config.allow_internal_format = False
    operands = numbers(2, 4, 5, 6), numbers(4, 2, 3, 2), numbers(4)
    assert_checked_and_as_on_the_cpu(lambda *it: convolve(*it, 2, 1, groups=2), *operands)


@with_kernels
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"enable_gqa": True, "scale": 0.1}])
def test_attention(options):
    heads = 2 if "enable_gqa" in options else 4
    operands = numbers(2, 4, 5, 8), numbers(2, heads, 7, 8, seed=1), numbers(2, heads, 7, 8, seed=2)
    attend = F.scaled_dot_product_attention
    assert_checked_and_as_on_the_cpu(lambda *it: attend(*it, **options), *operands)


@with_kernels
def test_attention_uses_one_mask_for_dropout_in_both_directions():
    """Over values that are the identity, the result is the weights."""
    query, value = numbers(1, 2, 16, 16).npu(), torch.eye(16).repeat(1, 2, 1, 1).npu()
    value.requires_grad_()
    weights = F.scaled_dot_product_attention(query, query, value, dropout_p=0.5)
    weights.sum().backward()
    assert 0.4 < (weights == 0).float().mean().item() < 0.6
    torch.testing.assert_close(value.grad[..., 0].cpu(), weights.sum(-2).cpu())
    assert simulator.unchecked() == []


@with_kernels
def test_attention_over_sequences_that_lie_end_to_end():
    def packed(*operands):
        ends = {"actual_seq_qlen": [2, 5], "actual_seq_kvlen": [2, 5]}
        return torch_npu.npu_fusion_attention(*operands, 2, "TND", **ends)[0]

    def one_by_one(*operands):
        parts = zip(*(operand.transpose(0, 1).split([2, 3], 1) for operand in operands))
        attended = [F.scaled_dot_product_attention(*part, scale=1) for part in parts]
        return torch.cat(attended, 1).transpose(0, 1)

    operands = [numbers(5, 2, 8, seed=seed) for seed in range(3)]
    assert_checked_and_as_on_the_cpu(packed, *operands, on_the_cpu=one_by_one)


@with_kernels
def test_the_fused_operators_of_a_language_model():
    def fused(x, gamma, cos, sin):
        normalised = torch_npu.npu_rms_norm(x, gamma)[0]
        return torch_npu.npu_swiglu(torch_npu.npu_rotary_mul(normalised, cos, sin))

    def plain(x, gamma, cos, sin):
        left, right = F.rms_norm(x, [8], gamma, 1e-6).chunk(2, -1)
        turned = torch.cat([left, right], -1) * cos + torch.cat([-right, left], -1) * sin
        return F.silu(turned[..., :4]) * turned[..., 4:]

    operands = numbers(2, 2, 3, 8), numbers(8), numbers(1, 1, 3, 8), numbers(1, 1, 3, 8, seed=1)
    assert_checked_and_as_on_the_cpu(fused, *operands, on_the_cpu=plain)


@with_kernels
@pytest.mark.parametrize("way", ["foreach", "fused"])
def test_adamw(way):
    def stepped(device):
        weights = [numbers(3, seed=seed).to(device).requires_grad_() for seed in range(60)]
        optimizer = torch.optim.AdamW(weights, lr=0.1, amsgrad=True, **{way: True})
        for _ in range(3):
            optimizer.zero_grad()
            torch.stack(weights).sin().sum().backward()
            optimizer.step()
        return torch.stack(weights).detach().cpu()

    torch.testing.assert_close(stepped("npu"), stepped("cpu"))
    assert simulator.unchecked() == []


@with_kernels
def test_each_program_on_the_page_of_faults_runs_by_itself():
    page = (Path(__file__).parents[2] / "docs/faults.md").read_text(encoding="utf-8")
    programs = re.findall(r"```python\n(import torch\n.*?)\n\n\nprint\(", page, re.DOTALL)
    assert len(programs) == len(faults.ALL)
    for program, fault in zip(programs, faults.ALL):
        names = {}
        exec(program, names)
        if "random" not in fault.__name__:
            torch.testing.assert_close(names["case"]("cpu"), fault.case("cpu"))
