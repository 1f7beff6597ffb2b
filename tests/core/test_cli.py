import json
import os
import subprocess
import sys
from pathlib import Path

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


def test_status_leads_with_wrong_results_and_says_why_the_rest_are_off(machine):
    machine.install("2.7.1", torch="2.7.1")
    _, *sections = machine.cli("status", NPU_COMPAT="-share").stdout.split("\n\n")
    by_heading = {
        heading: [row.split()[0] for row in rows]
        for heading, *rows in map(str.splitlines, sections)
    }
    wrong, errors, turned_off, on_request, *_ = by_heading
    assert wrong.startswith("Wrong results") and {"matmul", "operators"} <= {*by_heading[wrong]}
    assert errors.startswith("Errors") and "deepcopy" in by_heading[errors]
    assert "NPU_COMPAT or the lock" in turned_off and by_heading[turned_off] == ["share"]
    assert "NPU_COMPAT=+NAME" in on_request and "fallbacks" in by_heading[on_request]


def test_check_and_status_name_the_wrong_results_that_an_older_lock_leaves(machine):
    lock = Path(__file__).parents[1] / "data/format-1.lock"
    pinned = json.loads(lock.read_text())
    machine.install(pinned["torch_npu"], torch=pinned["torch"])
    for done in machine.cli("check", lock), machine.cli("status", NPU_COMPAT_LOCK=str(lock)):
        _, _, lacked = done.stdout.partition("leaves wrong results")
        assert done.returncode == 0 and "operators" in lacked and "npu-compat lock" in lacked
        assert "deepcopy" not in lacked and "fallbacks" not in lacked
    report = json.loads(machine.cli("status", "--json", NPU_COMPAT_LOCK=str(lock)).stdout)
    assert "values" in report["lock_lacks"] and report["patches"]["values"]["state"] == "off"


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
    rows = done.stdout.splitlines()[3:]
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
    assert machine.states()["operators"] == "active"
