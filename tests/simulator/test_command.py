import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import python

from npu_compat import simulator

pytestmark = pytest.mark.on_every_turn

COMMAND = [sys.executable, "-m", "npu_compat"]


def test_two_processes_build_at_once_and_pass_on_the_exit_status(tmp_path):
    home = Path(simulator.environment()["LD_LIBRARY_PATH"].split(":")[0]).parent
    shutil.copytree(home / "objects", tmp_path / "npu-compat" / home.name / "objects")
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    script = 'test -f "${LD_LIBRARY_PATH%%:*}/libhccl.so" && exit 7'
    command = [*COMMAND, "simulate", "/bin/sh", "-c", script]
    builders = [subprocess.Popen(command, env=environment) for _ in range(2)]
    assert [it.wait() for it in builders] == [7, 7]
    assert len(list(tmp_path.glob("npu-compat/*/[!.]*"))) == 3
    assert subprocess.run(command, env={**environment, "PATH": ""}).returncode == 7


def test_it_is_never_a_silent_fallback():
    environment = {**os.environ, "LD_LIBRARY_PATH": ""}
    done = subprocess.run([*COMMAND, "verify"], env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert "without an NPU, add --simulate" in done.stderr


def test_an_installed_cann_does_not_leak_in(tmp_path):
    home, driver = tmp_path / "cann", tmp_path / "driver"
    for library in home / "lib64/libopapi_math.so", driver / "libascend_hal.so":
        library.parent.mkdir(parents=True)
        library.touch()
    variables = {"ASCEND_HOME_PATH": str(home), "ASCEND_OPP_PATH": f"{home}/opp"}
    variables.update(LD_LIBRARY_PATH=f"{home}/lib64:{driver}:/mine", PYTHONPATH=f"{home}/python")
    code = f"""
import os, sys
assert "torch" not in sys.modules
assert not any({str(tmp_path)!r} in it for it in os.environ.values())
assert os.environ["LD_LIBRARY_PATH"].endswith(":/mine")
import torch, torch_npu
print(torch.npu.device_count(), torch.ones(2).npu(15).sum())
"""
    command = [*COMMAND, "simulate", "--devices", "16", sys.executable, "-c", code]
    variables = {**os.environ, **variables, "NPU_COMPAT": "off"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.stdout.endswith("16 tensor(2., device='npu:15')\n"), done.stderr


@pytest.mark.parametrize(
    ("name", "value"), [("DEVICES", "17"), ("DEVICES", "two"), ("CHIP", "960"), ("MEMORY", "1,5G")]
)
def test_a_bad_setting_is_named(name, value):
    variables = {**os.environ, f"NPU_COMPAT_SIM_{name}": value}
    done = subprocess.run([*COMMAND, "simulate", "true"], env=variables, capture_output=True)
    assert done.returncode == 2 and f"NPU_COMPAT_SIM_{name} is {value!r}" in done.stderr.decode()


def test_only_the_visible_devices_count():
    code = "import torch, torch_npu; assert torch.npu.device_count() == 3"
    variables = {"NPU_COMPAT_SIM_DEVICES": "8", "ASCEND_RT_VISIBLE_DEVICES": "2,5,7"}
    assert python(code, check=False, **variables).returncode == 0


def test_an_unknown_counter_is_an_error():
    with pytest.raises(ValueError, match="no counter 'bytes'"):
        simulator.counter("bytes")


def test_it_compiles_without_a_warning():
    home = Path(simulator.environment()["LD_LIBRARY_PATH"].split(":")[0]).parent
    warnings = {path.stem: path.read_text() for path in home.glob("objects/*.warnings")}
    assert warnings == {"runtime": "", "dispatch": ""}


def test_each_device_that_is_opened_counts_once():
    opened = [simulator.counter("opened_devices")]
    for index in 2, 2, 1, 2:
        torch.npu.set_device(index)
        torch.ones(1).npu()
        opened.append(simulator.counter("opened_devices"))
    assert opened == [0, 1, 1, 2, 2]
