"""What `transfer_to_npu` gets wrong with no error, and the default set mends."""

import importlib

import pytest
import torch
from support import casting_to_float32_on_cuda, saved

import npu_compat
from npu_compat.helpers import TRANSFER


def cuda():
    npu_compat.apply()
    importlib.import_module(TRANSFER)
    states = {name: status.state for name, status in npu_compat.status().items()}
    assert states["transfer"] == "off" and "failed" not in states.values()


@pytest.mark.patch("arguments", by_itself=True)
def test_the_named_file_is_opened_and_a_map_is_followed(tmp_path):
    cuda()
    for name in "run_cuda.pt", "run_npu.pt":
        torch.save(name, tmp_path / name)
    assert torch.load(str(tmp_path / "run_cuda.pt")) == "run_cuda.pt"
    assert str(torch.load(saved(torch.ones(1).cuda()), {"cuda:0": "cuda:1"}).device) == "npu:1"


def branch(tensor):
    if tensor.sum() > 0:
        return torch.zeros(1)
    return tensor


def on_cuda(tensor, times=2):
    return tensor.to("cuda") * times


@pytest.mark.patch("arguments", by_itself=True)
def test_a_trace_keeps_the_branches_of_a_scripted_function():
    cuda()
    scripted = torch.jit.script(branch)
    assert torch.jit.trace(lambda it: scripted(it), torch.ones(1))(-torch.ones(1)).item() == -1


class Branching(torch.nn.Linear):
    def forward(self, tensor):
        return self.bias if tensor.sum() > 0 else tensor


@pytest.mark.patch("arguments", by_itself=True)
def test_a_trace_keeps_the_branches_of_a_scripted_module():
    cuda()
    scripted = torch.jit.script(Branching(1, 1))
    outer = torch.nn.Sequential(torch.nn.Identity(), scripted)
    for model in scripted, outer:
        assert torch.jit.trace(model, torch.ones(1))(-torch.ones(1)).item() == -1
    assert outer[1] is scripted


@pytest.mark.patch("arguments", by_itself=True)
@pytest.mark.guards_against_harm
def test_a_scripted_function_still_runs_as_python():
    cuda()
    scripted, layer = torch.jit.script(on_cuda), torch.nn.ReLU()
    assert scripted(torch.ones(1), 3).tolist() == [3]
    assert torch.jit.trace(lambda it: scripted(it), torch.ones(1))(torch.ones(1)).is_npu
    assert torch.jit.script(layer) is layer


@pytest.mark.patch("autocast", by_itself=True)
def test_custom_fwd_casts_its_inputs():
    cuda()
    probe = casting_to_float32_on_cuda()
    with torch.autocast("cuda", torch.bfloat16):
        assert torch.is_autocast_enabled()
        assert probe.apply(torch.ones(1).half().cuda()).dtype == torch.float32
