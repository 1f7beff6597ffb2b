"""How the gate is built, who pays for it, and which chip's data it goes by."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from support import files_entered_by, needs_torch, our_warnings, python
from torch.nn import functional as F

import npu_compat
from npu_compat._core import compiling
from npu_compat._core.takeover import build, gate

JOB = "import torch, torch_npu; x = torch.ones(1, 1).npu().double(); print(x.mm(x).dtype)"
BUILD = [sys.executable, "-m", "npu_compat", "build"]


def test_no_everyday_call_enters_python():
    npu_compat.apply("all")
    torch.autograd.set_multithreading_enabled(False)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).npu()
    x, is_seen = torch.ones(2, 2, 4, 8).npu().requires_grad_(), torch.ones(2, 1, 4, 4).npu() > 0

    def work():
        attended = F.scaled_dot_product_attention(x, x, x, is_seen)
        pooled = F.max_pool2d(attended, 1).half().clone().float()
        loss = (layer(pooled[0]) * 2).softmax(0).sum()
        loss.backward()
        return loss.item(), torch.ones(2).npu().cpu()

    assert files_entered_by(work) == set()


def test_a_start_inside_compiled_code_is_not_traced():
    @torch.compile(backend="eager")
    def start():
        torch.npu.init()

    npu_compat.apply("operators")
    start()
    assert torch._dynamo.utils.counters["frames"]["total"] < 10
    assert torch.ones(1).npu().double().dtype == torch.float64


def counting_compiler(folder):
    """The variables for an empty cache, and a g++ that notes each call and gives the gate."""
    script = folder / "bin/g++"
    script.parent.mkdir()
    last_argument = "for output; do :; done"
    lines = ["#!/bin/sh", f"echo >>{folder}/calls", "sleep 2", last_argument]
    script.write_text("\n".join([*lines, f'cp {build.library()} "$output"']))
    script.chmod(0o755)
    return {"XDG_CACHE_HOME": str(folder), "PATH": f"{script.parent}:{os.environ['PATH']}"}


def test_one_rank_builds_it_and_says_so_while_the_others_wait(tmp_path):
    os.environ.update(counting_compiler(tmp_path))
    gate.library.cache_clear()
    npu_compat.apply("operators")
    assert not (tmp_path / "npu-compat").exists()
    ranks = []
    for _ in range(3):
        if not (rank := os.fork()):
            sys.stderr = open(tmp_path / "log", "a")  # noqa: SIM115
            x = torch.ones(2, 2).npu()
            os._exit(len(files_entered_by(lambda: x.mm(x))))  # noqa: B023
        ranks.append(rank)
    assert [os.waitpid(rank, 0)[1] for rank in ranks] == [0, 0, 0]
    assert (tmp_path / "calls").read_text() == "\n"
    assert (tmp_path / "log").read_text().count("npu-compat: compiling the gate") == 1


def test_build_does_it_ahead_of_time_and_nothing_else_does(tmp_path):
    variables = {**counting_compiler(tmp_path), "NPU_COMPAT": "all"}
    idle = "import sys, torch, torch_npu, npu_compat; npu_compat.status(); print(*sys.modules)"
    modules = python(idle, **variables).stdout
    assert "takeover.gate" not in modules and "operators._table" not in modules
    assert not (tmp_path / "calls").exists()
    subprocess.run(BUILD, env={**os.environ, **variables}, check=True)
    done = python(JOB, **variables)
    assert "float64" in done.stdout and "gate" not in done.stderr
    assert (tmp_path / "calls").read_text() == "\n"


@pytest.mark.parametrize(
    ("lack", "cure"),
    [
        ("compiler", "install g++"),
        ("headers", "reinstall torch"),
        ("library", "delete "),
    ],
)
def test_without_it_one_warning_names_the_cure(tmp_path, monkeypatch, lack, cure):
    gate.library.cache_clear()
    os.environ["XDG_CACHE_HOME"] = str(tmp_path)
    if lack == "compiler":
        os.environ["PATH"] = str(tmp_path)
    elif lack == "headers":
        monkeypatch.setattr(compiling, "torch_headers", lambda: [tmp_path])
    else:
        monkeypatch.setattr(build, "compile_into", lambda folder: None)
    npu_compat.apply("all")
    with our_warnings() as messages:
        assert torch.ones(1).npu().double().dtype == torch.float64
    assert len(messages) == 1 and cure in messages[0]


def test_with_no_cache_a_process_builds_its_own(tmp_path, capfd):
    os.environ.update(counting_compiler(tmp_path), XDG_CACHE_HOME=shutil.copy(__file__, tmp_path))
    gate.library.cache_clear()
    npu_compat.apply("operators")
    x = torch.ones(2, 2).npu()
    assert files_entered_by(lambda: x.mm(x)) == set()
    assert x.double().dtype == torch.float64 and "set XDG_CACHE_HOME" in capfd.readouterr().err


def test_build_says_why_it_cannot(tmp_path):
    variables = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), "PATH": str(tmp_path)}
    done = subprocess.run(BUILD, env=variables, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.endswith("install g++\n")


ON_A_CHIP = """
import torch, torch_npu, npu_compat
def is_mended(call):
    before = npu_compat.status()["operators"].uses
    call()
    return npu_compat.status()["operators"].uses > before
def square(dtype):
    x = torch.ones(2, 2).to(dtype).npu()
    return x.mm(x)
calls = [lambda: square(torch.float64), lambda: square(torch.bfloat16), torch.ones(1).npu().double]
if torch.__version__ >= "2.10":
    calls.append(lambda: torch.ones(1).npu().to(torch.float8_e4m3fn))
print(*[int(is_mended(call)) for call in calls])
"""


@pytest.mark.parametrize(
    ("chip", "mended"),
    [("910A", "0 1 1"), pytest.param("950", "0 0 1 0", marks=needs_torch("2.10"))],
)
def test_only_what_the_started_chip_refuses_is_mended(chip, mended):
    done = python(ON_A_CHIP, NPU_COMPAT="operators", NPU_COMPAT_SIM_CHIP=chip)
    assert done.stdout.splitlines()[-1].startswith(mended)
