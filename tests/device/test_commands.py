"""The pytest plugin and another package's patch, beside a real torch_npu."""

import json
import os
import subprocess
import sys

import torch
from support import python

import npu_compat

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


def test_pytest_reports_what_a_chip_would_refuse(tmp_path):
    (tmp_path / "test_it.py").write_text("""
import torch, torch_npu
def test_doubles():
    torch.ones(2, dtype=torch.float64).npu().sort()
""")
    report = tmp_path / "report.json"
    variables = {**WITHOUT_CANN, "NPU_COMPAT_SIM_STRICT": "", "NPU_COMPAT": "-operators"}
    done = run("pytest", f"--npu-report={report}", "-n1", str(tmp_path), **variables)
    assert "1 passed" in done.stdout and "aten::sort" in done.stdout, done.stdout + done.stderr
    (finding,) = json.loads(report.read_text())["findings"]
    assert finding["where"] == f"{tmp_path}/test_it.py:4"
    done = run("pytest", "--npu-simulate", "--npu-strict", str(tmp_path), **variables)
    assert "1 failed" in done.stdout and "(1 refused)" in done.stdout, done.stdout + done.stderr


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
