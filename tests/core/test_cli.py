import json
import os
import subprocess
import sys

import pytest

import npu_compat


def test_status_as_json(machine):
    machine.install("2.13.0", torch="2.13.0+cpu")
    report = json.loads(machine.cli("status", "--json").stdout)
    assert (report["torch"], report["torch_npu"]) == ("2.13.0+cpu", "2.13.0")
    assert (report["npu_compat"], report["mismatch"]) == (npu_compat.__version__, None)
    assert report["patches"]["x.old"] == {
        "state": "not-needed",
        "reason": "torch_npu 2.13.0 does not have the fault.",
        "revision": 1,
        "requires": [],
    }
    assert [report["patches"][it]["state"] for it in ("x.always", "x.extra")] == ["active", "off"]


def test_status_shows_requirements_and_a_mismatch(machine):
    machine.install("2.7.1", torch="2.6.0")
    text = machine.cli("status").stdout
    assert "Requires x.extra." in text
    assert "torch_npu 2.7.1 is built for torch 2.7, and this is torch 2.6.0" in text


def test_version(machine):
    assert machine.cli("--version").stdout == f"npu-compat {npu_compat.__version__}\n"


def test_a_closed_pipe_gives_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "npu_compat", "status"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_quick_commands_import_nothing_slow(machine):
    machine.install("2.7.1")
    for command in "status", "lock", "check":
        done = machine.cli(command, PYTHONPROFILEIMPORTTIME="1")
        imported = {line.split()[-1] for line in done.stderr.splitlines()}
        assert done.returncode == 0
        assert imported & {"npu_compat", "asyncio", "torch"} == {"npu_compat"}


def test_status_without_torch_npu(machine):
    done = machine.cli("status")
    assert done.returncode == 0
    rows = done.stdout.splitlines()[1:]
    assert rows and all("unavailable  torch_npu is not installed." in it for it in rows)


@pytest.mark.parametrize(
    ("release", "arguments", "cause"),
    [
        (None, ["lock"], "torch_npu is not installed"),
        (None, ["verify"], "torch_npu is not installed"),
        (None, ["simulate", "true"], "torch_npu is not installed"),
        (None, [], "COMMAND"),
        (None, ["status", "--jsno"], "--jsno"),
        ("2.7.1", ["verify", "x.alwys"], "did you mean 'x.always'"),
        ("2.7.1", ["verify"], "cannot import torch_npu"),
        ("2.7.1", ["simulate"], "needs a command"),
        ("2.7.1", ["simulate", "--devices", "17", "true"], "a number from 1 to 16"),
        (None, ["checkpoint", "inspect", "."], "torch is not installed"),
        (None, ["explain", "missing.log"], "cannot read missing.log: No such file"),
        ("2.7.1", ["lock", "-o", "no/such/folder.lock"], "cannot write no/such/folder.lock"),
    ],
)
def test_what_it_cannot_do_is_said_in_one_line(machine, release, arguments, cause):
    if release:
        machine.install(release)
    done = machine.cli(*arguments, PATH="", XDG_CACHE_HOME=str(machine.folder))
    assert done.returncode == 2
    assert cause in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr


def test_only_an_installed_patch_imports_wrapt(machine):
    machine.install("2.7.1")
    code = "import sys, npu_compat; npu_compat.status(); print('wrapt' in sys.modules)"
    assert machine.python("-c", code).stdout == "False\n"


def test_a_patch_that_needs_a_newer_torch_is_unavailable(machine):
    machine.install("2.3.1.post6", torch="2.3.1+cpu")
    assert machine.states(NPU_COMPAT="all")["fallbacks"] == "unavailable"
    machine.install("2.7.1", torch="2.7.1+cpu")
    assert machine.states(NPU_COMPAT="all")["fallbacks"] == "active"
    machine.install("2.3.1.post2", torch="2.3.1")
    assert machine.states()["operators"] == "unavailable"
    machine.install("2.4.0", torch="2.4.0")
    assert machine.states()["operators"] == "off"
