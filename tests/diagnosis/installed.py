"""A machine with a copy of the stand-in toolkit, laid out as CANN is, for a test to break."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch

from npu_compat.simulator import _build

#: `doctor`, with another folder for the root of the file system.
DOCTOR = """
import pathlib, sys
from npu_compat import cli
from npu_compat._diagnose import installation
installation.ROOT = pathlib.Path(sys.argv[1])
sys.exit(cli.main(["doctor", "--json", *sys.argv[2:]]))
"""


class Machine:
    def __init__(self, root):
        self.root = root
        self.home = root / "usr/local/Ascend"
        self.toolkit = self.home / "ascend-toolkit/latest"
        self.libraries = self.toolkit / "lib64"
        self.kernels = self.toolkit / "opp/built-in/op_impl/ai_core/tbe/kernel"
        self.packages = root / "site-packages"
        shutil.copytree(os.environ["ASCEND_HOME_PATH"], self.toolkit)
        for library in _build.build().iterdir():
            (self.libraries / library.name).symlink_to(library)
        (self.libraries / "libascend_hal.so").unlink()  # It is the driver's, and not the toolkit's.
        self.write(self.home / "ascend-toolkit/set_env.sh")
        self.write(root / "dev/davinci0")
        self.write(root / "sys/bus/pci/devices/0000:c1:00.0/vendor", "0x19e5\n")
        self.write(root / "sys/bus/pci/devices/0000:c1:00.0/device", "0xd802\n")
        folders = [self.packages, self.toolkit / "python/site-packages", os.environ["PYTHONPATH"]]
        self.variables = {
            **os.environ,
            "HOME": str(root),
            "KUBERNETES_SERVICE_HOST": "",
            "ASCEND_HOME_PATH": str(self.toolkit),
            "ASCEND_OPP_PATH": str(self.toolkit / "opp"),
            "LD_LIBRARY_PATH": str(self.libraries),
            "PYTHONPATH": os.pathsep.join(map(str, folders)),
            "NPU_COMPAT_SIM_DEVICES": "",
            "NPU_COMPAT_SIM_STRICT": "1",
        }

    def write(self, path, text=""):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # It may be a link to the simulator's own.
        path.write_text(text)

    def compile(self, library, source, *options):
        self.write(library)
        command = ["g++", "-shared", "-fPIC", "-x", "c++", "-", "-x", "none", "-o", library]
        subprocess.run(
            [*command, "-Wl,--no-as-needed", *options], input=source.encode(), check=True
        )

    def make_demanding(self, library, *options):
        source = Path(__file__).with_name("demanding_cann.cpp").read_text()
        headers = [f"-I{_build.NATIVE / 'runtime'}", f"-I{sysconfig.get_path('include')}"]
        abi = f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"
        runtime = self.libraries / "libascendcl.so"
        self.compile(self.libraries / library, source, *headers, abi, *options, runtime)

    def uninstall(self, *modules):
        code = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
        self.write(self.packages / "sitecustomize.py", code)

    def claim_version(self, package, version):
        metadata = self.packages / f"{package}-0.dist-info/METADATA"
        self.write(metadata, f"Name: {package}\nVersion: {version}\n")

    def doctor(self, *options, **variables):
        """Its findings, each as one line. `self.report` has the rest. None unsets a variable."""
        variables = {**self.variables, **variables}
        done = subprocess.run(
            [sys.executable, "-c", DOCTOR, self.root, *options],
            env={name: str(value) for name, value in variables.items() if value is not None},
            cwd=self.root,
            capture_output=True,
            text=True,
        )
        assert done.stderr == ""
        self.report = json.loads(done.stdout)
        assert done.returncode == bool(self.report["problems"])
        return [f"{it['problem']}: {it['remedy']}" for it in self.report["problems"]]
