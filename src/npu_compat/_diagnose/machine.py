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

from .._core import installed
from ..plugin import setting

_SECONDS = 300
_PROBE = """
import json, os
from npu_compat.helpers import machine
def say(**facts): print("", "facts " + json.dumps(facts), sep="\\n", flush=True)
try:
    import torch
    say(cuda=torch.version.cuda)
    import torch_npu
except BaseException as error:
    say(error=f"{type(error).__name__}: {error}")
    say(module=isinstance(error, ModuleNotFoundError) and error.name)
else:
    say(cann=machine.version_of("CANN"), driver=machine.version_of("DRIVER"))
    say(devices=torch.npu.device_count(), too_old=machine.has_ipc() and machine.too_old_for_ipc())
os._exit(0)
"""
#: torch_npu imports these and does not declare them. By module: the package that has it.
_UNDECLARED = {"numpy": "numpy", "yaml": "pyyaml"}
_CANN_HOMES = ("/usr/local/Ascend", "~/Ascend")


class Problem(NamedTuple):
    problem: str
    remedy: str


def examine() -> tuple[dict[str, Any], list[Problem]]:
    versions = {name: installed.version_of(name) for name in ("torch", "torch_npu")}
    facts = _probe() if all(versions.values()) else {}
    found = {"python": platform.python_version(), **versions}
    found.update({name: facts.get(name) or None for name in ("cann", "driver", "devices")})
    return found, list(dict.fromkeys(_problems(versions["torch"], versions["torch_npu"], facts)))


def _probe() -> dict[str, Any]:
    variables = {**os.environ, "NPU_COMPAT": "off", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    options: Any = {"capture_output": True, "text": True, "errors": "replace", "timeout": _SECONDS}
    try:
        done = subprocess.run([sys.executable, "-c", _PROBE], env=variables, **options)
    except subprocess.TimeoutExpired:
        return {"error": f"it had not finished after {_SECONDS} s"}
    facts: dict[str, Any] = {}
    for line in re.findall(r"^facts (.*)", done.stdout, re.MULTILINE):
        facts.update(json.loads(line))
    if done.returncode:
        thrown = (
            re.findall(r"what\(\): *(.*)", done.stderr) or done.stderr.strip().splitlines()[-1:]
        )
        facts.update(error=f"it ended with status {done.returncode}: {''.join(thrown[:1])}")
        facts.update(has_crashed=done.returncode < 0)
    return facts


def _problems(torch: str | None, torch_npu: str | None, facts: dict[str, Any]) -> Iterator[Problem]:
    if not torch or not torch_npu:
        for name in (name for name, it in (("torch", torch), ("torch_npu", torch_npu)) if not it):
            yield Problem(f"{name} is not installed for {sys.executable}", f"pip install {name}")
        return
    line = ".".join(torch_npu.split("rc")[0].split("+")[0].split(".")[:3])
    if mismatch := installed.mismatch(torch, torch_npu):
        yield Problem(mismatch, f"install torch=={line}, or the torch_npu of your torch's line")
    missing = [name for name in _UNDECLARED if not importlib.util.find_spec(name)]
    module = str(facts.get("module") or "").partition(".")[0]
    for name in missing + [module] * (module not in ("", "torch", "torch_npu")):
        yield Problem(
            f"torch_npu needs the module {name}", f"pip install {_UNDECLARED.get(name, name)}"
        )
    error = facts.get("error", "").partition("\n")[0]
    if re.search(r"lib(hccl|ascend\w*|acl\w*|ge_runner|graph)\.so|ASCEND_\w+_PATH", error):
        yield _without_cann()
    elif (
        facts.get("cuda")
        and not mismatch
        and (facts.get("has_crashed") or "Two accelerators" in error)
    ):
        problem = f"torch_npu {torch_npu} cannot be imported beside a CUDA build of torch"
        yield Problem(problem, f"install torch=={line}+cpu, from PyTorch's CPU index")
    elif error and not mismatch and module in ("", "torch", "torch_npu"):
        yield Problem(f"torch_npu cannot be imported: {error}", "reinstall torch and torch_npu")
    if facts.get("devices") == 0:
        remedy = "check `npu-smi info`, ASCEND_RT_VISIBLE_DEVICES and a container's /dev/davinci*"
        yield Problem("no NPU is visible", remedy)
    if facts.get("too_old"):
        yield Problem(facts["too_old"], "upgrade it; until then, the `share` patch sends copies")


def _without_cann() -> Problem:
    homes = [setting("ASCEND_HOME_PATH"), *_CANN_HOMES]
    folders = [Path(it).expanduser() for it in homes if it]
    patterns = "set_env.sh", "ascend-toolkit/set_env.sh", "cann*/set_env.sh"
    scripts = [script for it in folders for pattern in patterns for script in it.glob(pattern)]
    if scripts:
        return Problem(
            "CANN is installed, but its environment is not sourced", f"source {scripts[0]}"
        )
    remedy = (
        "install the CANN toolkit and source its set_env.sh; with no NPU, use `npu-compat simulate`"
    )
    return Problem("CANN's libraries cannot be found", remedy)
