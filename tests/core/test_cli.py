import json

import pytest


def test_status_as_json(machine):
    machine.install("2.13.0", torch="2.13.0+cpu")
    report = json.loads(machine.cli("status", "--json").stdout)
    assert (report["torch"], report["torch_npu"]) == ("2.13.0+cpu", "2.13.0")
    assert report["patches"]["restart"] == {
        "state": "not-needed",
        "reason": "torch_npu 2.13.0 does not have the fault.",
        "revision": 1,
    }
    assert [report["patches"][it]["state"] for it in ("share", "module")] == ["active", "off"]


def test_the_quick_commands_import_nothing_slow(machine):
    machine.install("2.7.1")
    for command in "status", "lock", "check":
        done = machine.cli(command, PYTHONPROFILEIMPORTTIME="1")
        imported = {line.split()[-1] for line in done.stderr.splitlines()}
        assert done.returncode == 0
        assert imported & {"npu_compat", "wrapt", "asyncio"} == {"npu_compat"}


def test_status_without_torch_npu(machine):
    done = machine.cli("status")
    assert done.returncode == 0
    assert done.stdout.count("unavailable  torch_npu is not installed.") == 9


@pytest.mark.parametrize(
    ("release", "arguments", "cause"),
    [
        (None, ["lock"], "torch_npu is not installed"),
        (None, ["verify"], "torch_npu is not installed"),
        (None, ["simulate", "true"], "torch_npu is not installed"),
        (None, [], "COMMAND"),
        (None, ["status", "--jsno"], "--jsno"),
        ("2.7.1", ["verify", "shar"], "did you mean 'share'"),
        ("2.7.1", ["verify"], "cannot import torch_npu"),
        ("2.7.1", ["simulate"], "needs a command"),
        ("2.7.1", ["simulate", "true"], "install g++"),
        ("2.7.1", ["lock", "-o", "no/such/folder.lock"], "cannot write no/such/folder.lock"),
    ],
)
def test_what_it_cannot_do_is_said_in_one_line(machine, release, arguments, cause):
    if release:
        machine.install(release)
    done = machine.cli(*arguments, PATH="", XDG_CACHE_HOME=str(machine.folder))
    assert done.returncode == 2
    assert cause in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr
