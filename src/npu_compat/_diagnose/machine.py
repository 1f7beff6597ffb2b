"""Why torch_npu will not work here. It is imported only in a child process, which may abort."""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .. import first_line, setting
from .._core import installed

_SECONDS = 300
#: It prints each fact as soon as it has it, as the next import may abort the process.
_PROBE = """
import json, os
from npu_compat.helpers import machine

def say(**facts):
    print("", "facts " + json.dumps(facts), sep="\\n", flush=True)

try:
    import torch
    say(cuda=torch.version.cuda)
    import torch_npu
except BaseException as error:
    say(error=f"{type(error).__name__}: {error}")
    say(missing_module=isinstance(error, ModuleNotFoundError) and error.name)
else:
    say(cann=machine.version_of("CANN"), driver=machine.version_of("DRIVER"))
    say(devices=torch.npu.device_count(), too_old=machine.has_ipc() and machine.too_old_for_ipc())
os._exit(0)
"""
#: torch_npu imports these and does not declare them. By module: the package that has it.
_UNDECLARED = {"numpy": "numpy", "yaml": "pyyaml"}
_CANN_HOMES = ("/usr/local/Ascend", "~/Ascend")
_CANN_SCRIPTS = ("set_env.sh", "ascend-toolkit/set_env.sh", "cann*/set_env.sh")
_SIGNS_OF_NO_CANN = r"lib(hccl|ascend\w*|acl\w*|ge_runner|graph)\.so|ASCEND_\w+_PATH"

#: What the probe has said.
Facts = dict[str, Any]


class Problem(NamedTuple):
    problem: str
    remedy: str


def examine() -> tuple[dict[str, Any], list[Problem]]:
    """The versions and devices that were found, and what is wrong."""
    torch, torch_npu = installed.version_of("torch"), installed.version_of("torch_npu")
    versions = {"torch": torch, "torch_npu": torch_npu}
    facts: Facts = {}
    if torch and torch_npu:
        facts = _probe()
        problems = list(dict.fromkeys(_problems(torch, torch_npu, facts)))
    else:
        problems = [
            Problem(f"{name} is not installed for {sys.executable}", f"pip install {name}")
            for name, version in versions.items()
            if not version
        ]
    found = {"python": platform.python_version(), **versions}
    for name in "cann", "driver", "devices":
        found[name] = facts.get(name) or None
    return found, problems


def _probe() -> Facts:
    try:
        done = subprocess.run(
            [sys.executable, "-c", _PROBE],
            env={**os.environ, "NPU_COMPAT": "off", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return {"error": f"it had not finished after {_SECONDS} s"}
    facts: Facts = {}
    for line in re.findall(r"^facts (.*)", done.stdout, re.MULTILINE):
        facts.update(json.loads(line))
    if done.returncode:
        facts["error"] = f"it ended with status {done.returncode}: {_last_words(done.stderr)}"
        facts["has_crashed"] = done.returncode < 0
    return facts


def _last_words(log: str) -> str:
    """The message of an uncaught C++ exception, or else the last line."""
    thrown = re.search(r"what\(\): *(.*)", log)
    return thrown[1] if thrown else log.strip().rpartition("\n")[2]


def _problems(torch: str, torch_npu: str, facts: Facts) -> Iterator[Problem]:
    public_version = installed.public(torch_npu).partition("rc")[0]
    line = ".".join(public_version.split(".")[:3])
    mismatch = installed.mismatch(torch, torch_npu)
    if mismatch:
        yield Problem(mismatch, f"install torch=={line}, or the torch_npu of your torch's line")

    needed = _module_that_the_import_lacked(facts)
    missing = [name for name in _UNDECLARED if not importlib.util.find_spec(name)]
    for name in [*missing, needed] if needed else missing:
        package = _UNDECLARED.get(name, name)
        yield Problem(f"torch_npu needs the module {name}", f"pip install {package}")

    error = first_line(facts.get("error", ""))
    has_aborted = facts.get("has_crashed") or "Two accelerators" in error
    if re.search(_SIGNS_OF_NO_CANN, error):
        yield _without_cann()
    elif has_aborted and facts.get("cuda") and not mismatch:
        problem = f"torch_npu {torch_npu} cannot be imported beside a CUDA build of torch"
        yield Problem(problem, f"install torch=={line}+cpu, from PyTorch's CPU index")
    elif error and not mismatch and not needed:
        yield Problem(f"torch_npu cannot be imported: {error}", "reinstall torch and torch_npu")

    if facts.get("devices") == 0:
        remedy = "check `npu-smi info`, ASCEND_RT_VISIBLE_DEVICES and a container's /dev/davinci*"
        yield Problem("no NPU is visible", remedy)
    if facts.get("too_old"):
        yield Problem(facts["too_old"], "upgrade it; until then, the `share` patch sends copies")


def _module_that_the_import_lacked(facts: Facts) -> str | None:
    """A missing part of torch or torch_npu is a broken install, and no module to install."""
    module = str(facts.get("missing_module") or "").partition(".")[0]
    return None if module in ("", "torch", "torch_npu") else module


def _without_cann() -> Problem:
    for home in filter(None, [setting("ASCEND_HOME_PATH"), *_CANN_HOMES]):
        for pattern in _CANN_SCRIPTS:
            if script := next(Path(home).expanduser().glob(pattern), None):
                problem = "CANN is installed, but its environment is not sourced"
                return Problem(problem, f"source {script}")
    return Problem(
        "CANN's libraries cannot be found",
        "install the CANN toolkit and source its set_env.sh; "
        "with no NPU, use `npu-compat simulate`",
    )
