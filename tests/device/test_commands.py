"""`doctor`, the pytest plugin and another package's patch, beside a real torch_npu."""

import json
import os
import subprocess
import sys

import pytest
import torch
import torch_npu
from support import HAS_IPC, python

import npu_compat

WITHOUT_CANN = {"LD_LIBRARY_PATH": ""}


def run(*arguments, **variables):
    command, environment = [sys.executable, "-m", *arguments], {**os.environ, **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def doctor(**variables):
    done = run("npu_compat", "doctor", "--json", **variables)
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["problems"])
    return report, " ".join(f"{it['problem']}: {it['remedy']}." for it in report["problems"])


def test_doctor_finds_nothing_wrong():
    report, problems = doctor(NPU_COMPAT_SIM_DEVICES="")
    assert (report["torch_npu"], report["devices"], problems) == (torch_npu.__version__, 2, "")


@pytest.mark.skipif(not HAS_IPC, reason="this release has no IPC")
def test_doctor_finds_an_old_driver():
    assert "the driver is 24.1.0, and IPC needs 25.3" in doctor(NPU_COMPAT_SIM_DRIVER="24.1.0")[1]


def test_doctor_finds_a_cann_that_is_not_sourced_and_a_torch_of_another_line(tmp_path):
    for path, text in {
        "Ascend/ascend-toolkit/set_env.sh": "",
        "torch-0.dist-info/METADATA": "Name: torch\nVersion: 2.0.1",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    _, problems = doctor(**WITHOUT_CANN, HOME=str(tmp_path), PYTHONPATH=str(tmp_path))
    assert f"source {tmp_path}/Ascend/ascend-toolkit/set_env.sh" in problems
    assert "and this is torch 2.0.1" in problems


def test_doctor_finds_a_missing_dependency_and_no_cann(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['yaml'] = None")
    _, problems = doctor(**WITHOUT_CANN, PYTHONPATH=str(tmp_path))
    assert "pip install pyyaml" in problems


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
    variables = {**WITHOUT_CANN, "NPU_COMPAT_SIM_STRICT": ""}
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
