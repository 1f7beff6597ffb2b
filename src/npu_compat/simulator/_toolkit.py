"""A folder that stands for CANN's toolkit, with what frameworks look for in it."""

from __future__ import annotations

import hashlib
import platform
from pathlib import Path

from ..helpers import compiling
from . import _settings

#: Where it keeps its Python modules.
PYTHON = "python/site-packages"
_ACL = Path(__file__).with_name("_acl.py")
#: verl asks it for the driver's version. With no other answer, vllm-ascend binds no cores or IRQs.
_NPU_SMI = """#!/bin/sh
case "$*" in
  "info -t board"*) echo "Software Version : ${NPU_COMPAT_SIM_DRIVER:-25.3.RC1}" ;;
  *) echo "npu-smi $* is not modelled by npu-compat's simulator" >&2; exit 1 ;;
esac
"""


def make_beside(libraries: Path) -> Path:
    version, module = _settings.cann_version(), _ACL.read_bytes()

    def fill(folder: Path) -> None:
        files = {f"{PYTHON}/acl.py": module, "bin/npu-smi": _NPU_SMI.encode()}
        if version != "UNREADABLE":
            install_file = f"{platform.machine()}-linux/ascend_toolkit_install.info"
            files[install_file] = f"package_name=simulated\nversion={version}\n".encode()
            for part in "runtime", "compiler", "opp":
                files[f"{part}/version.info"] = f"Version={version}\n".encode()
        for part in "runtime", "compiler", "opp", "include", "lib64":
            (folder / part).mkdir()
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        (folder / "bin/npu-smi").chmod(0o755)

    digest = hashlib.sha256(module + Path(__file__).read_bytes()).hexdigest()[:8]
    return compiling.once(libraries.with_name(f"toolkit-{version}-{digest}"), fill)


def variables(toolkit: Path) -> dict[str, str]:
    """Those with which CANN's set_env.sh names its folders."""
    homes = dict.fromkeys(["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"], str(toolkit))
    return {**homes, "ASCEND_OPP_PATH": str(toolkit / "opp")}
