"""Other packages' patches."""

import outcomes
import pytest

BROKEN = {
    "x.broken = no_such_module:PATCH": "x.broken could not be loaded (ModuleNotFoundError",
    "x.broken = made_up:always": "x.broken could not be loaded (TypeError",
    "x.broken = exits:PATCH": "x.broken could not be loaded (SystemExit",
    "broken = made_up:always": "'broken' is ignored",
    "x.always = exits:PATCH": "x.always is declared twice",
}


@pytest.mark.parametrize("entry", BROKEN)
def test_a_broken_patch_gives_one_warning_and_the_rest_go_on(machine, entry):
    machine.install("2.7.1")
    expected = machine.states()
    (machine.folder / "exits.py").write_text("raise SystemExit")
    (later := machine.folder / "later").mkdir()
    type(machine)(later).add("other", "1", [entry])
    path = {"PYTHONPATH": f"{machine.folder}:{later}"}
    done = machine.cli("lock", **path)
    assert (done.returncode, done.stderr.count("npu-compat: ")) == (0, 1)
    assert BROKEN[entry] in done.stderr
    assert machine.states(**path).items() - expected.items() <= {("x.broken", "failed")}


def test_a_version_that_another_shadows_declares_nothing(machine):
    machine.install("2.7.1")
    (later := machine.folder / "later").mkdir()
    type(machine)(later).add("made_up", "0.1", ["x.removed = made_up:removed"])
    done = machine.cli("status", PYTHONPATH=f"{machine.folder}:{later}")
    assert "x.always" in done.stdout and "x.removed" not in done.stdout + done.stderr


def test_the_guide_shows_the_example_that_ci_installs():
    example = (outcomes.ROOT / "examples/acme/acme_patches.py").read_text().split('"""\n\n')[1]
    assert example in (outcomes.ROOT / "docs/writing-a-patch.md").read_text(encoding="utf-8")
