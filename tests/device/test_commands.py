"""The pytest plugin and another package's patch, beside a real torch_npu."""

import json
import os
import subprocess
import sys

import pytest
import torch
from support import needs_torch, python

import npu_compat

pytestmark = pytest.mark.on_every_turn

WITHOUT_CANN = {"LD_LIBRARY_PATH": ""}


def run(*arguments, **variables):
    command, environment = [sys.executable, "-m", *arguments], {**os.environ, **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_pytest_runs_a_suite_on_the_simulator(tmp_path):
    (tmp_path / "conftest.py").write_text("import torch, torch_npu")
    (tmp_path / "test_it.py").write_text("""
import pytest, torch
@pytest.mark.npu_compat("module")
def test_marked():
    assert torch.nn.Linear(1, 1).npu(torch.device("npu:1")).weight.sum().device.index == 1
""")
    done = run("pytest", "--npu-simulate", str(tmp_path), **WITHOUT_CANN)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


SUITE = """
import pytest, subprocess, sys, torch, torch_npu
SORT = "import torch, torch_npu; torch.ones(2, dtype=torch.float64).npu().sort()"
def sort():
    torch.ones(2, dtype=torch.float64).npu().sort()
def test_doubles():
    sort()
def test_again():
    sort()
@pytest.mark.xfail(strict=True)
def test_known():
    sort()
def test_in_a_child():
    subprocess.run([sys.executable, "-c", SORT], check=True)
def test_clean():
    torch.ones(2).npu().sort()
"""


@needs_torch("2.7")
def test_pytest_fails_each_test_that_a_chip_would_refuse(tmp_path):
    (tmp_path / "test_it.py").write_text(SUITE)
    (tmp_path / "early.py").write_text("import torch, torch_npu")
    report = tmp_path / "report.json"
    variables = {**WITHOUT_CANN, "NPU_COMPAT_SIM_STRICT": "", "NPU_COMPAT": "-operators"}
    variables["PYTHONPATH"] = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])

    def output_of(*options):
        done = run("pytest", *options, str(tmp_path), **variables)
        return done.stdout + done.stderr

    text = output_of(f"--npu-report={report}", "-n1")
    assert "3 failed, 1 passed, 1 xfailed" in text and "refused aten::sort" in text, text
    assert json.loads(report.read_text())["findings"][0]["where"] == f"{tmp_path}/test_it.py:5"
    assert "2 passed" in output_of(f"--npu-baseline={report}", "-k", "doubles or again")
    text = output_of("--npu-strict", "-p", "early", "-k", "doubles")
    assert "1 failed" in text and "RuntimeError" in text and "(1 refused)" in text, text


def test_another_packages_patch_is_treated_as_ours(tmp_path):
    name, lock = "acme.capability", str(tmp_path / "npu-compat.lock")
    assert npu_compat.apply(name)[name].state == "active", "install examples/acme"
    assert torch.npu.get_device_capability() == (0, 0)
    assert npu_compat.revert(name)[name].uses == 1
    assert torch.npu.get_device_capability() is None
    report = json.loads(run("npu_compat", "verify", name, "--json").stdout)["patches"][name]
    assert report["fault_seen"] and report["fault_gone"]
    assert run("npu_compat", "lock", name, "-o", lock).returncode == 0
    code = "import torch_npu; print(torch_npu.npu.get_device_capability())"
    assert python(code, NPU_COMPAT_LOCK=lock).stdout.endswith("(0, 0)\n")
