"""Each of `doctor`'s findings, on a machine that has the fault."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch_npu
from installed import Machine
from support import HAS_IPC

pytestmark = pytest.mark.on_every_turn

IS_PUBLISHED_WITH_CANN_8_3 = torch_npu.__version__ == "2.7.1"


@pytest.fixture
def npu(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def with_compiler(npu):
    npu.make_demanding("libacl_op_compiler.so", "-DCOMPILER")
    return npu


def without_hardware(npu):
    shutil.rmtree(npu.root / "dev")
    shutil.rmtree(npu.root / "sys")


def test_the_simulator_has_nothing_wrong():
    command = [sys.executable, "-m", "npu_compat", "doctor"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[1:]) == (0, ["Nothing is wrong."])


def test_a_healthy_machine_has_nothing_wrong(with_compiler):
    npu = with_compiler
    npu.write(npu.toolkit / "python/site-packages/tbe.py")
    npu.make_demanding("libopapi.so")
    npu.write(npu.kernels / "ascend910b/add")
    published = "8.3.RC2" if IS_PUBLISHED_WITH_CANN_8_3 else "9.1.0"
    assert npu.doctor(NPU_COMPAT_SIM_CANN=published) == []
    seen = [npu.report[name] for name in ("torch_npu", "cann", "driver", "devices")]
    assert seen == [torch_npu.__version__, published, "25.3.RC1", 2]


@pytest.mark.parametrize(
    ("kernels", "finding"),
    [
        ("config/x", "CANN has no kernels package"),
        ("ascend310p/add", "CANN's kernels are for ascend310p"),
        ("ascend910b/other", "do not work with this toolkit"),
    ],
)
def test_kernels(npu, kernels, finding):
    npu.make_demanding("libopapi.so")
    npu.write(npu.kernels / kernels)
    (found,) = npu.doctor()
    assert finding in found and "kernels or ops package for the Ascend910B" in found


def test_python_packages_of_cann(with_compiler):
    npu = with_compiler
    npu.write(npu.toolkit / "python/site-packages/tbe.py", "import decorator")
    npu.uninstall("decorator", "attr")
    (found,) = npu.doctor()
    assert {"decorator", "attrs"} <= set(found.partition("pip install")[2].split())
    assert "sympy" not in found


def test_modules_of_cann_that_are_off_the_path(with_compiler):
    (found,) = with_compiler.doctor()
    assert "not on PYTHONPATH" in found and "ascend-toolkit/set_env.sh" in found


def test_numpy_2(with_compiler):
    npu = with_compiler
    npu.write(npu.toolkit / "python/site-packages/tbe.py", "import numpy; numpy.float_")
    found = npu.doctor(NPU_COMPAT_SIM_CANN="8.2.RC1")
    assert 'does not start with numpy 2: pip install "numpy<2"' in found[0]
    assert found[-1].startswith("CANN 8.2.RC1 needs numpy 1, and this is numpy 2")


def test_a_device_that_hangs(with_compiler):
    npu = with_compiler
    npu.write(npu.toolkit / "python/site-packages/tbe.py", "import time; time.sleep(9999)")
    (found,) = npu.doctor("--seconds", "15")
    assert "had not finished after 15 s" in found and "npu-smi info" in found


def test_another_failure_is_explained_as_explain_does(npu):
    (found,) = npu.doctor(NPU_COMPAT_SIM_MEMORY="1KiB")
    assert "cannot add two tensors" in found and "Another process holds some" in found


def test_an_old_toolkit_whose_version_is_only_in_a_file(npu):
    record = npu.toolkit / f"{platform.machine()}-linux/ascend_toolkit_install.info"
    npu.write(record, "package_name=Ascend-cann-toolkit\r\nversion=8.0.RC3\r\n")
    npu.claim_version("numpy", "1.26.4")
    *too_old_for_ipc, pair = npu.doctor(NPU_COMPAT_SIM_CANN="unreadable")
    assert "this is CANN 8.0.RC3" in pair and "torch_npu==2.4.0.post2" in pair
    assert ["toolkit is 8.0.RC3, and IPC needs" in it for it in too_old_for_ipc] == [True] * HAS_IPC


@pytest.mark.skipif(not HAS_IPC, reason="this release has no IPC")
def test_an_old_driver(npu):
    (found,) = npu.doctor(NPU_COMPAT_SIM_DRIVER="24.1.0")
    assert "the driver is 24.1.0, and IPC needs 25.3" in found


def test_a_driver_that_is_off_the_path_or_missing(npu):
    driver = npu.home / "driver/lib64/driver/libascend_hal.so"
    npu.compile(driver, "", "-Wl,-soname,libascend_hal.so")
    npu.compile(npu.libraries / "libhccl.so", "", driver)
    (found,) = npu.doctor()
    assert f"export LD_LIBRARY_PATH={driver.parent}:" in found
    driver.unlink()
    (found,) = npu.doctor()
    assert "libascend_hal.so cannot be found: install the driver" in found
    npu.write(npu.root / ".dockerenv")
    (found,) = npu.doctor()
    assert "not mounted in this container" in found and "source" not in found


def test_a_library_of_cann_that_is_broken_off_the_path_or_missing(npu):
    npu.write(npu.libraries / "libhccl.so", "cut short")
    (found,) = npu.doctor()
    assert "libhccl.so is broken: file too short: install CANN again" in found
    (npu.toolkit / "compiler/lib64").mkdir()
    moved = shutil.move(npu.libraries / "libhccl.so", npu.toolkit / "compiler/lib64/libhccl.so")
    (found,) = npu.doctor()
    assert f"export LD_LIBRARY_PATH={moved.parent}:" in found
    moved.unlink()
    (found,) = npu.doctor()
    assert "libhccl.so is not installed" in found and "source" not in found


def test_a_cann_that_lacks_functions(npu):
    npu.compile(npu.libraries / "libascendcl.so", "")
    (found,) = npu.doctor()
    assert "CANN is too old for this torch_npu: undefined symbol" in found


def test_the_static_tls_block(npu):
    source = '[[gnu::tls_model("initial-exec")]] thread_local char room[1 << 20];'
    source += "char* use() { return room; }"
    npu.compile(greedy := npu.libraries / "libgreedy.so", source)
    npu.compile(npu.libraries / "libhccl.so", "", greedy, npu.libraries / "libascendcl.so")
    (found,) = npu.doctor()
    assert f"export LD_PRELOAD={greedy}:" in found and "reinstall" not in found
    assert npu.doctor(LD_PRELOAD=greedy) == []


def test_folders_of_cann(npu):
    (found,) = npu.doctor(ASCEND_OPP_PATH=None)
    assert f"export ASCEND_OPP_PATH={npu.toolkit}/opp" in found
    (found,) = npu.doctor(ASCEND_HOME_PATH="/no/such/cann")
    assert "ASCEND_HOME_PATH names /no/such/cann, which does not exist: source" in found
    shutil.rmtree(npu.toolkit / "opp")
    (found,) = npu.doctor()
    assert "lacks its operator package" in found and "source" not in found


def test_a_cann_that_is_not_sourced_and_a_torch_of_another_line(npu):
    npu.claim_version("torch", "2.0.1")
    mismatch, cann = npu.doctor(LD_LIBRARY_PATH=None, ASCEND_HOME_PATH=None)
    assert "and this is torch 2.0.1" in mismatch
    assert cann.endswith(f"source {npu.home}/ascend-toolkit/set_env.sh")


def test_a_laptop_with_a_missing_dependency(npu):
    without_hardware(npu)
    shutil.rmtree(npu.home)
    unset = {"LD_LIBRARY_PATH": None, "ASCEND_HOME_PATH": None}
    cann, hardware = npu.doctor(**unset)
    assert "CANN's libraries cannot be found" in cann
    assert "this machine has no NPU" in hardware and "npu-compat simulate" in hardware
    npu.uninstall("yaml")
    assert "pip install pyyaml" in npu.doctor(**unset)[0]


def test_the_source_folder(npu):
    def compiled(folder, names):
        return [name for name in names if ".so" in name or name in ("include", "__pycache__")]

    shutil.copytree(Path(torch_npu.__file__).parent, npu.root / "torch_npu", ignore=compiled)
    (found,) = npu.doctor()
    assert f"{npu.root}/torch_npu hides the installed torch_npu" in found


def test_no_device_is_visible(npu):
    (found,) = npu.doctor(ASCEND_RT_VISIBLE_DEVICES="4,5")
    assert "no NPU is visible with ASCEND_RT_VISIBLE_DEVICES=4,5" in found
    (found,) = npu.doctor(NPU_COMPAT_SIM_DEVICES="0")
    assert "though there are devices in /dev" in found
    shutil.rmtree(npu.root / "dev")
    (found,) = npu.doctor(NPU_COMPAT_SIM_DEVICES="0")
    assert "its driver is not loaded" in found
    (found,) = npu.doctor(NPU_COMPAT_SIM_DEVICES="0", KUBERNETES_SERVICE_HOST="127.0.0.1")
    assert "this container was given none" in found
