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
    return machine.states(NPU_COMPAT_LOCK=str(machine.lock), **variables)


def active(machine, **variables):
    return [name for name, state in states(machine, **variables).items() if state == "active"]


def test_the_bytes_are_the_same_on_x86_and_on_arm(locked):
    first = locked.lock.read_bytes()
    locked.install("2.7.1", torch="2.7.1")
    assert locked.cli("check").returncode == locked.cli("lock").returncode == 0
    assert locked.lock.read_bytes() == first
    assert not list(locked.folder.glob(".*"))


def test_a_lock_of_format_1_opens_and_its_job_still_starts(locked):
    locked.lock.write_bytes(FORMAT_1.read_bytes())
    assert locked.cli("check").returncode == 0
    assert active(locked) == ["deepcopy", "share", "pickle"]


def test_the_lock_decides_unless_npu_compat_is_set(locked):
    locked.cli("lock", "X.Extra,", "x.old")
    assert active(locked) == active(locked, NPU_COMPAT_FORCE="1") == ["x.extra", "x.old"]
    assert active(locked, NPU_COMPAT="x.always") == ["x.always"]


@pytest.mark.parametrize("setting", ['""', "''", " \r", ",", "[]", "x.alwys", "+"])
def test_a_setting_that_says_nothing_does_not_bypass_the_lock(locked, setting):
    locked.cli("lock", "x.extra")
    assert active(locked, NPU_COMPAT=setting) == ["x.extra"]


def test_an_upgrade_is_drift_whatever_the_settings(locked):
    locked.install("2.7.1.post8")
    done = locked.cli("check", NPU_COMPAT="off", NPU_COMPAT_FORCE="1")
    assert done.returncode == 1
    assert "torch_npu changed from 2.7.1 to 2.7.1.post8: install torch_npu==2.7.1" in done.stdout
    assert "x.old is no longer needed on torch_npu 2.7.1.post8" in done.stdout
    assert set(states(locked).values()) == {"failed"}
    assert locked.cli("status", NPU_COMPAT_LOCK=str(locked.lock)).stdout.count("changed from") == 1


def test_update_keeps_the_locks_choice_and_says_what_changed(locked):
    locked.cli("lock", "x.needy", "x.old")
    locked.install("2.7.1.post8")
    assert "lock --update" in locked.cli("check").stdout
    changes = locked.cli("lock", "--update", NPU_COMPAT="all").stdout.splitlines()
    assert {"torch_npu: 2.7.1 -> 2.7.1.post8", "x.old: active -> not-needed"} <= set(changes)
    assert (locked.cli("check").returncode, active(locked)) == (0, ["x.extra", "x.needy"])
    assert "Nothing changed." in locked.cli("lock", "--update").stdout


def test_update_drops_no_patch_in_silence(locked):
    before = locked.lock.read_bytes()
    locked.install("3.0.0")
    assert "nothing is known of" in locked.cli("lock", "--update").stderr
    locked.add("made_up", "2")
    assert "x.always, x.old on, which is not installed" in locked.cli("lock", "--update").stderr
    assert "'x.old' does not exist: install its package" in locked.cli("check").stdout
    assert locked.lock.read_bytes() == before


def test_a_package_that_a_patch_is_gated_on_is_pinned_too(locked):
    assert locked.states()["x.gated"] == "unavailable"
    locked.add("flash", "1.5")
    locked.cli("lock", "x.gated")
    assert active(locked) == ["x.gated"]
    locked.add("flash", "2.0")
    assert locked.states()["x.gated"] == "not-needed"
    assert "flash changed from 1.5 to 2.0" in locked.cli("check").stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: it["x.old"].update(revision=0), "x.old changed from revision 0 to"),
        (lambda it: it.update(later=it["x.old"]), "'later' does not exist: upgrade npu-compat"),
    ],
)
def test_other_drift(locked, change, message):
    edit(locked, change)
    done = locked.cli("check")
    assert (done.returncode, message in done.stdout) == (1, True)


def test_a_patch_that_is_newer_than_the_lock_is_no_drift_and_stays_off(locked):
    edit(locked, lambda it: it.pop("x.old"))
    assert locked.cli("check").returncode == 0
    assert states(locked)["x.old"] == "off"


def test_a_forced_patch_is_pinned_as_forced(machine):
    machine.install("3.0.0")
    machine.cli("lock", "x.old", NPU_COMPAT_FORCE="1")
    assert (machine.cli("check").returncode, active(machine)) == (0, ["x.old"])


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
    "'x.old' twice": lambda data: data.replace(b'"x.extra"', b'"x.old"'),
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
sys.exit(npu_compat.cli.main(["lock", "x.old"]))
"""
    assert locked.python("-Bc", code).returncode == 2
    assert locked.lock.read_bytes() == before
    assert not list(locked.folder.glob(".*"))
