"""The Python interface before torch_npu is imported, and where it is not installed."""

import pytest
from npu_compat._activate import registry

import npu_compat
from npu_compat import _installed, _settings

DEFAULT = ["deepcopy", "share", "pinned", "restart", "save", "load", "optimizer"]
ALL = [*DEFAULT, "pickle", "module"]


@pytest.fixture(autouse=True)
def on_2_7_1(monkeypatch):
    monkeypatch.setattr(_installed, "release", lambda: "2.7.1")
    monkeypatch.setenv("NPU_COMPAT", "off")
    with registry.restoring():
        yield


def pending(statuses):
    return [name for name, status in statuses.items() if status.state == "pending"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (None, DEFAULT),
        ("all", ALL),
        (["share", "deepcopy"], ["deepcopy", "share"]),
        (" Share , DEEPCOPY,", ["deepcopy", "share"]),
        (iter(["module"]), ["module"]),
        ([], []),
    ],
)
def test_names(names, expected):
    assert pending(npu_compat.apply(names)) == expected


def test_an_unknown_name_suggests_the_nearest_and_changes_nothing():
    for call in npu_compat.apply, npu_compat.revert:
        with pytest.raises(ValueError, match="unknown patch 'shar'; did you mean 'share'"):
            call(["deepcopy", "shar"])
    assert pending(npu_compat.status()) == []


def test_apply_adds_and_revert_takes_away():
    npu_compat.apply("share")
    assert pending(npu_compat.apply("load")) == ["share", "load"]
    assert pending(npu_compat.revert("share")) == ["load"]
    assert {it.state for it in npu_compat.revert().values()} == {"off"}


def test_applied_puts_back_the_earlier_state_after_an_error():
    npu_compat.apply("share")
    with pytest.raises(KeyError), npu_compat.applied("share,pinned") as inside:
        assert pending(inside) == ["share", "pinned"]
        raise KeyError
    assert pending(npu_compat.status()) == ["share"]


@pytest.mark.parametrize(
    ("release", "state", "forced"),
    [
        (None, "unavailable", "unavailable"),
        ("2.13.0", "not-needed", "pending"),
        ("3.0.0", "untested", "pending"),
    ],
)
def test_states(monkeypatch, release, state, forced):
    monkeypatch.setattr(_installed, "release", lambda: release)
    status = npu_compat.apply("restart")["restart"]
    assert (status.name, status.state, status.revision) == ("restart", state, 1)
    assert (release or "not installed") in status.reason
    assert npu_compat.apply("restart", force=True)["restart"].state == forced


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("", DEFAULT),
        ("1", DEFAULT),
        ("ALL\r", ALL),
        ("off", []),
        ("0", []),
        ("False", []),
        ('"deepcopy, share"', ["deepcopy", "share"]),
        ("deepcopy，share", ["deepcopy", "share"]),
        ("['deepcopy', 'share']", ["deepcopy", "share"]),
        ("+pickle,-optimizer", [*DEFAULT[:-1], "pickle"]),
        ("all,-module", ALL[:-1]),
    ],
)
def test_the_setting(monkeypatch, setting, expected):
    monkeypatch.setenv("NPU_COMPAT", setting)
    assert pending(npu_compat.status()) == expected
    assert _settings.automatic().complaints == []


def test_the_force_setting(monkeypatch):
    monkeypatch.setattr(_installed, "release", lambda: "3.0.0")
    monkeypatch.setenv("NPU_COMPAT", "share")
    monkeypatch.setenv("NPU_COMPAT_FORCE", "maybe")
    assert pending(npu_compat.status()) == []
    assert _settings.automatic().complaints == ["NPU_COMPAT_FORCE: 'maybe' is neither 1 nor 0."]
    monkeypatch.setenv("NPU_COMPAT_FORCE", "1")
    assert pending(npu_compat.status()) == ["share"]


def test_start_up_loads_one_module_of_ours_and_no_other(machine):
    code = "import sys; print(*sys.modules)"
    without_site = machine.python("-S", "-c", f"import site; {code}").stdout.split()
    loaded = set(machine.python("-c", code).stdout.split()) - set(without_site)
    assert "_npu_compat_hook" in loaded
    assert not loaded & {"npu_compat", "wrapt", "packaging", "typing", "re"}
