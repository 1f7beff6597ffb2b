"""The Python interface before torch_npu is imported, and where it is not installed."""

import threading

import pytest

import npu_compat
from npu_compat import Patch
from npu_compat._core import catalogue, installed, settings
from npu_compat._core.activation import registry
from npu_compat._core.requests import Requests

PATCHES = [
    Patch("first", "is at fault", tuple),
    Patch(
        "second", "is at fault", tuple, releases=lambda it: {"2.7.1": True, "2.8.0": False}.get(it)
    ),
    Patch("extra", "is at fault", tuple, default=False),
    Patch("needy", "is at fault", tuple, default=False, requires=["extra"]),
]
DEFAULT = ["first", "second"]
ALL = [*DEFAULT, "extra", "needy"]


@pytest.fixture(autouse=True)
def made_up(monkeypatch):
    monkeypatch.setattr(catalogue, "everything", lambda: {it.name: it for it in PATCHES})
    monkeypatch.setattr(registry, "_requests", Requests())
    monkeypatch.setattr(installed, "release", lambda: "2.7.1")
    monkeypatch.setenv("NPU_COMPAT", "off")


def pending(statuses):
    return [name for name, status in statuses.items() if status.state == "pending"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (None, DEFAULT),
        ("all", ALL),
        (["second", "first"], DEFAULT),
        (" Second , FIRST,", DEFAULT),
        (iter(["extra"]), ["extra"]),
        ("needy", ["extra", "needy"]),
        ([], []),
    ],
)
def test_names(names, expected):
    assert pending(npu_compat.apply(names)) == expected


def test_an_unknown_name_suggests_the_nearest_and_changes_nothing():
    for call in npu_compat.apply, npu_compat.revert:
        with pytest.raises(ValueError, match="unknown patch 'frist'; did you mean 'first'"):
            call(["second", "frist"])
    assert pending(npu_compat.status()) == []


def test_apply_adds_and_revert_takes_away():
    npu_compat.apply("first")
    assert pending(npu_compat.apply("extra")) == ["first", "extra"]
    assert pending(npu_compat.revert("first")) == ["extra"]
    assert {it.state for it in npu_compat.revert().values()} == {"off"}


def test_a_requirement_comes_and_goes_with_its_patch_and_can_hold_it_back():
    with npu_compat.applied("needy") as inside:
        assert inside["needy"].requires == ("extra",)
        assert inside["extra"].state == "pending"
    assert pending(npu_compat.status()) == []
    npu_compat.apply("needy")
    assert npu_compat.revert("extra")["needy"].reason == "It requires extra, which is off."


@pytest.mark.parametrize("reverted", [None, "extra"])
def test_a_patch_brings_back_a_requirement_that_was_reverted_earlier(reverted):
    npu_compat.revert(reverted)
    with npu_compat.applied("needy") as inside:
        assert pending(inside) == ["extra", "needy"]
    assert pending(npu_compat.status()) == []
    assert pending(npu_compat.apply("needy")) == ["extra", "needy"]
    assert pending(npu_compat.revert("needy")) == []


def test_apply_brings_a_requirement_whatever_the_setting_says(monkeypatch):
    monkeypatch.setenv("NPU_COMPAT", "-extra")
    assert pending(npu_compat.apply("needy")) == ALL


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("-default,+leaning", ["first", "leaning"]), ("-first,+leaning", ["second"])],
)
def test_only_its_name_keeps_a_requirement_off(monkeypatch, setting, expected):
    patches = [*PATCHES, Patch("leaning", "is at fault", tuple, default=False, requires=["first"])]
    monkeypatch.setattr(catalogue, "everything", lambda: {it.name: it for it in patches})
    monkeypatch.setenv("NPU_COMPAT", setting)
    assert pending(npu_compat.status()) == expected


def test_applied_puts_back_the_earlier_state_after_an_error():
    npu_compat.apply("first")
    with pytest.raises(KeyError), npu_compat.applied("first,extra") as inside:
        assert pending(inside) == ["first", "extra"]
        raise KeyError
    assert pending(npu_compat.status()) == ["first"]


@pytest.mark.parametrize("in_threads", [False, True])
def test_blocks_may_overlap_without_nesting(in_threads):
    def call(function, *args):
        thread = threading.Thread(target=function, args=args)
        thread.start() or thread.join() if in_threads else function(*args)
        return pending(npu_compat.status())

    early, late = npu_compat.applied("first,second"), npu_compat.applied("second,extra")
    assert call(early.__enter__) == DEFAULT
    assert call(late.__enter__) == [*DEFAULT, "extra"]
    assert call(early.__exit__, None, None, None) == ["second", "extra"]
    assert call(late.__exit__, None, None, None) == []


@pytest.mark.parametrize(
    ("release", "state", "forced"),
    [
        (None, "unavailable", "unavailable"),
        ("2.8.0", "not-needed", "pending"),
        ("3.0.0", "untested", "pending"),
    ],
)
def test_states(monkeypatch, release, state, forced):
    monkeypatch.setattr(installed, "release", lambda: release)
    status = npu_compat.apply("second")["second"]
    assert (status.name, status.state, status.revision, status.uses) == ("second", state, 1, 0)
    assert (release or "not installed") in status.reason
    assert npu_compat.apply("second", force=True)["second"].state == forced


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("", DEFAULT),
        ("1", DEFAULT),
        ("ALL\r", ALL),
        ("off", []),
        ("0", []),
        ("False", []),
        ('""', DEFAULT),
        ('"first, extra"', ["first", "extra"]),
        ("first，extra", ["first", "extra"]),
        ("['first', 'extra']", ["first", "extra"]),
        ("+extra,-second", ["first", "extra"]),
        ("all,-extra", DEFAULT),
        ("-extra,all", DEFAULT),
        ("-all,+second", ["second"]),
        ("-all,+needy", ["extra", "needy"]),
        ("-all,default", DEFAULT),
        ("-default,+second", ["second"]),
        ("-default,all", ["extra", "needy"]),
        ("+second,-all", []),
        ("-second,+second", ["first"]),
    ],
)
def test_the_setting(monkeypatch, setting, expected):
    monkeypatch.setenv("NPU_COMPAT", setting)
    assert pending(npu_compat.status()) == expected
    assert settings.automatic(registry.patches).complaints == []


def test_the_force_setting(monkeypatch):
    monkeypatch.setattr(installed, "release", lambda: "3.0.0")
    monkeypatch.setenv("NPU_COMPAT", "second")
    monkeypatch.setenv("NPU_COMPAT_FORCE", "maybe")
    assert pending(npu_compat.status()) == []
    complaints = settings.automatic(registry.patches).complaints
    assert complaints == ["NPU_COMPAT_FORCE: 'maybe' is neither 1 nor 0."]
    monkeypatch.setenv("NPU_COMPAT_FORCE", "1")
    assert pending(npu_compat.status()) == ["second"]


def test_start_up_loads_one_module_of_ours_and_no_other(machine):
    code = "import sys; print(*sys.modules)"
    without_site = machine.python("-S", "-c", f"import site; {code}").stdout.split()
    loaded = set(machine.python("-c", code).stdout.split()) - set(without_site)
    assert "_npu_compat_hook" in loaded
    assert not loaded & {"npu_compat", "packaging", "typing", "re"}
