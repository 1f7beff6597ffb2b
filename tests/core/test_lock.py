import json
from pathlib import Path

import pytest

FORMAT_1 = Path(__file__).parent.parent / "data/format-1.lock"


@pytest.fixture
def locked(machine):
    machine.install("2.7.1", torch="2.7.1+cpu")
    assert machine.cli("lock").returncode == 0
    return machine


def edit(machine, change):
    document = json.loads(machine.lock.read_text())
    change(document["patches"])
    machine.lock.write_text(json.dumps(document))


def states(machine, **variables):
    done = machine.cli("status", "--json", NPU_COMPAT_LOCK=str(machine.lock), **variables)
    return {name: it["state"] for name, it in json.loads(done.stdout)["patches"].items()}


def active(machine, **variables):
    return [name for name, state in states(machine, **variables).items() if state == "active"]


def test_the_bytes_are_the_same_on_x86_and_on_arm(locked):
    first = locked.lock.read_bytes()
    locked.install("2.7.1", torch="2.7.1")
    assert locked.cli("check").returncode == locked.cli("lock").returncode == 0
    assert locked.lock.read_bytes() == first
    assert not list(locked.folder.glob(".*"))


def test_a_lock_of_format_1_opens(locked):
    locked.lock.write_bytes(FORMAT_1.read_bytes())
    assert active(locked) == ["deepcopy", "share", "pickle"]


def test_the_lock_decides_unless_npu_compat_is_set(locked):
    locked.cli("lock", "Module,", "share")
    assert active(locked) == active(locked, NPU_COMPAT_FORCE="1") == ["share", "module"]
    assert active(locked, NPU_COMPAT="load") == ["load"]


def test_an_upgrade_is_drift_whatever_the_settings(locked):
    locked.install("2.7.1.post8")
    done = locked.cli("check", NPU_COMPAT="off", NPU_COMPAT_FORCE="1")
    assert done.returncode == 1
    assert "torch_npu changed from 2.7.1 to 2.7.1.post8: install torch_npu==2.7.1" in done.stdout
    assert "restart is no longer needed on torch_npu 2.7.1.post8" in done.stdout
    assert set(states(locked).values()) == {"failed"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: it["share"].update(revision=0), "share changed from revision 0 to"),
        (lambda it: it.update(later=it["share"]), "'later' does not exist: upgrade npu-compat"),
    ],
)
def test_other_drift(locked, change, message):
    edit(locked, change)
    done = locked.cli("check")
    assert (done.returncode, message in done.stdout) == (1, True)


def test_a_patch_that_is_newer_than_the_lock_is_no_drift_and_stays_off(locked):
    edit(locked, lambda it: it.pop("share"))
    assert locked.cli("check").returncode == 0
    assert states(locked)["share"] == "off"


def test_a_forced_patch_is_pinned_as_forced(machine):
    machine.install("3.0.0")
    machine.cli("lock", "share", NPU_COMPAT_FORCE="1")
    assert (machine.cli("check").returncode, active(machine)) == (0, ["share"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_saved_on_windows_reads_the_same(locked, encoding):
    expected = states(locked)
    locked.lock.write_bytes(locked.lock.read_text().replace("\n", "\r\n").encode(encoding))
    assert (locked.cli("check").returncode, states(locked)) == (0, expected)


UNREADABLE = {
    "No such file": None,
    "it is empty": lambda data: b"\n",
    "cut short": lambda data: data[:60],
    "merge conflict": lambda data: b"<<<<<<< HEAD\n" + data + b"=======\n>>>>>>> main\n",
    "format 2 is newer": lambda data: data.replace(b'"format": 1', b'"format": 2'),
    "nested too deeply": lambda data: b"[" * 500_000,
    "larger than 1 MiB": lambda data: data + b" " * (1 << 20),
    "'share' twice": lambda data: data.replace(b'"save"', b'"share"'),
    "the state 'on'": lambda data: data.replace(b'"active"', b'"on"'),
    "field 'revision'": lambda data: data.replace(b'"revision": 1', b'"revision": true'),
    "field 'format'": lambda data: b"[]",
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_an_unreadable_lock_gets_one_line(locked, cause):
    data = locked.lock.read_bytes()
    locked.lock.unlink()
    if UNREADABLE[cause]:
        locked.lock.write_bytes(UNREADABLE[cause](data))
    for done in locked.cli("check"), locked.cli("status", NPU_COMPAT_LOCK=locked.lock.name):
        (line,) = done.stderr.splitlines()
        assert done.returncode == 2
        assert "npu-compat.lock" in line and cause in line


def test_a_failed_lock_leaves_the_old_one(locked):
    before = locked.lock.read_bytes()
    assert locked.cli("lock", "shar").returncode == 2
    assert locked.cli("lock", NPU_COMPAT="shar").returncode == 2
    code = """
import resource, sys, npu_compat.cli
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
sys.exit(npu_compat.cli.main(["lock", "share"]))
"""
    assert locked.python("-Bc", code).returncode == 2
    assert locked.lock.read_bytes() == before
    assert not list(locked.folder.glob(".*"))
